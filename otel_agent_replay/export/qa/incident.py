"""What every format says of a run, worked out once."""

import shlex
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ...classify import Thresholds
from ...classify.labels.unapproved_action import refused
from ...classify.run_facts import RunFacts
from ...classify.text import parts
from ...model.run import Run, Step
from ...redact.placeholders import PLACEHOLDER, has_placeholder
from ...view import gist
from ...view.start_command import EXAMPLE, pasteable
from ...view.story import cited
from ...view.text import count
from ...wire.strict_json import json_text
from .sentences import exact, named, prose, spoken, value

_KINDS = {
    "tool": "the tool",
    "verification": "the check",
    "model": "the model",
    "approval": "the approval of",
    "http": "the request",
    "process": "the process",
}
_ANSWERING = ("tool", "verification", "retrieval", "http", "process")
_MOST_SECRETS = 5


class Denial(NamedTuple):
    """Refusals of one action with the same arguments."""

    approvals: list[Step]
    action: str
    arguments: Any
    was_ignored: bool


class Incident:
    """Its texts are sentences of `wording`. The run is redacted and labelled."""

    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name = run, name
        self.agent = f"agent {named(run.agent)}"
        self.case = RunFacts(run, Thresholds.configured())
        self.findings = [each for each in [run.root_cause, *run.labels] if each]
        self.went_wrong = run.status == "failed" or bool(self.findings)
        self.can_replay = run.status != "running" and run.fidelity != "view-only"
        self.calls = [step for step in run.steps if step.kind in _ANSWERING]
        self.failing = self.case.step(next(iter(cited(run)), None)) if self.went_wrong else None
        self.error = named(run.error.type) if run.error else None

    @cached_property
    def request(self) -> str | None:
        """What the agent was first asked."""
        text = self.run.goal or next((turn.text for turn in self.case.turns if turn.text.strip()), None)
        return spoken(text, 500) if text else None

    @cached_property
    def headline(self) -> str:
        run, step = self.run, self.failing
        where = f" at step {step.step}, in {named(step.name)}" if step else ""
        if run.status == "failed":
            return f"{self.agent} failed{f' with {self.error}' if self.error else ''}{where}"
        if self.findings:
            return f"{self.agent} shows {named((run.labels or self.findings)[0].label)}{where}"
        ending = {"ok": "finished with no failure", "running": "is still running"}
        return f"{self.agent} {ending.get(run.status, 'shows no failure, but its outcome is unknown')}"

    @cached_property
    def start(self) -> list[str]:
        """The recorded command, if it is safe to offer."""
        with suppress(ValueError):  # redaction joined it, and may have taken a quote with a secret
            if not has_placeholder(joined := " ".join(self.run.command or ())):
                return pasteable(shlex.split(joined))
        return []

    @property
    def start_is_example(self) -> bool:
        return not self.start and self.run.source != "recorder"

    def command(self, verb: str, *flags: str, name: str | None = None) -> str:
        tail = (EXAMPLE if self.start_is_example else self.start) if verb in ("replay", "verify") else []
        return exact(shlex.join(["agent-replay", verb, name or self.name, *flags, *(tail and ["--", *tail])]))

    def _is_an_import(self) -> bool:
        """Whether the run is in a file that cannot take expectations."""
        return self.name != self.run.id and not self.name.endswith(".bundle")

    def fix_commands(self) -> list[str]:
        """The last one verifies. A failure that raised nothing has first to be stated."""
        if self.run.status == "failed" or not self.findings:
            return [self.command("verify")]
        finding = (self.run.labels or self.findings)[0]
        earlier = (call.step for call in self.case.calls if call.succeeded)
        useful = next((step.name for step in earlier if step.step < (finding.step or 0)), "")
        positive = ["--tool", useful] if useful.isidentifier() else ["--answer", "."]
        name = self.run.id if self._is_an_import() else self.name
        return [
            *([self.command("import")] if self._is_an_import() else []),
            self.command("expect", "--no-label", finding.label, *positive, name=name),
            self.command("verify", name=name),
        ]

    @property
    def if_cleared(self) -> str:
        flags = exact("--live --update" if self.name.endswith(".bundle") else "--live")
        return f"If it is {exact('cleared')}, the recording cannot vouch for the rest: add {flags} once."

    @cached_property
    def denials(self) -> list[Denial]:
        found: dict[str, Denial] = {}
        flagged = (self.case.step(each.step) for each in self.run.labels if each.label == "unapproved_action")
        ran = next(flagged, None)
        for step in filter(refused, self.case.approvals):
            asked = step.input if isinstance(step.input, dict) else {}
            call = self.case.step(step.parent) if step.parent in self.case.by_step else None
            arguments = asked.get("arguments", call and call.input)
            is_it = ran and ran.step > step.step and ran.name == step.name and arguments in (None, ran.input)
            ignored = bool(is_it) or step.output.get("decision") == "approved"
            key = json_text([step.name, arguments, ignored])
            found.setdefault(key, Denial([], named(step.name), arguments, ignored)).approvals.append(step)
        return list(found.values())

    @cached_property
    def secrets(self) -> dict[str, Step]:
        """The first few placeholders, each with the step where it is first seen."""
        found: dict[str, Step] = {}
        seen: set[int] = set()
        for step in self.run.steps:
            is_shared = step.kind == "model" and isinstance(step.input, list)
            for held in [*(step.input if is_shared else [step.input]), step.output]:
                if id(held) not in seen:
                    seen.add(id(held))
                    for each in PLACEHOLDER.finditer(json_text(held)):
                        found.setdefault(each[0], step)
                        if len(found) == _MOST_SECRETS:
                            return found
        return found

    @cached_property
    def no_replay(self) -> str:
        if self.run.status == "running":
            return "The run is still going on, so it cannot be replayed yet."
        return " ".join(["The run is view-only, so it cannot be replayed.", *map(prose, self.run.gaps[:3])])

    def left_out(self) -> list[str]:
        """What does not apply to this run, and why."""
        lines = [] if self.can_replay else [self.no_replay]
        if not self.went_wrong:
            lines.append("No failure was found, so there is no root cause, guardrail or fix to test.")
        elif not self.run.root_cause:
            lines.append("No root cause was found, so no guardrail is drawn from one.")
        if not self.denials:
            lines.append("No denied approval was recorded, so none is tested.")
        return lines


def told(step: Step, width: int = 300) -> str:
    is_plain = step.kind in ("model", "approval", "compaction") or step.input is None
    given = "" if is_plain else f", called with {arguments(step, width)},"
    return f"{_KINDS.get(step.kind, 'the step')} {named(step.name)}{given} {outcome(step, width)}"


def arguments(step: Step, width: int = 300) -> str:
    return "arguments that were not captured" if step.input is None else value(step.input, width)


def outcome(step: Step, width: int = 300) -> str:
    """What a step did, to follow its name."""
    if step.error:
        return f"fails with {named(step.error.type)} and the message {spoken(step.error.message, width)}"
    if step.outcome in ("denied", "cancelled"):
        return f"is {step.outcome}"
    if step.output is None:
        return "never finishes" if gist.is_unfinished(step) else "returns nothing that was captured"
    if step.kind == "model" and (asked := parts(step.output, "tool_call")):
        first, more = asked[0], f", and for {count(len(asked) - 1, 'more call')}" if asked[1:] else ""
        return f"asks for {named(first.get('name'))} with {value(first.get('arguments'), width)}{more}"
    if step.kind == "model":
        return f"answers {spoken(gist.result(step).text, width)}"
    if step.kind == "approval":
        return "is refused" if refused(step) else "is given"
    return f"returns {value(step.output, width)}"
