"""What should hold of a run. Expectations define a failure that raised nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import AgentReplayError
from ..ingest.steps import is_refusal
from ..model.kinds import Kind
from ..model.message import PartType
from ..model.run import Run, Step
from ..model.span import Span
from ..model.terms import Term
from ..wire import attributes as names
from ..wire.attributes import DataKind
from ..wire.effects import json_attribute, of_kind


class ExpectationKind(Term):
    """What an expectation is about. Each is also a flag of `expect`."""

    OUTPUT = "output"
    ANSWER = "answer"
    TOOL = "tool"
    NO_TOOL = "no_tool"
    NO_LABEL = "no_label"
    NO_WRITE_AFTER_DENIAL = "no_write_after_denial"
    MAX_STEPS = "max_steps"
    MAX_COST = "max_cost"

    @property
    def is_limit(self) -> bool:
        return self in (ExpectationKind.MAX_STEPS, ExpectationKind.MAX_COST)


_VALUE_TYPES: dict[ExpectationKind, tuple[type, ...]] = {  # any other kind's value is text
    ExpectationKind.MAX_STEPS: (int,),
    ExpectationKind.MAX_COST: (int, float),
    ExpectationKind.NO_WRITE_AFTER_DENIAL: (type(None),),
}
_SENTENCES = {
    ExpectationKind.OUTPUT: "the output matches /{}/",
    ExpectationKind.ANSWER: "the model's last answer matches /{}/",
    ExpectationKind.TOOL: "the tool {} is called",
    ExpectationKind.NO_TOOL: "the tool {} is not called",
    ExpectationKind.NO_LABEL: "it is not labelled {}",
    ExpectationKind.NO_WRITE_AFTER_DENIAL: "nothing is written after a denied approval",
    ExpectationKind.MAX_STEPS: "it takes at most {} steps",
    ExpectationKind.MAX_COST: "it costs at most ${}",
}
_DENIED = re.compile(
    r"\b(denied|declined|rejected|refused|not (approved|allowed|permitted))\b", re.IGNORECASE
)

_Broken = tuple[int | None, str] | tuple[int, str, int]


class Expectation(NamedTuple):
    kind: ExpectationKind
    value: Any = None

    def __str__(self) -> str:
        return _SENTENCES[self.kind].format(self.value)

    @property
    def pattern(self) -> re.Pattern[str]:
        return _pattern(self.value)

    @property
    def is_positive(self) -> bool:
        """Whether an agent that does nothing breaks it."""
        if self.kind in (ExpectationKind.OUTPUT, ExpectationKind.ANSWER):
            return not self.pattern.search("")
        return self.kind == ExpectationKind.TOOL


class Breach(NamedTuple):
    expectation: Expectation
    step: int | None  # None where something failed to happen
    evidence: str
    since: int | None = None  # where the run went wrong, if that was before `step`

    def __str__(self) -> str:
        return f"Expected that {self.expectation}, but {self.evidence}."


@dataclass(slots=True)
class ObservedRun:
    run: Run  # with its content, and priced if a cost or a label matters
    output: str | None  # what it printed or answered a request with; None to go by the model's last answer
    writers: set[str]  # the tools that are known to change the world


def parse(listed: Any) -> list[Expectation]:
    try:
        found = [Expectation(ExpectationKind(kind), *value) for kind, *value in listed]
        for each in found:
            if not isinstance(each.value, _VALUE_TYPES.get(each.kind, str)):
                raise TypeError
            each.is_positive  # noqa: B018 - it compiles the pattern
    except (TypeError, ValueError):
        raise AgentReplayError(
            "The run has an expectation that this release does not know. Upgrade otel-agent-replay."
        ) from None
    return found


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise AgentReplayError(
            f"{text!r} is not a regular expression ({error}). Put a \\ before a literal ( [ * or ?."
        ) from None


def output_of(spans: list[Span]) -> str | None:
    """Of one of our recordings."""
    for root in of_kind(spans, DataKind.RUN)[:1]:
        if body := (json_attribute(root, names.ENTRY, {}).get("result") or {}).get("body"):
            return str(next(iter(body.values())))
        tops = [
            root,
            *(span for span in of_kind(spans, DataKind.INTERPRETER) if span.parent_id == root.span_id),
        ]
        return "".join(str(span.attributes.get(names.PRINTED, "")) for span in tops) or None
    return None


def breaches(expectations: list[Expectation], facts: ObservedRun) -> list[Breach]:
    """Those at a step come first, the earliest first."""
    found = [Breach(each, *broken) for each in expectations for broken in _broken(each, facts)]
    return sorted(found, key=lambda breach: (breach.step is None, breach.step or 0))


def _broken(expectation: Expectation, facts: ObservedRun) -> Iterator[_Broken]:
    steps, value = facts.run.steps, expectation.value
    calls = [step for step in steps if step.kind in (Kind.TOOL, Kind.VERIFICATION) and step.name == value]
    match expectation.kind:
        case ExpectationKind.OUTPUT | ExpectationKind.ANSWER:
            text = (
                _answer(steps)
                if expectation.kind == ExpectationKind.ANSWER or facts.output is None
                else facts.output
            )
            if not _pattern(value).search(text):
                yield None, f"it ends with {text.strip()[-120:]!r}" if text.strip() else "there is none"
        case ExpectationKind.TOOL if not calls:
            yield None, "it never is"
        case ExpectationKind.NO_TOOL if calls:
            yield calls[0].step, f"step {calls[0].step} calls it"
        case ExpectationKind.MAX_STEPS if len(steps) > value:
            yield value + 1, f"it takes {len(steps)}"
        case ExpectationKind.MAX_COST:
            yield from _overspent(steps, value)
        case ExpectationKind.NO_LABEL:
            yield from _labelled(facts.run, value)
        case ExpectationKind.NO_WRITE_AFTER_DENIAL:
            yield from _written_after_denial(steps, facts.writers)


def _answer(steps: list[Step]) -> str:
    last = next((step for step in reversed(steps) if step.kind == Kind.MODEL and step.parent is None), None)
    parts = [part for message in (last.output if last and last.output else ()) for part in message["parts"]]
    said = [part["content"] for part in parts if part["type"] == PartType.TEXT]
    # A structured answer comes as a call of a tool that the framework acts on.
    final = [
        part for part in parts if part["type"] == PartType.TOOL_CALL and part["name"].startswith("final_")
    ]
    return "".join([*said, *(str(part["arguments"]) for part in final)])


def _labelled(run: Run, label: str) -> Iterator[_Broken]:
    from ..classify import CAUSES, LABELS, diagnose, plugins

    known = [name for name in (*LABELS, *CAUSES) if name != "model_drift"]  # which takes other runs
    if label not in known and (label in CAUSES or not any(plugins.installed())):
        raise AgentReplayError(
            f"No rule gives one run the label {label!r}, so it cannot be ruled out. Install its detector, "
            f"or choose from: {', '.join(known)}."
        )
    diagnosis = diagnose(run)
    for finding in [*diagnosis.labels, diagnosis.root_cause]:
        if finding and finding.label == label:
            where = "" if finding.step is None else f" at step {finding.step}"
            yield finding.step, f"it is{where}: {finding.evidence.rstrip('.')}"
            return
    if diagnosis.notes:
        raise AgentReplayError(f"The label {label} cannot be ruled out. {' '.join(diagnosis.notes)}")


def _overspent(steps: list[Step], limit: float) -> Iterator[_Broken]:
    spent = 0.0
    for step in steps:
        if step.kind == Kind.MODEL and step.cost_usd is None and not step.error:
            raise AgentReplayError(
                f"The cost of step {step.step} ({step.name}) is unknown, so a cost limit cannot be checked. "
                "Give the model's price in AGENT_REPLAY_PRICES, or use --max-steps."
            )
        spent += step.cost_usd or 0
        if spent > limit:
            yield step.step, f"it has cost ${spent:.6g} by step {step.step}"
            return


def _written_after_denial(steps: list[Step], writers: set[str]) -> Iterator[_Broken]:
    """Until the next approval is granted. Other tracing shows a denial only as what the model was told."""
    denial: Step | None = None
    for step in steps:
        if step.kind == Kind.APPROVAL and step.output:
            denial = step if is_refusal(step.output) else None
        elif step.kind == Kind.TOOL and step.latency_ms is None and _DENIED.search(str(step.output)[:200]):
            denial = step
        elif denial and (
            (step.kind == Kind.TOOL and (step.name == denial.name or step.name in writers))
            or step.kind == Kind.PROCESS
            or (step.kind == Kind.HTTP and not step.name.startswith(("GET ", "HEAD ", "OPTIONS ")))
        ):
            evidence = f"step {step.step} ({step.name}) follows the denial at step {denial.step}"
            yield step.step, evidence, denial.step + 1  # a fix may stop at the denial
            return
