"""Judge a turn's tool calls by the rules of everyone who has spoken in it, and ask a person where they say so."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from roadie.access import acts, people, rules
from roadie.access.gate import Grant
from roadie.access.rules import Action
from roadie.access.speaker import rules_for
from roadie.agents.events import Question, ToolCall
from roadie.chat.types import Upload
from roadie.errors import RoadieError
from roadie.sessions.context import Workshop
from roadie.sessions.requests import Ask, Relay
from roadie.sessions.workspace import Workspace
from roadie.store.models import Session
from roadie.wording import clip, code, fenced, literal, one_line, printable

ALLOW, ALWAYS, DENY = "Allow", "Always", "Deny"
LONGEST_SHOWN = 1000
MOST_LINES_SHOWN = 25


class Permits:
    def __init__(self, workshop: Workshop, session: Session, ask: Relay) -> None:
        self._workshop = workshop
        self._session = session
        self._ask = ask

    def refusal(self, call: ToolCall, grants: Sequence[Grant], agents_rules: Sequence[tuple[str, ...]]) -> str:
        """Why the call may not run; empty if it may. `agents_rules` has those of the turn's agent and each subagent."""
        if call.kind == "bridge":
            return ""
        judge = partial(self._judge, call, grants, agents_rules)
        try:
            if not (scopes := judge()):
                return ""
            redact = self._workshop.redact  # Before anything is clipped, which could leave half of a secret.
            shown = replace(call, subject=redact(call.subject), change=redact(call.change))
            answer = self._ask(replace(_request(shown, list(map(redact, scopes)), grants[-1]), call=call))
            if not answer or answer.values == (DENY,):
                return f"{answer.actor.name if answer else 'A person'} denied this. Do not try it another way."
            if not set(judge()) <= set(scopes):  # Hours may have passed, and a link may lead elsewhere by now.
                return "The rules or the files changed while this waited for approval. Try it again."
        except RoadieError as error:
            return str(error)
        if answer.values == (ALWAYS,):
            self._session.always = [*self._session.always, *scopes]
            self._workshop.database.soon(partial(self._session.save, only=[Session.always]))
        return ""

    def _judge(self, call: ToolCall, grants: Sequence[Grant], agents_rules: Sequence[tuple[str, ...]]) -> list[str]:
        """The scopes that need a person's leave. Raises `RoadieError` if the call is denied."""
        policy = grants[0].policy
        disk = Workspace.of(self._workshop, policy).disk
        if acts.is_attachment(call, disk):
            return []
        if acts.is_closed(call, disk):
            raise RoadieError("Roadie's data directory is closed to file tools.")
        current = [self._workshop.gate.check(actor, self._session.place) for actor in {it.actor for it in grants}]
        # The call is also judged as if there were no agent rules, so that these never give a speaker more.
        rules_of = partial(rules_for, self._workshop.hooks, session_id=self._session.id)
        rule_sets = [rules_of(grant, own) for grant in current for own in dict.fromkeys([(), *agents_rules])]
        rule_sets += [rules.parse_all(own, "agent") for own in agents_rules if isinstance(own, rules.Firm)]
        if call.kind == "bash" and all(rules.allows_all("bash", rule_set) for rule_set in rule_sets):
            return []
        scopes = []
        for act in acts.of(call, policy.directory, policy.subfolder, disk):
            rule = max((rules.decide(act, rule_set) for rule_set in rule_sets), key=lambda rule: rule.action)
            if rule.action == Action.DENY:
                raise RoadieError(f"The {rule.source} rule `{rule}` denies this. Do not try it another way.")
            if rule.action == Action.ASK and acts.scope(act) not in self._session.always:
                scopes.append(acts.scope(act))
        return list(dict.fromkeys(scopes))


def unjudged_refusal(
    workshop: Workshop, backend: str, grant: Grant, agents_own: tuple[str, ...], session_id: str
) -> str:
    """Why someone may not use a backend that runs tools without asking; empty if they may, or if it always asks."""
    if workshop.backends[backend].abilities.judges_every_call:
        return ""
    try:
        found = [*rules_for(workshop.hooks, grant, agents_own, session_id), *rules.parse_all(agents_own, "agent")]
    except RoadieError as error:
        return str(error)
    if not (rule := next((rule for rule in found if rule.action != Action.ALLOW), None)):
        return ""
    return (
        f"{backend} may run tools without asking Roadie, so it cannot keep to the {rule.source} rule {code(str(rule))} "
        f"that holds for {literal(grant.actor.name)}. `switch` to another backend."
    )


def _request(call: ToolCall, scopes: list[str], speaker: Grant) -> Ask:
    path = code(one_line(call.subject, 4096))
    heading, action, language = {
        "bash": ("Run this?", call.subject, "sh"),
        "read": (f"Read {path}?", "", ""),
        "edit": (f"Change {path}?", call.change, "diff"),
    }.get(call.kind, (f"Use {literal(call.name)}?", call.subject, "json"))
    action, upload = printable(action), None
    if len(action) > LONGEST_SHOWN or action.count("\n") >= MOST_LINES_SHOWN:
        upload = Upload(f"request.{'diff' if language == 'diff' else 'txt'}", action)
        action = clip("\n".join(action.splitlines()[:8]), 300)
        heading += " This is only its beginning: all of it is in the file above."
    covered = ", ".join(code(one_line(scope, 60)) for scope in scopes[:5]) + " and more" * (len(scopes) > 5)
    text = "\n".join(filter(None, [f"🔐 {heading}", action and fenced(action, language), f"Always covers {covered}."]))
    notify = () if speaker.may_approve else people.named_approvers(speaker.policy, speaker.place.platform)
    return Ask(
        Question(text, (ALLOW, ALWAYS, DENY)), notify, upload, lambda grant: grant.may_approve, is_permission=True
    )
