"""`roadie credentials`."""

from typing import Any

from roadie.operations.credentials import keyring
from roadie.service import credentials
from roadie.service.control import Request
from roadie.service.upkeep import require_admin


def handle(request: Request) -> Any:
    require_admin(request)
    return credentials.do(keyring(request.roadie), request.arguments["action"], request.arguments)
