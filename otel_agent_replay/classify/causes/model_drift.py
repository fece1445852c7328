"""Detects that the model, or its behaviour, differs from that of the agent's earlier good runs."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.message import PartType
from ...model.run import Run, Step
from ..names import Label, RootCause
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import parts_of_type, quote

_ACTION = "Fork this run with the earlier model. If that works, pin it, or adapt the prompt to the new one."
_COMPARED_CALLS = 10  # choices are compared in the first model calls only


def detect(facts: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    if symptom.label == Label.MODEL_ERROR:
        return
    earlier_runs = (run for run in facts.history if run.trace_id != facts.run.trace_id)
    good_runs = [models for run in earlier_runs if (models := _model_calls(run))]
    own_calls = [step for step in _model_calls(facts.run) if step.step <= (symptom.step or 0)]
    if not (good_runs and own_calls):
        return
    has_enough_history = len(good_runs) >= facts.thresholds.history_runs
    names = {step.name for models in good_runs for step in models}
    versions = {step.response_model for models in good_runs for step in models if step.response_model}
    for step in own_calls:
        # The version that answered is more precise than the requested name, but not every source has it.
        model, known = (
            (step.response_model, versions) if step.response_model and versions else (step.name, names)
        )
        if model not in known:
            evidence = (
                f"{quote(model)} answered, but {len(good_runs)} earlier good run(s) had "
                f"{quote(', '.join(sorted(known)))}."
            )
            yield Finding(
                RootCause.MODEL_DRIFT, step.step, 0.7 if has_enough_history else 0.62, evidence, _ACTION
            )
            return
    for position, step in enumerate(own_calls[:_COMPARED_CALLS]):
        same_request = [
            calls[position]
            for calls in good_runs
            if position < len(calls) and step.input and calls[position].input == step.input
        ]
        choices = {_choice(other) for other in same_request if other.tools == step.tools}
        if (
            len(same_request) >= facts.thresholds.history_runs
            and len(choices) == 1
            and _choice(step) not in choices
        ):
            evidence = (
                f"Given the same request, {len(same_request)} earlier good runs "
                f"chose {quote(choices.pop())}, and this one {quote(_choice(step))}."
            )
            action = (
                "Fork this step with several samples to see how often it happens, then tighten the prompt."
            )
            yield Finding(RootCause.MODEL_DRIFT, step.step, 0.62, evidence, action)
            return


def _model_calls(run: Run) -> list[Step]:
    model = Kind.MODEL  # looking up an enum member is slow in this loop
    return [step for step in run.steps if step.kind == model and not step.error]


def _choice(step: Step) -> str:
    """Return the names of the tools that the model asked for, or "to answer" if there are none."""
    return (
        ", ".join(sorted(str(part.get("name")) for part in parts_of_type(step.output, PartType.TOOL_CALL)))
        or "to answer"
    )
