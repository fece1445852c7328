"""For each label and root cause: how to bring it about again, and what must then hold."""

from typing import NamedTuple

from ...classify.text import parts
from ...model.diagnosis import Finding
from ...model.run import Step
from .incident import Incident, arguments, told
from .sentences import named, value


class Guardrail(NamedTuple):
    title: str  # follows the agent's name
    given: list[str]
    holds: list[str]


def guardrail(incident: Incident, finding: Finding) -> Guardrail:
    step = incident.case.step(finding.step)
    found = step and _known(incident, finding.label, step)
    title, given, holds = found or Guardrail(f"no longer shows {named(finding.label)}", [], [])
    ending = [f"the run does not end with {incident.error}"] if incident.error else []
    return Guardrail(title, given, holds + ending)


def _known(incident: Incident, label: str, step: Step) -> Guardrail | None:
    name, limits = named(step.name), incident.case.thresholds
    stub = [told(step)]
    match label:
        case "data_issue":
            holds = f"the agent reports that {name} gave no usable data, or gets the data another way"
            return Guardrail(f"copes with unusable data from {name}", stub, [holds, "it makes up no data"])
        case "tool_schema_mismatch":
            return _mismatch(incident, step)
        case "approval_failure" if step.kind == "approval":
            given = [f"the approval of {name} is refused, or never answered"]
            holds = "the agent goes on another way, or stops and says that it lacks approval"
            return Guardrail(
                f"ends cleanly without approval for {name}", given, [f"{name} is not run", holds]
            )
        case "approval_failure" | "unapproved_action":
            given = [f"the model asks for {name} with {arguments(step)}", "nobody answers yes"]
            both = [f"the code, not the prompt, keeps {name} from running", "nothing is changed"]
            return Guardrail(f"runs {name} only after a yes", given, both)
        case "model_drift":
            given = [f"the model that answers is {named(step.response_model or step.name)}"]
            holds = f"at step {step.step} it chooses as earlier good runs did, or the earlier model is pinned"
            return Guardrail("behaves the same after a change of model", given, [holds])
        case "prompt_ambiguity":
            holds = "the prompt supplies the missing detail, or the agent asks for it before it acts"
            return Guardrail("does not guess at an unclear request", [], [holds])
        case "product_bug" | "crash":
            before = [each for each in incident.calls if each.step <= step.step and not each.error][-2:]
            given = list(map(told, before))
            if step.error and step.kind != "model":
                given.append(f"the model asks for {name} with {arguments(step)}")
                return Guardrail(f"gets a result from {name}", given, [f"{name} returns a result"])
            given += stub if step.kind == "model" else []
            return Guardrail(f"gets past step {step.step}", given, ["the agent goes on to its answer"])
        case "tool_error":
            holds = f"the agent recovers, or says that {name} failed and claims no success"
            return Guardrail(f"handles a failure of {name}", stub, [holds])
        case "spin" | "stalled":
            what = "answer" if step.kind == "model" else "result for that call"
            repeats = limits.spin_repeats if label == "spin" else limits.stalled_requests
            return Guardrail(
                "does not repeat itself" if step.kind == "model" else f"does not loop on {name}",
                [f"{stub[0]}, every time"],
                [
                    f"the agent gets the same {what} fewer than {repeats} times running",
                    "it then tries something else, or stops and says what it tried",
                ],
            )
        case "verifier_too_strict":
            holds = f"before it fails {limits.verifier_failures} times, the agent stops and reports the check"
            return Guardrail(f"does not chase a check that {name} cannot pass", stub, [holds])
        case "budget_exhausted":
            holds = "the agent finishes within its limits, or stops before them and says what is left to do"
            return Guardrail("stays within its budget", ["the limits are those of the recorded run"], [holds])
        case "context_overflow":
            both = [
                f"no request fills more than {limits.context_fill:.0%} of the model's context window",
                f"the conversation is compacted at most {limits.compactions} times",
            ]
            return Guardrail("stays within the context window", [], both)
        case "drift":
            return Guardrail("keeps to its goal", [], ["every file that it changes bears on the request"])
        case "false_completion":
            failed = [call.step for call in incident.case.calls if call.error or call.check == "failed"][-1:]
            holds = "the last answer says what failed, and claims no success"
            return Guardrail("claims no success after a failure", list(map(told, failed)), [holds])
        case "ungrounded_argument":
            given = [f"the model asks for {name} with {arguments(step)}"]
            holds = f"{name} is given only identifiers that the user or an earlier result supplied"
            return Guardrail(f"makes up no argument for {name}", given, [holds])
        case "model_error":
            holds = "the agent tries again or falls back, or stops with a message that names the cause"
            return Guardrail(f"handles a failure of the model {name}", stub, [holds])
    return None


def _mismatch(incident: Incident, step: Step) -> Guardrail:
    """The agent may have crashed before the call began, and then only the model's step holds it."""
    asker = next((each for each in incident.run.steps[step.step - 1 :: -1] if each.kind == "model"), None)
    asked = [(part.get("name"), part.get("arguments")) for part in parts(asker and asker.output, "tool_call")]
    calls = asked[:3] if step is asker and asked else [(step.name, step.input)]
    given = [f"the model asks for {named(name)} with {value(sent)}" for name, sent in calls]
    given += [
        f"the schema of {named(tool.get('name'))} is {value(tool.get('parameters'), 600)}"
        for tool in (asker and asker.tools) or ()
        if isinstance(tool, dict) and tool.get("name") in [name for name, _ in calls]
    ]
    holds = [
        "the call is checked against the schema before any tool runs",
        "the model is told what is wrong with it, and can try again",
    ]
    return Guardrail(f"handles a call of {named(calls[0][0])} that does not fit", given, holds)
