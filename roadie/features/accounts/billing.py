"""Whose pools pay for a speaker's turn: ROADIE_CREDENTIALS, ROADIE_THREAD_BILLING and the `person` filter."""

from dataclasses import dataclass
from typing import Self

from roadie.access.gate import Grant
from roadie.errors import UsageError
from roadie.operations.keyring import SHARED
from roadie.sessions.context import Options

MODES = ("global", "per-person", "per-person-fallback")
BILLED = ("owner", "speaker")


@dataclass(frozen=True, slots=True)
class Terms:
    mode: str
    billed: str

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(_one_of(options, "ROADIE_CREDENTIALS", MODES), _one_of(options, "ROADIE_THREAD_BILLING", BILLED))

    def pools(self, grant: Grant | None) -> tuple[str, ...]:
        """In the order to use them."""
        if not grant:
            return (SHARED,)
        named = grant.person and grant.person.credential_pool
        own = named or (SHARED if self.mode == "global" else grant.person_id)
        return (own, SHARED) if self.mode == "per-person-fallback" and own != SHARED else (own,)


def _one_of(options: Options, name: str, values: tuple[str, ...]) -> str:
    if (value := options.text(name).lower() or values[0]) not in values:
        raise UsageError(f"{name} must be {', '.join(values[:-1])} or {values[-1]}, not {options.text(name)!r}.")
    return value
