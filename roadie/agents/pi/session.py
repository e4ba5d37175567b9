"""One Pi session on a host: our calls go in, and Pi's events come out as neutral ones."""

import logging
from collections import deque

import gevent
from gevent.pool import Group

from roadie.agents import events
from roadie.agents.backend import AgentError, AgentSession, Prompt, SessionLost, SessionSpec, Supervisor
from roadie.agents.pi import translate
from roadie.agents.pi.host import Host, Json

log = logging.getLogger(__name__)

ABORT_TIMEOUT_S = 1.5
OPEN_TIMEOUT_S = 120
# A project's prompts and skills are text, not code, so they load whether or not it is trusted.
RESOURCES = {"skills": [".pi/skills", ".agents/skills"], "prompts": [".pi/prompts"]}


class PiSession(AgentSession):
    def __init__(self, host: Host, spec: SessionSpec) -> None:
        self.host = host
        self.spec = spec
        self.is_open = True
        self.is_running = False
        self.crashed_in_turn = False
        self.details: Json = {}
        """What the relay said on opening."""
        self._sid = host.admit(self)
        self._supervisor: Supervisor | None = None
        self._untaken: deque[int] = deque()
        self._ending = events.Ended("completed")
        self._is_aborting = False
        self._questions = Group()
        self._shells: set[int] = set()
        self._earlier_shells: set[int] = set()

    def open(self, native_id: str, session_dir: str | None) -> None:
        spec = self.spec
        try:
            self.host.greet()
            opening = self.host.begin(
                "open",
                sid=self._sid,
                cwd=spec.directory,
                file=native_id,
                sessionDir=session_dir,
                model=spec.model,
                instructions=spec.instructions,
                resources=RESOURCES,
            )
            late = AgentError(f"Pi {self.host.version} did not open the session within {OPEN_TIMEOUT_S} s.")
            with gevent.Timeout(OPEN_TIMEOUT_S, late):
                self.details = opening.outcome()
            if self.details.get("lost"):
                raise SessionLost(f"Pi no longer has {native_id}.")
        except BaseException:
            self.close()
            raise
        self.native_id = self.details["file"]
        self.model = self.details.get("model", "")

    def warm(self) -> None:
        if self.model not in self.host.warm_models and self.details["usable"]:
            self.host.warm_models.add(self.model)
            self.host.tell("warm", sid=self._sid)

    def attach(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def prompt(self, prompt: Prompt) -> None:
        self.is_running = True
        self._untaken.append(prompt.id)
        if self.is_open:
            self.host.tell("prompt", sid=self._sid, text=prompt.text)
        else:
            self._end(events.Ended("crashed", self.host.ending))

    def steer(self, prompt: Prompt) -> None:
        if self.is_running and not self._is_aborting:
            self._untaken.append(prompt.id)
            steering = self.host.begin("steer", sid=self._sid, text=prompt.text)

            def take_if_handled(_: object) -> None:
                if steering.successful() and steering.outcome()["handled"]:  # One of the user's extensions took it.
                    self._take(prompt.id)

            steering.rawlink(take_if_handled)

    def abort(self) -> None:
        if not self.is_running or self._is_aborting:
            return
        self._is_aborting = True
        aborting = self.host.begin("abort", sid=self._sid)
        aborting.wait(ABORT_TIMEOUT_S)
        if self.is_running:
            # A tool that ignores the abort, or a prompt that had not begun its run: drop the session instead.
            self._leave_host()
        self.host.settings.ledger.stop(self._shells)
        self._is_aborting = False
        self._end(events.Ended("aborted"))

    def close(self) -> None:
        self._supervisor = None
        self._leave_host()
        self._stop_shells()

    def lose_host(self, reason: str) -> None:
        self.is_open = False
        self.crashed_in_turn = self.is_running
        self._stop_shells()
        if self.is_running:
            self._end(events.Ended("crashed", reason))

    def receive(self, record: Json) -> None:
        match record["type"]:
            case "agent_start":
                self.is_running = True
                self._report(events.Started())
            case "message_start" if record["role"] == "user" and self._untaken:
                self._take(self._untaken[0])
            case "message_end":
                self._ending = translate.ending(record)
            case "compaction_end" if record.get("errorMessage") and record["reason"] == "overflow":
                self._ending = translate.failure(record["errorMessage"])
            case "agent_settled":
                self._end(self._ending)
            case "handled":
                self._take(self._untaken[0])
                self._end(self._ending)
            case "rejected":
                self._end(translate.failure(record["errorMessage"]))
            case "spawned":
                self._shells.add(record["pid"])
                self.host.settings.ledger.record(record["pid"])
            case "permit":
                self._questions.spawn(self._answer, record)
        if event := translate.event(record, self.spec.directory):
            self._report(event)

    def _answer(self, question: Json) -> None:
        answer: Json = {"reason": "Roadie could not check this call."}
        try:
            if self._supervisor:
                call = translate.tool_call(question, self.spec.directory)
                verdict = self._supervisor.permit(call)
                answer = {"allow": not verdict.refusal, "reason": verdict.refusal, "env": verdict.environment}
                if call.kind in ("read", "edit"):
                    # Releases of Pi read odd spellings of a path differently. The tool gets the one that was judged.
                    answer["args"] = {"path": call.subject}
        except Exception:
            log.exception("could not check a tool call")
        self.host.tell("answer", question=question["question"], answer=answer)

    def _take(self, prompt_id: int) -> None:
        if prompt_id in self._untaken:
            self._untaken.remove(prompt_id)
            self._report(events.Taken(prompt_id))

    def _end(self, ending: events.Ended) -> None:
        self.is_running = False
        if self._is_aborting:
            return  # `abort` reports the end, once the tools are dead.
        self._untaken.clear()
        self._ending = events.Ended("completed")
        self._questions.kill(block=False)
        # What a turn leaves running, such as a development server, lives as long as the session is open.
        self._earlier_shells = self.host.settings.ledger.forget_finished(self._earlier_shells | self._shells)
        self._shells = set()
        self._report(ending)

    def _report(self, event: events.Event) -> None:
        if self._supervisor:
            self._supervisor.report(event)

    def _leave_host(self) -> None:
        self.is_open = False
        self._questions.kill(block=False)
        self.host.dismiss(self._sid)

    def _stop_shells(self) -> None:
        self.host.settings.ledger.stop(self._shells | self._earlier_shells)
