"""Chat commands, one module each. A command reads its argument, calls an operation and words the result."""

import importlib
import pkgutil

from roadie.plugin import Roadie


def register(roadie: Roadie) -> None:
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").register(roadie)
