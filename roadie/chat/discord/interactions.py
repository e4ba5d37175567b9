"""Slash commands and clicks. Discord wants an acknowledgement within 3 s; it goes out while the work begins."""

import logging
from functools import partial

import gevent

from roadie.chat.discord import outbound
from roadie.chat.discord.directory import Json
from roadie.chat.discord.rest import Rest
from roadie.chat.http import patiently
from roadie.chat.platform import ChatError, Listener
from roadie.chat.types import Actor, Content, Interaction, Place

log = logging.getLogger(__name__)

COMMAND, COMPONENT = 2, 3
DEFER_MESSAGE, DEFER_UPDATE = 5, 6


class Exchange:
    def __init__(self, rest: Rest, event: Json) -> None:
        self._rest = rest
        self._event = event
        self._has_placeholder = event["type"] == COMMAND
        deferral = {"type": DEFER_MESSAGE, "data": {"flags": outbound.EPHEMERAL}}
        self._acknowledged = gevent.spawn(
            self._acknowledge, deferral if self._has_placeholder else {"type": DEFER_UPDATE}
        )

    def deliver(self, listener: Listener, place: Place, actor: Actor) -> None:
        data = self._event["data"]
        if self._event["type"] == COMMAND:
            argument = " ".join(str(option["value"]) for option in data.get("options", ()))
            listener.command(Interaction(place, actor, data["name"], argument, self._reply))
        else:
            name, _, argument = data["custom_id"].partition(":")
            listener.click(Interaction(place, actor, name, argument, self._reply))

    def _acknowledge(self, response: Json) -> None:
        try:
            self._rest.call("POST", f"/interactions/{self._event['id']}/{self._event['token']}/callback", response)
        except ChatError as error:
            log.warning("Discord: could not acknowledge an interaction: %s", error)

    def _reply(self, content: Content) -> None:
        self._acknowledged.join()
        webhook = f"/webhooks/{self._event['application_id']}/{self._event['token']}"
        payload = outbound.message(content)
        if self._has_placeholder:
            self._has_placeholder = False
            method, path = "PATCH", f"{webhook}/messages/@original"
        else:
            payload["flags"] |= outbound.EPHEMERAL
            method, path = "POST", webhook
        patiently(partial(self._rest.call, method, path, **outbound.body(payload, content)))
