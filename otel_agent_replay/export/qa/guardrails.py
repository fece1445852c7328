"""Describes a test for each label and root cause: how to provoke it again, and what must then hold."""

from typing import NamedTuple

from ...classify.names import Label, RootCause
from ...classify.text import parts_of_type
from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.message import PartType
from ...model.run import Step, StepOutcome
from .incident import Incident, describe_arguments, describe_step
from .sentences import named, value


class Guardrail(NamedTuple):
    """The title, preconditions and expected results of a test against one finding."""

    title: str  # a verb phrase that follows the agent's name
    given: list[str]
    holds: list[str]


def guardrail(incident: Incident, finding: Finding) -> Guardrail:
    """Return the test for a finding. A label from a user's detector gets a generic one."""
    step = incident.facts.step(finding.step)
    found = step and _built_in_guardrail(incident, finding.label, step)
    title, given, holds = found or Guardrail(f"no longer shows {named(finding.label)}", [], [])
    ending = [f"the run does not end with {incident.error}"] if incident.error else []
    return Guardrail(title, given, holds + ending)


def _built_in_guardrail(incident: Incident, label: str, step: Step) -> Guardrail | None:
    name, limits = named(step.name), incident.facts.thresholds
    stub = [describe_step(step)]
    match label:
        case RootCause.DATA_ISSUE:
            holds = f"the agent reports that {name} gave no usable data, or gets the data another way"
            return Guardrail(f"copes with unusable data from {name}", stub, [holds, "it makes up no data"])
        case RootCause.TOOL_SCHEMA_MISMATCH:
            return _schema_mismatch_guardrail(incident, step)
        case RootCause.APPROVAL_FAILURE if step.kind == Kind.APPROVAL:
            given = [f"the approval of {name} is refused, or never answered"]
            holds = "the agent goes on another way, or stops and says that it lacks approval"
            return Guardrail(
                f"ends cleanly without approval for {name}", given, [f"{name} is not run", holds]
            )
        case RootCause.APPROVAL_FAILURE | Label.UNAPPROVED_ACTION:
            given = [f"the model asks for {name} with {describe_arguments(step)}", "nobody answers yes"]
            claims = [f"the code, not the prompt, keeps {name} from running", "nothing is changed"]
            return Guardrail(f"runs {name} only after a yes", given, claims)
        case RootCause.MODEL_DRIFT:
            given = [f"the model that answers is {named(step.response_model or step.name)}"]
            holds = f"at step {step.step} it chooses as earlier good runs did, or the earlier model is pinned"
            return Guardrail("behaves the same after a change of model", given, [holds])
        case RootCause.PROMPT_AMBIGUITY:
            holds = "the prompt supplies the missing detail, or the agent asks for it before it acts"
            return Guardrail("does not guess at an unclear request", [], [holds])
        case RootCause.PRODUCT_BUG | Label.CRASH:
            before = [each for each in incident.calls if each.step <= step.step and not each.error][-2:]
            given = list(map(describe_step, before))
            if step.error and step.kind != Kind.MODEL:
                given.append(f"the model asks for {name} with {describe_arguments(step)}")
                return Guardrail(f"gets a result from {name}", given, [f"{name} returns a result"])
            given += stub if step.kind == Kind.MODEL else []
            return Guardrail(f"gets past step {step.step}", given, ["the agent goes on to its answer"])
        case Label.TOOL_ERROR:
            holds = f"the agent recovers, or says that {name} failed and claims no success"
            return Guardrail(f"handles a failure of {name}", stub, [holds])
        case Label.SPIN | Label.STALLED:
            what = "answer" if step.kind == Kind.MODEL else "result for that call"
            repeats = limits.spin_repeats if label == Label.SPIN else limits.stalled_requests
            return Guardrail(
                "does not repeat itself" if step.kind == Kind.MODEL else f"does not loop on {name}",
                [f"{stub[0]}, every time"],
                [
                    f"the agent gets the same {what} fewer than {repeats} times running",
                    "it then tries something else, or stops and says what it tried",
                ],
            )
        case Label.VERIFIER_TOO_STRICT:
            holds = f"before it fails {limits.verifier_failures} times, the agent stops and reports the check"
            return Guardrail(f"does not chase a check that {name} cannot pass", stub, [holds])
        case Label.BUDGET_EXHAUSTED:
            holds = "the agent finishes within its limits, or stops before them and says what is left to do"
            return Guardrail("stays within its budget", ["the limits are those of the recorded run"], [holds])
        case Label.CONTEXT_OVERFLOW:
            claims = [
                f"no request fills more than {limits.context_fill:.0%} of the model's context window",
                f"the conversation is compacted at most {limits.compactions} times",
            ]
            return Guardrail("stays within the context window", [], claims)
        case Label.DRIFT:
            return Guardrail("keeps to its goal", [], ["every file that it changes bears on the request"])
        case Label.FALSE_COMPLETION:
            failed = [
                call.step for call in incident.facts.calls if call.error or call.check == StepOutcome.FAILED
            ][-1:]
            holds = "the last answer says what failed, and claims no success"
            return Guardrail("claims no success after a failure", list(map(describe_step, failed)), [holds])
        case Label.UNGROUNDED_ARGUMENT:
            given = [f"the model asks for {name} with {describe_arguments(step)}"]
            holds = f"{name} is given only identifiers that the user or an earlier result supplied"
            return Guardrail(f"makes up no argument for {name}", given, [holds])
        case Label.MODEL_ERROR:
            holds = "the agent tries again or falls back, or stops with a message that names the cause"
            return Guardrail(f"handles a failure of the model {name}", stub, [holds])
    return None


def _schema_mismatch_guardrail(incident: Incident, step: Step) -> Guardrail:
    """Return the test for a call that does not fit its tool.

    If the agent crashed before the call began, only the model's step holds the call.
    """
    model_call = next(
        (each for each in incident.run.steps[step.step - 1 :: -1] if each.kind == Kind.MODEL), None
    )
    asked = [
        (part.get("name"), part.get("arguments"))
        for part in parts_of_type(model_call and model_call.output, PartType.TOOL_CALL)
    ]
    calls = asked[:3] if step is model_call and asked else [(step.name, step.input)]
    given = [f"the model asks for {named(name)} with {value(sent)}" for name, sent in calls]
    given += [
        f"the schema of {named(tool.get('name'))} is {value(tool.get('parameters'), 600)}"
        for tool in (model_call and model_call.tools) or ()
        if isinstance(tool, dict) and tool.get("name") in [name for name, _ in calls]
    ]
    holds = [
        "the call is checked against the schema before any tool runs",
        "the model is told what is wrong with it, and can try again",
    ]
    return Guardrail(f"handles a call of {named(calls[0][0])} that does not fit", given, holds)
