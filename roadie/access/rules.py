"""Which tool calls an agent may make for a speaker."""

from fnmatch import fnmatch
from pathlib import Path

from roadie.access.people import Capabilities, Capability
from roadie.agents.events import ToolCall

SECRET_FILES = (".env", ".env.*", "*.env", "*.pem", "*.key", "id_rsa*", "id_ed25519*", ".npmrc", ".netrc", ".pypirc")


def refusal(call: ToolCall, capabilities: Capabilities, project: Path, data_dir: Path) -> str:
    """Why the call may not run; empty if it may."""
    path = Path(call.subject).resolve() if call.kind in ("read", "edit") else None
    if path and call.name == "read" and path.parent.parent == data_dir / "files":
        return ""  # An attachment, in a folder whose name only its own session has been told.
    if path and path.is_relative_to(data_dir):
        return "Roadie's data directory is closed to file tools."
    if Capability.SHELL in capabilities:
        return ""
    if path and call.name == "read" and path.is_relative_to(project):
        is_secret = any(fnmatch(path.name.lower(), pattern) for pattern in SECRET_FILES)
        return "That file may hold secrets, and this person may not read it." if is_secret else ""
    return "This person may only have files in the project read. Someone with shell access must ask for anything else."
