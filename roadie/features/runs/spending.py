"""Count what a run's stages spend, and keep them from asking a model once its budget is used up."""

from collections.abc import Mapping
from functools import partial

from roadie.chat.types import Content, Place
from roadie.features.runs import book
from roadie.plugin import Roadie
from roadie.sessions.metering import Spender, Spending


def register(roadie: Roadie, working_in: Mapping[Place, str]) -> None:
    def record(spending: Spending) -> None:
        if run_id := working_in.get(spending.spender.session.place):
            roadie.database.soon(partial(_add, run_id, spending))

    def refusal(earlier: Content | None, spender: Spender) -> Content | None:
        if earlier or not spender.turn_id or not (run_id := working_in.get(spender.session.place)):
            return earlier
        is_over = roadie.database.run(lambda: book.overspent(book.get(run_id)))
        return Content("The run's budget allows no further step.") if is_over else None

    roadie.add_action("usage", record)
    roadie.add_filter("refusal", refusal)


def _add(run_id: str, spending: Spending) -> None:
    run = book.get(run_id)
    run.change(spent=run.spent + getattr(spending.usage, run.unit))
