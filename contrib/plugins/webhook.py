"""A chat platform made of two webhooks. Run it with `--plugin webhook.py --platform webhook`.

Your side posts JSON to 127.0.0.1:ROADIE_WEBHOOK_PORT, and repeats a message until it gets a 204:

    {"type": "message", "id": "1", "channel": "ops", "thread": "", "user": {"id": "7", "name": "ada"}, "text": "hi"}
    {"type": "click", "channel": "ops", "thread": "1", "user": {...}, "action": "stop:...", "values": []}

Roadie posts events of the types show, delete, mark and private to ROADIE_WEBHOOK_URL. A `show` is the newest state
of the message with its id. Both directions carry ROADIE_WEBHOOK_TOKEN as a bearer token. Whoever holds it can speak
as any user. Users have no rank, so name them in the channel's `who`.
"""

import base64
import hmac
import json
import time
from dataclasses import asdict

import requests
from gevent.pywsgi import WSGIServer

from roadie.chat.platform import Abilities, Platform, Refused, Unavailable
from roadie.chat.types import Actor, Channel, Incoming, Interaction, Place
from roadie.errors import UsageError

LONGEST_BODY = 8 << 20


def register(roadie):
    roadie.register_chat_platform("webhook", Webhook)


class Webhook(Platform):
    abilities = Abilities(text_limit=4000, edit_interval_s=0.25)

    def __init__(self, settings):
        super().__init__()
        self.port = int(settings.require("ROADIE_WEBHOOK_PORT", "the webhook"))
        self.url = settings.require("ROADIE_WEBHOOK_URL", "the webhook")
        self.bearer = f"Bearer {settings.require('ROADIE_WEBHOOK_TOKEN', 'the webhook')}"

    def run(self, listener, commands):
        self.listener = listener
        server = WSGIServer(("127.0.0.1", self.port), self.serve, log=None)
        try:
            server.start()
        except OSError as error:
            raise UsageError(f"ROADIE_WEBHOOK_PORT: {error.strerror}") from None
        self.trouble = ""
        self.ready.set()
        server.serve_forever()

    def channel(self, channel_id):
        return Channel(channel_id)

    def post(self, place, key, content):
        self.edit(place, key, content)  # With the key as its id, a post that is repeated is shown once.
        return key

    def edit(self, place, message_id, content):
        self.send("show", place, id=message_id, **as_json(content))

    def delete(self, place, message_id):
        self.send("delete", place, id=message_id)

    def mark(self, place, message_id, waiting):
        self.send("mark", place, id=message_id, waiting=waiting)

    def send(self, kind, place, **fields):
        event = {"type": kind, "channel": place.channel, "thread": place.thread, **fields}
        try:
            status = requests.post(self.url, json=event, headers={"Authorization": self.bearer}, timeout=10).status_code
        except requests.RequestException:
            raise Unavailable("the webhook did not answer") from None
        if status >= 300:
            raise (Unavailable if status >= 500 or status == 429 else Refused)(f"the webhook answered {status}")

    def serve(self, request, respond):
        respond(self.take(request), [])
        return []

    def take(self, request):
        if not hmac.compare_digest(request.get("HTTP_AUTHORIZATION", "").encode(), self.bearer.encode()):
            return "401 Unauthorized"
        if len(body := request["wsgi.input"].read(LONGEST_BODY + 1)) > LONGEST_BODY:
            return "413 Content Too Large"
        try:
            hear, event = self.parse(json.loads(body))
        except (ValueError, LookupError, TypeError):
            return "400 Bad Request"
        hear(event)
        return "204 No Content"

    def parse(self, event):
        place = Place(self.id, str(event["channel"]), str(event.get("thread") or ""))
        actor = Actor(self.id, str(event["user"]["id"]), str(event["user"]["name"]))
        if event["type"] != "click":
            said = (str(event["id"]), place, actor, str(event["text"]), time.time(), event.get("mention") is True)
            return self.listener.message, Incoming(*said)

        def reply(content):
            self.send("private", place, user=actor.id, **as_json(content))

        name, _, argument = str(event["action"]).partition(":")
        values = tuple(map(str, event.get("values", ())))
        return self.listener.click, Interaction(place, actor, name, argument, reply, values)


def as_json(content):
    if not content.upload:
        return asdict(content)
    with content.upload.open() as file:
        return asdict(content) | {
            "upload": {"name": content.upload.name, "base64": base64.b64encode(file.read()).decode()}
        }
