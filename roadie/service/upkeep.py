"""The service's side of the subcommands that look after the installation."""

from roadie import installation
from roadie.access.capabilities import Capability
from roadie.operations import upgrade as upgrading
from roadie.service.control import Json, Request
from roadie.store.models import Session


def require_admin(request: Request) -> None:
    """Only a tool shell can lack the right: anyone else here could open the data directory."""
    if request.session_id:
        session = request.roadie.database.run(lambda: Session.get_by_id(request.session_id))
        request.roadie.gate.check(request.actor, session.place, Capability.ADMIN)


def before_upgrade(request: Request) -> Json:
    """Unless the upgrade is the host's job, the subcommand installs, with the rights of its own user."""
    require_admin(request)
    from_host = upgrading.by_host(request.roadie) if request.roadie.workshop.is_managed else ""
    return {"from_host": from_host, "package": str(installation.PACKAGE)}


HANDLERS = {"require-admin": require_admin, "before-upgrade": before_upgrade}
