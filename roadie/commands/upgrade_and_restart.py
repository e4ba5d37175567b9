"""`upgrade-and-restart`: reinstall Roadie from where it came. A managed install has it only if its host upgrades."""

from roadie.operations import upgrade
from roadie.plugin import Call, Command, Roadie


def register(roadie: Roadie) -> None:
    if not roadie.workshop.is_managed or upgrade.host_upgrade(roadie):
        roadie.add_command(Command("upgrade-and-restart", "Upgrade Roadie and restart it", _upgrade))


def _upgrade(call: Call) -> None:
    upgrade.upgrade_and_restart(call.roadie, call.actor, call.place)
