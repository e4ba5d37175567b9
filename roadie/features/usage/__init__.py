"""The ledger of tokens and cost, reports on it, and budgets.

A subcommand imports `report` and `formats`: so this file imports the rest only when it is used.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.plugin import Roadie


def register(roadie: Roadie) -> None:
    from roadie.features.usage import budgets, commands, ledger

    book = ledger.Ledger(roadie.database)
    keeper = budgets.Budgets(roadie, book)
    roadie.add_action("usage", book.record)
    roadie.add_action("usage", keeper.warn)
    roadie.add_filter("refusal", lambda earlier, spender: earlier or keeper.refusal(spender))
    commands.register(roadie, keeper)
