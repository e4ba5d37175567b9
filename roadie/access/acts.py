"""Take a tool call apart into the acts that rules judge. Paths are resolved through symlinks; nothing else is read."""

import os
import re
from pathlib import Path

from roadie.access.disk import Disk
from roadie.access.rules import Act
from roadie.agents.events import ToolCall

# Programs whose arguments are another command.
_RUNNERS = re.compile(
    r"(ba|z|da|k|fi)?sh|env|sudo|doas|su|xargs|eval|exec|source|\.|command|builtin|trap|alias|time|timeout|nohup|nice"
    r"|ionice|setsid|stdbuf|watch|busybox|flock|chroot|parallel|coproc"
)
# Files that something will run later, without asking.
_RUNS_BY_ITSELF = re.compile(
    r"/(\.git(/.*)?|\.husky/.*|\.githooks/.*|\.envrc|\.mcp\.json|opencode\.jsonc?"
    r"|\.(pi|claude|codex|gemini|opencode|kiro|roadie)/(?!(prompts|skills)/.*\.md$).*)$",
    re.IGNORECASE | re.DOTALL,
)
_SUBCOMMAND = re.compile(r"[a-z][a-z-]*")
HERE = Disk()


def is_closed(call: ToolCall, disk: Disk) -> bool:
    """Whether a file tool would reach into the data directory, which no rule can allow."""
    if call.kind not in ("read", "edit") or is_attachment(call, disk):
        return False
    path = disk.real(call.subject)
    return any(path.is_relative_to(it) or (_searches(call) and it.is_relative_to(path)) for it in disk.data_dirs)


def is_attachment(call: ToolCall, disk: Disk) -> bool:
    """An attachment is in a folder whose name only its own session has been told."""
    return call.kind == "read" and disk.real(call.subject).parent.parent == disk.data_dirs[0] / "files"


def of(call: ToolCall, project: str, subfolder: str = "", disk: Disk = HERE) -> list[Act]:
    """Working in a `subfolder` does not hide its name from the rules that restrict."""
    match call.kind:
        case "bash":
            return _of_line(call.subject)
        case "read" | "edit":
            root, spelt = disk.root(project), Path(call.subject)
            if spelt.is_relative_to(project):
                spelt = root / spelt.relative_to(project)
            paths = dict.fromkeys([disk.real(call.subject), spelt])
            return [act for path in paths for act in _of_path(call, path, root, subfolder, disk)]
        case "web":
            hides_address = call.name == "fetch" and not re.fullmatch(r"\w+://\S+", call.subject)
            return [Act("web", call.subject, reach="unknown" if hides_address else "exact")]
    return [Act(call.kind, call.name)]


def scope(act: Act) -> str:
    """What Always would cover: a program with its subcommand and any arguments, or else exactly this act."""
    if act.tool != "bash" or act.reach != "exact":
        return f"{act.tool}:{act.text}"
    program, subcommand, *_ = *act.text.split(" "), ""
    return " ".join([f"bash:{program}", *[subcommand] * bool(_SUBCOMMAND.fullmatch(subcommand)), "*"])


def _of_line(line: str) -> list[Act]:
    from roadie.access import shell

    parsed = shell.read(line)
    acts = [] if parsed.is_plain else [Act("bash", line, reach="unknown")]
    for program, *arguments in parsed.commands:
        name = os.path.basename(program)
        runs_others = _RUNNERS.fullmatch(name) or (
            name == "find" and any(it.startswith(("-exec", "-ok")) for it in arguments)
        )
        text, bare = " ".join([program, *arguments]), " ".join([name, *arguments])
        acts.append(Act("bash", text, lookalikes=(bare,), reach="runs others" if runs_others else "exact"))
    return acts


def _of_path(call: ToolCall, path: Path, project: Path, subfolder: str, disk: Disk) -> list[Act]:
    is_inside = path.is_relative_to(project)
    text = str(path.relative_to(project) if is_inside else path)
    top = len(project.parts) - len(Path(subfolder).parts) if is_inside else 1
    tails = tuple("/".join(path.parts[start:]) for start in range(top, len(path.parts)))
    acts = [
        Act(call.kind, text, disk.names(path), tails, "unknown" if _searches(call) and disk.is_dir(path) else "exact")
    ]
    if not is_inside:
        acts.append(Act("outside", text, disk.names(path), tails))
    if call.kind == "edit" and _RUNS_BY_ITSELF.search("/" + "/".join(path.parts[top:])):
        acts.append(Act("bash", f"(write {text})", reach="unknown"))
    return acts


def _searches(call: ToolCall) -> bool:
    """Whether it reads the contents of every file under a folder."""
    return call.kind == "read" and call.name.lower() == "grep"
