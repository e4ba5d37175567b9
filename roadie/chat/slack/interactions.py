"""Slash commands, clicks, choices and forms. They have been acknowledged by the time they get here."""

import json
from functools import partial

from roadie.chat.http import patiently
from roadie.chat.platform import Listener, Refused
from roadie.chat.slack import outbound
from roadie.chat.slack.inbound import Reader, attachment, place_of
from roadie.chat.slack.people import PLATFORM, People
from roadie.chat.slack.web import Json, Web
from roadie.chat.types import Attachment, Content, Form, Interaction, Place


class Interactions:
    def __init__(self, web: Web, people: People, reader: Reader) -> None:
        self._web = web
        self._people = people
        self._reader = reader

    def deliver(self, listener: Listener, payload: Json) -> None:
        if "command" in payload:
            listener.command(self._command(payload))
        elif payload.get("type") == "view_submission":
            listener.click(self._submission(payload))
        elif payload.get("type") == "block_actions":
            self._act(listener, payload)

    def _command(self, payload: Json) -> Interaction:
        name, argument = (*self._reader.plain(payload.get("text", "")).split(maxsplit=1), "", "")[:2]
        place, actor = Place(PLATFORM, payload["channel_id"]), self._people.actor(payload["user_id"])
        return Interaction(place, actor, name, argument, partial(self._respond, payload["response_url"]))

    def _act(self, listener: Listener, payload: Json) -> None:
        container, action = payload["container"], payload["actions"][0]
        thread = action.get("block_id", "").partition(outbound.IN_THREAD)[2]
        message = {"ts": container["message_ts"], "thread_ts": thread, **container, **payload.get("message", {})}
        place = place_of(message, payload["channel"]["id"])
        chosen = filter(None, [action.get("selected_option"), *action.get("selected_options", ())])
        name = action["action_id"].removeprefix(outbound.OPENS_FORM)
        interaction = self._interaction(payload, place, name, tuple(option["value"] for option in chosen))
        if name == action["action_id"]:
            listener.click(interaction)
        elif isinstance(shown := listener.form(interaction), Form):
            view = outbound.modal(shown, json.dumps([place.channel, place.thread]))  # A submission names no place.
            self._web.send("views.open", trigger_id=payload["trigger_id"], view=view)
        else:
            interaction.reply(shown)

    def _submission(self, payload: Json) -> Interaction:
        view = payload["view"]
        fields = [block[outbound.FIELD] for _, block in sorted(view["state"]["values"].items())]
        values = tuple(field["value"] or "" for field in fields if "value" in field)
        files = tuple(attachment(file) for field in fields for file in field.get("files", ()))
        place = Place(PLATFORM, *json.loads(view["private_metadata"]))
        return self._interaction(payload, place, view["callback_id"], values, files)

    def _interaction(
        self, payload: Json, place: Place, action: str, values: tuple[str, ...], files: tuple[Attachment, ...] = ()
    ) -> Interaction:
        actor, (name, _, argument) = self._people.actor(payload["user"]["id"]), action.partition(":")
        return Interaction(place, actor, name, argument, partial(self._whisper, place, actor.id), values, files)

    def _respond(self, url: str, content: Content) -> None:
        payload = {**outbound.message(content), "response_type": "ephemeral", "replace_original": False}
        if not (response := patiently(partial(self._web.http.request, "POST", url, json=payload))).ok:
            raise Refused(f"Slack answered {response.status_code} to a command's reply")

    def _whisper(self, place: Place, user_id: str, content: Content) -> None:
        where = {"channel": place.channel, "thread_ts": place.thread or None, "user": user_id}
        patiently(partial(self._web.write, "chat.postEphemeral", content, **where))
