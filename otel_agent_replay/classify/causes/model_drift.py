"""The model is not the one, or does not act as the one, that earlier good runs of this agent had."""

from collections.abc import Iterator

from ...model.diagnosis import Finding
from ...model.run import Run, Step
from ..run_facts import RunFacts
from ..symptom import Symptom
from ..text import parts, quote

_ACTION = "Fork this run with the earlier model. If that works, pin it, or adapt the prompt to the new one."
_COMPARED = 10


def detect(case: RunFacts, symptom: Symptom) -> Iterator[Finding]:
    if symptom.label == "model_error":
        return
    good = [models for run in case.history if run.trace_id != case.run.trace_id and (models := _models(run))]
    own = [step for step in _models(case.run) if step.step <= (symptom.step or 0)]
    if not (good and own):
        return
    enough = len(good) >= case.thresholds.history_runs
    names = {step.name for models in good for step in models}
    versions = {step.response_model for models in good for step in models if step.response_model}
    for step in own:
        # The version that answered tells more than the name asked for, but not every source has it.
        model, known = (
            (step.response_model, versions) if step.response_model and versions else (step.name, names)
        )
        if model not in known:
            evidence = (
                f"{quote(model)} answered, but {len(good)} earlier good run(s) had "
                f"{quote(', '.join(sorted(known)))}."
            )
            yield Finding("model_drift", step.step, 0.7 if enough else 0.62, evidence, _ACTION)
            return
    for position, step in enumerate(own[:_COMPARED]):
        alike = [
            m[position] for m in good if position < len(m) and step.input and m[position].input == step.input
        ]
        choices = {_choice(other) for other in alike if other.tools == step.tools}
        if len(alike) >= case.thresholds.history_runs and len(choices) == 1 and _choice(step) not in choices:
            evidence = (
                f"Given the same request, {len(alike)} earlier good runs chose {quote(choices.pop())}, "
                f"and this one {quote(_choice(step))}."
            )
            action = (
                "Fork this step with several samples to see how often it happens, then tighten the prompt."
            )
            yield Finding("model_drift", step.step, 0.62, evidence, action)
            return


def _models(run: Run) -> list[Step]:
    return [step for step in run.steps if step.kind == "model" and not step.error]


def _choice(step: Step) -> str:
    return ", ".join(sorted(str(part.get("name")) for part in parts(step.output, "tool_call"))) or "to answer"
