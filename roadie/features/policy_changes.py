"""Put the bindings in force, and have each change of the policies reach the messages that are already waiting."""

import logging
from functools import partial

import gevent

from roadie.features._listings import NOWHERE
from roadie.operations.projects import Bindings
from roadie.plugin import Roadie

log = logging.getLogger(__name__)


def register(roadie: Roadie) -> None:
    Bindings(roadie.database, roadie.gate.channel_file).load()
    roadie.workshop.chores.run(NOWHERE, partial(_follow, roadie))


def _follow(roadie: Roadie) -> None:
    for policies in roadie.gate.channel_file.revisions():
        for caution in policies.cautions():
            log.warning("%s: %s", roadie.gate.channel_file.path, caution)
        roadie.workshop.hooks.fire("policies_changed", policies)
        for conversation in roadie.sessions.live.values():
            if conversation.turn and conversation.waiting:
                gevent.spawn(conversation.turn.handover.review)
