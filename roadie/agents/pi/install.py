"""Install Pi, and a Node that can run it, in a folder of Roadie's own. For subcommands only: `sh` needs no gevent."""

import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

import sh

from roadie.agents.pi.program import OLDEST, PACKAGE, PINNED, parse_version
from roadie.errors import RoadieError

OLDEST_NODE = (22, 19)
NPM_OPTIONS = ("--no-audit", "--no-fund", "--no-update-notifier", "--save-exact", "--loglevel=error")
NO_NODE = """\
Pi needs Node 22.19 or newer, and there is no way to get it here.
Install Node (https://nodejs.org), npm or micromamba, then run `roadie backend install pi` again."""


def install(home: Path, say: Callable[[str], None]) -> Path:
    """Returns the program to run. It appears last, so an interrupted installation is never used."""
    home.mkdir(parents=True, exist_ok=True)
    node = _get_node(home, say)
    path = f"{node.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    npm = shutil.which("npm", path=path)
    if not npm:
        raise RoadieError(f"{node} came without npm. Install npm, then run `roadie backend install pi` again.")
    say(f"Installing Pi {PINNED}…")
    _run(npm, "install", "--prefix", str(home), "--ignore-scripts", *NPM_OPTIONS, f"{PACKAGE}@{PINNED}", PATH=path)

    # The launcher names its Node, so that PATH stays as it is for the project's own tools.
    script = home / "node_modules" / ".bin" / "pi"
    draft = home / "pi.new"
    draft.write_text(f'#!/bin/sh\nexec {shlex.join([str(node), str(script)])} "$@"\n')
    draft.chmod(0o755)
    _run(str(draft), "--version")
    return draft.replace(home / "pi")


def works(program: str) -> bool:
    return _version(program) >= OLDEST


def _get_node(home: Path, say: Callable[[str], None]) -> Path:
    from_conda = home / "node" / "bin" / "node"
    from_npm = home / "npm-node" / "node_modules" / "node" / "bin" / "node"
    for node in (shutil.which("node"), from_conda, from_npm):
        if node and _version(node) >= OLDEST_NODE:
            return Path(node).absolute()

    ways: list[tuple[str, Path, list[str]]] = []
    if conda := shutil.which("micromamba") or shutil.which("conda"):
        options = ["--yes", "--quiet", "--prefix", str(home / "node"), "--override-channels", "-c", "conda-forge"]
        ways.append(("conda-forge", from_conda, [conda, "create", *options, "nodejs>=22.19,<23"]))
    if npm := shutil.which("npm"):
        ways.append(("npm", from_npm, [npm, "install", "--prefix", str(home / "npm-node"), *NPM_OPTIONS, "node@22"]))
    for source, node, command in ways:
        say(f"Installing Node 22 from {source}…")
        try:
            _run(*command)
        except RoadieError as error:
            say(str(error))
        if _version(node) >= OLDEST_NODE:
            return node
    raise RoadieError(NO_NODE)


def _version(program: str | Path) -> tuple[int, ...]:
    try:
        return parse_version(_run(str(program), "--version"))
    except RoadieError:
        return ()


def _run(program: str, *arguments: str, **variables: str) -> str:
    try:
        return str(sh.Command(program)(*arguments, _env=os.environ | variables, _tty_out=False))
    except sh.CommandNotFound:
        raise RoadieError(f"{program} was not found.") from None
    except sh.ErrorReturnCode as error:
        last_lines = error.stderr.decode(errors="replace").strip()[-1500:]
        raise RoadieError(f"{Path(program).name} {arguments[0]} failed:\n{last_lines}") from None
