"""`roadie status`."""

from roadie.operations import status
from roadie.service.control import Json, Request


def handle(request: Request) -> Json:
    return status.of_service(request.roadie, request.actor)
