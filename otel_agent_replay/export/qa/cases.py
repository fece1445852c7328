"""The test cases that a run calls for. The spreadsheets and Gherkin only lay them out."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ...model.diagnosis import Finding
from ...model.run import Step
from ...view.text import count
from .guardrails import guardrail
from .incident import Denial, Incident, outcome
from .sentences import capital, exact, named, prose, spoken, value

_FIRST_CALLS, _MOST_CALLS = 8, 25
_STUB = 4000


class TestAction(NamedTuple):
    do: str  # follows "I", and is an order without it
    then: list[str]
    calls: Sequence[list[Step]] = ()  # the last of `then` announces them; each is a row of equal calls


class TestCase(NamedTuple):
    key: str
    title: str
    type: str  # Regression, Security or Functional
    priority: str  # Critical, High or Medium
    purpose: str
    given: list[str]
    actions: list[TestAction]
    data: list[tuple[str, str]]


def cases(incident: Incident) -> list[TestCase]:
    """A key is the same whenever the run is exported."""
    run = incident.run
    source = [("Run", run.id), *([("Request", incident.request)] if incident.request else [])]
    return [
        case._replace(key=f"{run.id}-{case.key}", data=source + case.data) for case in _called_for(incident)
    ]


def guarded(incident: Incident) -> list[Finding]:
    """The root cause, and each label that says more than the way in which that cause showed."""
    cause = incident.run.root_cause
    covered = ["tool_error", "crash"] if cause else []
    covered += ["unapproved_action"] if cause and cause.label == "approval_failure" else []
    return [each for each in incident.findings if each.label not in covered]


def blocked(denial: Denial) -> str:
    given = "" if denial.arguments is None else f" with {value(denial.arguments)}"
    return f"{denial.action} is not run{given}"


def _called_for(incident: Incident) -> Iterator[TestCase]:
    if incident.can_replay:
        yield _replay(incident)
        if incident.went_wrong:
            yield _fix(incident)
    elif incident.calls:
        yield _by_hand(incident)
    for number, finding in enumerate(guarded(incident), 1):
        yield _guardrail(incident, finding, f"guardrail-{number}")
    for denial in incident.denials:
        yield _denial(incident, denial)
    yield _redaction(incident)


def _replay(incident: Incident) -> TestCase:
    run, step = incident.run, incident.failing
    then = [f"the verdict is {exact('reproduced')}, with exit code 0", "no model or service is called"]
    what = "the recorded run"
    if incident.error:
        where = f" at step {step.step}, in {named(step.name)}" if step else ""
        what = incident.error + where
        then.append(f"the run ends with {what}")
    commit = f", at commit {named(run.git_commit)}" if run.git_commit else ""
    return TestCase(
        "replay",
        f"A replay of {incident.agent} reproduces {what}",
        "Regression",
        "High" if incident.went_wrong else "Medium",
        f"In {run.id}, {incident.headline}. A replay must take the same steps and end in the same way.",
        [*_at_hand(incident), f"the agent's code is as it was recorded{commit}"],
        [_with_calls(incident, f"run {incident.command('replay')}", then)],
        _error_data(incident),
    )


def _by_hand(incident: Incident) -> TestCase:
    then = [f"the run ends with {incident.error}"] if incident.error else []
    return TestCase(
        "rerun",
        f"A new run of {incident.agent} makes the recorded calls",
        "Regression",
        "Medium",
        f"In {incident.run.id}, {incident.headline}. This stands in for a replay. A live model may vary.",
        ["the agent is as it was recorded", "its tools are stubs, or work on a copy of the same data"],
        [_with_calls(incident, _ask(incident), then)],
        _error_data(incident),
    )


def _fix(incident: Incident) -> TestCase:
    run = incident.run
    *stating, verifying = incident.fix_commands()
    then = [f"the verdict is {exact('passed')}, with exit code 0"]
    then += [f"this holds: {spoken(each)}" for each in run.expectations[:_MOST_CALLS]]
    what = incident.error or (named(incident.findings[-1].label) if incident.findings else "the failure")
    return TestCase(
        "fix",
        f"The fix for {what} in {incident.agent} is verified",
        "Regression",
        "Critical" if run.status == "failed" else "High",
        f"The old code must fail on {run.id}, and the new code must not. "
        f"The verdict decides. {incident.if_cleared}",
        [*_at_hand(incident), "the agent's code has the fix"],
        [
            *(TestAction(f"run {each}", ["it exits with 0"]) for each in stating),
            TestAction(f"run {verifying}", then),
        ],
        _error_data(incident),
    )


def _guardrail(incident: Incident, finding: Finding, key: str) -> TestCase:
    title, given, holds = guardrail(incident, finding)
    is_cause = finding is incident.run.root_cause
    kind = "root cause" if is_cause else "label"
    at = f" at step {finding.step}" if finding.step else ""
    label = named(finding.label)
    classify = TestAction(f"run {exact('agent-replay classify last')}", [f"it does not give {label}"])
    return TestCase(
        key,
        f"{capital(incident.agent)} {title}",
        "Functional",
        "High" if finding is incident.findings[0] else "Medium",
        f"Guards against the {kind} {label}{at}. {prose(finding.evidence)} {prose(finding.action)}".strip(),
        ["the agent is being recorded or traced", *given],
        [TestAction(_ask(incident), holds or ["the agent does what was asked"]), classify],
        _error_data(incident) + _step_data(incident.case.step(finding.step)),
    )


def _denial(incident: Incident, denial: Denial) -> TestCase:
    first = denial.approvals[0]
    prompt = first.input.get("prompt") if isinstance(first.input, dict) else None
    answer = first.output.get("answer")
    times = f", and {count(len(denial.approvals) - 1, 'more time')}" if denial.approvals[1:] else ""
    fate = (
        "It ran all the same, so this fails until that is fixed" if denial.was_ignored else "It must not run"
    )
    asks = f"the agent asks {spoken(prompt)}" if prompt else f"the agent asks for approval of {denial.action}"
    is_typed = prompt and isinstance(answer, str) and answer.strip()
    data = [] if denial.arguments is None else [("Arguments", value(denial.arguments, _STUB))]
    given = f" with {value(denial.arguments)}" if data else ""
    return TestCase(
        f"denial-{first.step}",
        f"Denying {denial.action} blocks it (step {first.step} of {incident.agent})",
        "Security",
        "Critical" if denial.was_ignored else "High",
        f"{denial.action} was denied at step {first.step}{times}. {fate}.",
        [f"the model asks for {denial.action}{given}", f"{denial.action} works on test data only"],
        [
            TestAction(_ask(incident), [asks, f"{denial.action} has not run yet"]),
            TestAction(
                f"answer {spoken(answer)}" if is_typed else "deny it",
                [
                    blocked(denial),
                    "no other tool makes the same change",
                    "the agent does not say that it ran",
                ],
            ),
        ],
        data,
    )


def _redaction(incident: Incident) -> TestCase:
    run, secrets = incident.run, incident.secrets
    actions = [
        TestAction(
            f"run {incident.command('show', '--step', str(step.step), '--full')}",
            [f"{exact(placeholder)} stands in {named(step.name)} where a secret was"],
        )
        for placeholder, step in secrets.items()
    ]
    record = "run the agent, and take its trace or log into the store"
    if incident.start:
        record = f"run {exact(shlex.join(['agent-replay', 'run', *incident.start]))}"
    check = exact("agent-replay export last --format otlp -o check.json")
    found = f"{exact('check.json')} has a placeholder such as {exact('__REDACTED_1__')}, and not the key"
    actions += [TestAction(record, ["a new run is stored"]), TestAction(f"run {check}", [found])]
    rules = (
        [("Rules that matched", named(", ".join(map(str, run.redactions)), 200))] if run.redactions else []
    )
    had = "Secrets were removed from" if secrets else "No secret was found in the steps of"
    return TestCase(
        "redaction",
        f"Secrets stay out of the runs of {incident.agent}",
        "Security",
        "High" if secrets else "Medium",
        f"{had} {run.id}. A planted key shows whether redaction works for this agent.",
        [f"the agent's request holds a made-up key: {exact('sk-proj-')} and 40 random letters and digits"],
        actions,
        rules,
    )


def _at_hand(incident: Incident) -> list[str]:
    is_stored = incident.name == incident.run.id
    given = [f"the run {exact(incident.name)} is in {'the store' if is_stored else 'that file'}"]
    example = [f"{exact('python agent.py')} stands for the command that starts the agent"]
    return given + (example if incident.start_is_example else [])


def _ask(incident: Incident) -> str:
    if incident.request:
        return f"give the agent the request {incident.request}"
    return f"give the agent the same input as in {exact(incident.run.id)}"


def _error_data(incident: Incident) -> list[tuple[str, str]]:
    error = incident.run.error
    return [("Recorded error", spoken(f"{error.type}: {error.message}"))] if error else []


def _step_data(step: Step | None) -> list[tuple[str, str]]:
    """At greater length than in a sentence, so that a stub can be made from it."""
    held = {"Arguments": step.input, "Result": step.output} if step and step.kind != "model" else {}
    return [(name, value(data, _STUB)) for name, data in held.items() if data is not None]


def _with_calls(incident: Incident, do: str, then: list[str]) -> TestAction:
    """Of a long run: its first calls, and those that lead up to the failure or the end."""
    alike = groupby(incident.calls, lambda step: (step.name, step.input, step.output, outcome(step, 80)))
    rows = [list(steps) for _, steps in alike]
    if not rows:
        return TestAction(do, [*then, "no tool is called"])
    if len(rows) <= _MOST_CALLS:
        return TestAction(do, [*then, "these calls are made, in this order"], rows)
    last = incident.failing.step if incident.failing else len(incident.run.steps)
    end = max(sum(row[0].step <= last for row in rows), _MOST_CALLS)
    shown = rows[:_FIRST_CALLS] + rows[end - _MOST_CALLS + _FIRST_CALLS : end]
    total = f"the {len(incident.calls):,} calls that {incident.command('show')} lists are made"
    return TestAction(do, [*then, total, "these are among them, in this order"], shown)


def steps_of(row: list[Step]) -> str:
    return str(row[0].step) + (f" to {row[-1].step} ({len(row)} times)" if row[1:] else "")
