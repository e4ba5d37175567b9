"""Pools of accounts: who pays for a model, and with which key."""

from roadie.plugin import Roadie


def register(roadie: Roadie) -> None:
    pass
