"""Describe the service to systemd and to launchd. The units in contrib/systemd are written from here too."""

import plistlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from roadie.errors import UsageError

MARK = "Made from the template of `roadie service install`."
LABEL = "roadie"
STOP_TIMEOUT_S = 20

_UNIT = """\
# {mark} Keep changes in a drop-in: `systemctl edit`.
[Unit]
Description=Roadie, a bridge between team chat and coding agents
{order}
[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/sh -c 'kill -USR2 $$MAINPID'
WorkingDirectory=~
{settings}
WatchdogSec=60
Restart=on-failure
RestartSec=5
# Status 2 is wrong configuration, which trying again does not cure.
RestartPreventExitStatus=2
TimeoutStopSec={stop_timeout_s}
# Roadie stops its agents itself, and outlives a build that runs out of memory.
KillMode=mixed
OOMPolicy=continue

# Agents inherit all of this. They need to write projects, compile code at run time and make sandboxes of their own,
# which rules out ProtectHome, MemoryDenyWriteExecute, RestrictNamespaces and whatever covers parts of /proc.
NoNewPrivileges=yes
LockPersonality=yes
RestrictRealtime=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
SystemCallFilter=~@clock @cpu-emulation @module @obsolete @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
{confinement}
[Install]
WantedBy={target}
"""
_SYSTEM = {
    "order": "Wants=network-online.target\nAfter=network-online.target\n",
    "confinement": """\
CapabilityBoundingSet=
PrivateDevices=yes
PrivateTmp=yes
ProtectControlGroups=yes
ProtectKernelModules=yes
ProtectProc=invisible
ProtectSystem=full
""",
    "target": "multi-user.target",
}
_USER = {"order": "", "confinement": "", "target": "default.target"}


@dataclass(frozen=True)
class Plan:
    """How to run the service. In a systemd unit, a path may begin with `~/`."""

    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    token_files: dict[str, str] = field(default_factory=dict)
    """By the name of the token's variable."""
    run_as: str = ""
    """The user of a system service; empty for a user's own."""


EXAMPLES = {
    "system": Plan(
        ["/opt/roadie/bin/roadie", "serve"], token_files={"ROADIE_BOT_TOKEN": "/etc/roadie/bot-token"}, run_as="roadie"
    ),
    "user": Plan(["~/.local/bin/roadie", "serve"], token_files={"ROADIE_BOT_TOKEN": "~/.config/roadie/bot-token"}),
}


def systemd(plan: Plan) -> str:
    program, *arguments = plan.command
    if re.search(r"""["'\\]""", program):
        raise UsageError(f"systemd cannot run {program}, whose path has a quote or a backslash. Install it elsewhere.")
    settings = [f"User={_text(plan.run_as)}"] if plan.run_as else []
    settings += [f"Environment={_quoted(f'{name}={_text(value)}')}" for name, value in plan.variables.items()]
    for name, path in plan.token_files.items():
        settings += [f"LoadCredential={name}:{_text(path)}", f"Environment={name}_FILE=%d/{name}"]
    return _UNIT.format(
        mark=MARK,
        # The colon keeps systemd from reading $ as a variable.
        command=" ".join(map(_quoted, [f":{_text(program)}", *map(_text, arguments)])),
        settings="".join(f"{line}\n" for line in settings),
        stop_timeout_s=STOP_TIMEOUT_S,
        **(_SYSTEM if plan.run_as else _USER),
    )


def launchd(plan: Plan) -> str:
    variables = plan.variables | {f"{name}_FILE": path for name, path in plan.token_files.items()}
    job = {
        "Comment": MARK,
        "Label": LABEL,
        "ProgramArguments": list(map(_one_line, plan.command)),
        "EnvironmentVariables": {name: _one_line(value) for name, value in variables.items()},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,
        "ExitTimeOut": STOP_TIMEOUT_S,
        "ProcessType": "Interactive",  # Or launchd throttles the agents' builds.
    }
    return plistlib.dumps(job | ({"UserName": plan.run_as} if plan.run_as else {})).decode()


def write_examples(folder: str) -> None:
    for scope, plan in EXAMPLES.items():
        Path(folder, scope, "roadie.service").write_text(systemd(plan))


def _one_line(value: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]|\\$", value):
        raise UsageError(f"A service's settings cannot hold {value!r}: it is not one line of plain text.")
    return value


def _text(value: str) -> str:
    return re.sub("^~/", "%h/", _one_line(value).replace("%", "%%"))


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
