"""Register what is built in: each public module of these packages has a `register(roadie)`."""

import importlib
import pkgutil

from roadie import commands, features, tools
from roadie.plugin import Roadie


def register_built_ins(roadie: Roadie) -> None:
    for package in (commands, tools, features):
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                importlib.import_module(f"{package.__name__}.{module.name}").register(roadie)
