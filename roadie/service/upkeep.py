"""The service's side of the subcommands that look after the installation."""

import gevent

from roadie import installation
from roadie.access.people import Capability
from roadie.operations import upgrade as upgrading
from roadie.service.control import Json, Request
from roadie.store.models import Session


def require_admin(request: Request) -> None:
    """Only a tool shell can lack the right: anyone else here could open the data directory."""
    if request.session_id:
        session = request.roadie.database.run(lambda: Session.get_by_id(request.session_id))
        request.roadie.gate.check(request.actor, session.place, Capability.ADMIN)


def before_upgrade(request: Request) -> str:
    """What the host says, if the upgrade is its job. Otherwise the subcommand installs, with its own user's rights."""
    require_admin(request)
    return upgrading.by_host(request.roadie) if request.roadie.workshop.is_managed else ""


def after_upgrade(request: Request) -> Json:
    require_admin(request)
    if is_ours := request.arguments.get("package") == str(installation.PACKAGE):
        gevent.spawn(upgrading.restart)
    return {"restarts": is_ours}


HANDLERS = {"require-admin": require_admin, "before-upgrade": before_upgrade, "after-upgrade": after_upgrade}
