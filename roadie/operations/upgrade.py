"""Upgrade Roadie and restart it. On a managed install that is the host's job, if it offers to do it."""

import logging
import time
from collections.abc import Callable

import gevent

from roadie import installation
from roadie.access.capabilities import Capability
from roadie.access.gate import Grant
from roadie.chat.types import Place
from roadie.errors import RoadieError, UsageError
from roadie.operations import needs
from roadie.plugin import Roadie
from roadie.wording import code, fenced, literal

log = logging.getLogger(__name__)
DELIVERY_PATIENCE_S = 10

HostUpgrade = Callable[[], object]


@needs(Capability.ADMIN)
def upgrade_and_restart(roadie: Roadie, grant: Grant) -> None:
    """The outcome is posted for everyone in the place to see, since the restart interrupts them too."""
    log.info("%s (%s) asked for an upgrade", grant.actor.name, grant.actor.id)
    if roadie.workshop.is_managed:
        roadie.outbox.say(grant.place, by_host(roadie))
        return
    try:
        installed = installation.upgrade()
    except RoadieError as error:
        summary, _, details = str(error).partition("\n")
        raise RoadieError(f"{literal(summary)}\n{fenced(details) if details else ''}") from None
    roadie.outbox.say(grant.place, f"Installed {code(installed)}. Restarting.")
    gevent.spawn(_restart_once_told, roadie, grant.place)


def host_upgrade(roadie: Roadie) -> HostUpgrade | None:
    offered: HostUpgrade | None = roadie.workshop.hooks.filter("host_upgrade", None, roadie)
    return offered


def by_host(roadie: Roadie) -> str:
    """Returns what the host has to say. The restart is left to it as well."""
    if not (upgrade := host_upgrade(roadie)):
        raise UsageError(installation.MANAGED)
    try:
        return str(upgrade() or "The host is upgrading Roadie.")
    except Exception as error:
        log.warning("the host's upgrade failed: %r", error)
        raise RoadieError(roadie.workshop.redact(f"The host's upgrade failed: {error}")) from None


def _restart_once_told(roadie: Roadie, place: Place) -> None:
    roadie.database.run(lambda: None)  # Work runs in order, so by now the outcome is stored and the command settled.
    deadline = time.monotonic() + DELIVERY_PATIENCE_S
    while roadie.outbox.owes(place) and time.monotonic() < deadline:
        gevent.sleep(0.01)
    try:
        roadie.workshop.restart()
    except UsageError as error:
        roadie.outbox.say(place, f"⚠️ {literal(str(error))}")
