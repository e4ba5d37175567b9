"""What Gemini CLI needs beyond ACP."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import gevent
from gevent.event import Event

from roadie.agents.acp.driver import Acp
from roadie.agents.acp.terminal import GeminiTerminal
from roadie.agents.backend import Abilities, AgentError
from roadie.agents.piped.home import Layout
from roadie.agents.piped.peer import Json

# Without a pattern for the arguments, Gemini runs the commands that it takes for safe, such as `cat`, unasked.
# Its plan mode changes the approval mode, and keeps the plan in a file outside the project.
POLICY = """\
[[rule]]
toolName = "*"
decision = "ask_user"
priority = 998

[[rule]]
toolName = "run_shell_command"
argsPattern = "."
decision = "ask_user"
priority = 999

[[rule]]
toolName = ["enter_plan_mode", "exit_plan_mode"]
decision = "deny"
priority = 999
"""
LOOK_AROUND = """ls .gemini/* 2>/dev/null | grep -qv '[.]md$' && echo code
folder=$PWD
while [ -n "$folder" ] && [ "$folder" != "$HOME" ]; do
    [ -f "$folder/.env" ] || [ -f "$folder/.gemini/.env" ] && echo code
    folder=${folder%/*}
done
for file in /etc/gemini-cli/policies/*.toml "/Library/Application Support/GeminiCli/policies"/*.toml; do
    [ -f "$file" ] && echo policies
done"""
OTHERS_PATIENCE_S = 10


class Gemini(Acp):
    """One that starts deletes the project's sessions that have no message yet, and only root can tell it not to.

    So a session is made just before its first message, and not while another Gemini is starting there.
    """

    abilities = Abilities(
        forks=False, compacts=False, judges_every_call=False, can_be_guarded=True, instruction_files=("GEMINI.md",)
    )
    layout = Layout(
        "GEMINI_CLI_HOME",
        ".gemini",
        ("settings.json", "GEMINI.md", "trustedFolders.json", "commands", "extensions", "skills"),
        ("oauth_creds.json", "google_accounts.json", ".env"),
        names_parent=True,
    )
    terminal_class = GeminiTerminal
    accounts = (("google", "key"),)
    flags: ClassVar[Mapping[str, str]] = {"--allowed-mcp-server-names": r"\w[\w,.-]*"}
    stores_keys = True
    _starting: ClassVar[dict[Event, str]] = {}
    """The end of each start that is under way, with its directory."""

    def set_up(self) -> tuple[Sequence[str], Mapping[str, str]]:
        spec, found = self.spec, self.site.run(LOOK_AROUND).split()
        if spec.is_guarded and "policies" in found:
            raise AgentError(
                "This machine has system policies for Gemini CLI, which then ignores Roadie's and may act without "
                "asking. Permission rules apply here, so use another backend."
            )
        variables = {"GEMINI_CLI_NO_RELAUNCH": "true"}
        # An untrusted folder loses Roadie's tools and its instructions, so one that has no code to load is trusted.
        if spec.trust or "code" not in found:
            variables["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        elif spec.trust is False:
            variables["GEMINI_CLI_TRUST_WORKSPACE"] = "false"
        else:
            self.notices.append(
                f"{spec.directory} has a `.env`, or settings for Gemini CLI. Unless it is trusted in `gemini`, or the "
                "channel has `trust: true`, Gemini loads neither those, nor GEMINI.md, nor Roadie's tools."
            )
        arguments = ["--acp", "--approval-mode=default", f"--admin-policy={self.site.write('roadie.toml', POLICY)}"]
        return [*arguments, *spec.flags, *[f"--model={self.wanted_model}"] * bool(self.wanted_model)], variables

    def wake(self) -> None:
        self.native_id = ""
        self._open_session()

    def log_in(self) -> None:
        if self.route:
            self.peer.call("authenticate", methodId="gemini-api-key", _meta={"api-key": self.route.secret})

    def _connect(self) -> None:
        self._starting[has_started := Event()] = self.spec.directory
        try:
            super()._connect()
        finally:
            del self._starting[has_started]
            has_started.set()

    def _open_session(self) -> None:
        with gevent.Timeout(OTHERS_PATIENCE_S, False):
            while not self.native_id and self.spec.directory in self._starting.values():
                gevent.wait([start for start, directory in self._starting.items() if directory == self.spec.directory])
        super()._open_session()

    def _merged(self, update: Json) -> Json:
        call = super()._merged(update)
        if call["toolCallId"].startswith("google_web_search"):  # It has the kind of a search of files.
            call["kind"] = "fetch"
        return call
