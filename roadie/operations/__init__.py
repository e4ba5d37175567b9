"""What a person can ask for, from chat, the shell or an agent's tool. Each operation names the capability it needs."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from roadie.access.capabilities import Capability
from roadie.access.gate import Grant
from roadie.chat.types import Actor, Place
from roadie.plugin import Roadie

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def needs(
    capability: Capability,
) -> Callable[
    [Callable[Concatenate[Roadie, Grant, Arguments], Result]],
    Callable[Concatenate[Roadie, Actor, Place, Arguments], Result],
]:
    """The operation is called with who asks and where, and runs only with the grant that the gate gives them."""

    def guard(
        operation: Callable[Concatenate[Roadie, Grant, Arguments], Result],
    ) -> Callable[Concatenate[Roadie, Actor, Place, Arguments], Result]:
        @functools.wraps(operation)
        def checked(
            roadie: Roadie, actor: Actor, place: Place, /, *args: Arguments.args, **keywords: Arguments.kwargs
        ) -> Result:
            grant = roadie.gate.check(actor, place, capability)
            grant.require_member()
            return operation(roadie, grant, *args, **keywords)

        return checked

    return guard
