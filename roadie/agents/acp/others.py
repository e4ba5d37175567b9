"""How OpenCode and Kiro are started."""

import json
import secrets
from collections.abc import Mapping, Sequence

from roadie.agents.acp.driver import Acp
from roadie.agents.backend import Abilities


class OpenCode(Acp):
    abilities = Abilities(compacts=False, judges_every_call=False)

    def set_up(self) -> tuple[Sequence[str], Mapping[str, str]]:
        variables = {
            "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(24),  # It also serves its API on loopback.
            "OPENCODE_PERMISSION": json.dumps({"bash": "ask"}),  # That is when a shell gets the turn's variables.
        }
        return ["acp"], variables | ({} if self.spec.trust else {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"})


class Kiro(Acp):
    def set_up(self) -> tuple[Sequence[str], Mapping[str, str]]:
        return ["acp"], {}
