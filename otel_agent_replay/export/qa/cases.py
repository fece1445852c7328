"""Derives test cases from a run. The spreadsheet and Gherkin formats only lay them out.

Their texts are marked sentences: see `sentences`.
"""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ...classify.names import Label, RootCause
from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.run import Status, Step
from ...model.terms import Term
from ...model.verdict import VerdictKind
from ...view.text import count
from .guardrails import guardrail
from .incident import Denial, Incident, describe_outcome
from .sentences import capitalised, exact, named, prose, spoken, value

_MAX_CALLS = 25  # rows in a table of calls
_FIRST_CALLS = 8  # of which this many come from the start of a longer run
_STUB_CHARACTERS = 4000  # test data is cut less than a sentence, so that a stub can be made from it


class TestType(Term):
    """A test case's category, as test management tools name it."""

    REGRESSION = "Regression"
    SECURITY = "Security"
    FUNCTIONAL = "Functional"


class TestPriority(Term):
    """A test case's priority. An importer with other names maps these to its own."""

    CRITICAL = "Critical"
    HIGH = "High"
    MEDIUM = "Medium"


class TestAction(NamedTuple):
    """One step of a test case, and what must hold after it."""

    do: str  # a verb phrase: Gherkin puts "I" before it, and a spreadsheet shows it as an instruction
    then: list[str]  # the expected results
    # Expected calls, introduced by the last of `then`; each inner list is a run of equal calls.
    calls: Sequence[list[Step]] = ()


class TestCase(NamedTuple):
    """A manual test case, independent of any export format."""

    key: str
    title: str
    type: TestType
    priority: TestPriority
    purpose: str
    given: list[str]  # the preconditions
    actions: list[TestAction]
    data: list[tuple[str, str]]  # named test data


def cases(incident: Incident) -> list[TestCase]:
    """Return the run's test cases. Their keys are the same every time that it is exported."""
    run = incident.run
    source = [("Run", run.id), *([("Request", incident.request)] if incident.request else [])]
    return [
        case._replace(key=f"{run.id}-{case.key}", data=source + case.data)
        for case in _applicable_cases(incident)
    ]


def findings_to_guard(incident: Incident) -> list[Finding]:
    """Return the root cause, and each label that is more than a symptom of that cause."""
    cause = incident.run.root_cause
    covered = [Label.TOOL_ERROR, Label.CRASH] if cause else []
    covered += [Label.UNAPPROVED_ACTION] if cause and cause.label == RootCause.APPROVAL_FAILURE else []
    return [each for each in incident.findings if each.label not in covered]


def blocked_claim(denial: Denial) -> str:
    """Return the claim that a denied action is not run."""
    given = "" if denial.arguments is None else f" with {value(denial.arguments)}"
    return f"{denial.action} is not run{given}"


def _applicable_cases(incident: Incident) -> Iterator[TestCase]:
    if incident.can_replay:
        yield _replay_case(incident)
        if incident.went_wrong:
            yield _fix_case(incident)
    elif incident.calls:
        yield _manual_rerun_case(incident)
    for number, finding in enumerate(findings_to_guard(incident), 1):
        yield _guardrail_case(incident, finding, f"guardrail-{number}")
    for denial in incident.denials:
        yield _denial_case(incident, denial)
    yield _redaction_case(incident)


def _replay_case(incident: Incident) -> TestCase:
    run, step = incident.run, incident.failing
    then = [
        f"the verdict is {exact(VerdictKind.REPRODUCED)}, with exit code 0",
        "no model or service is called",
    ]
    what = "the recorded run"
    if incident.error:
        where = f" at step {step.step}, in {named(step.name)}" if step else ""
        what = incident.error + where
        then.append(f"the run ends with {what}")
    commit = f", at commit {named(run.git_commit)}" if run.git_commit else ""
    return TestCase(
        "replay",
        f"A replay of {incident.agent} reproduces {what}",
        TestType.REGRESSION,
        TestPriority.HIGH if incident.went_wrong else TestPriority.MEDIUM,
        f"In {run.id}, {incident.headline}. A replay must take the same steps and end in the same way.",
        [*_replay_preconditions(incident), f"the agent's code is as it was recorded{commit}"],
        [_action_with_calls(incident, f"run {incident.command('replay')}", then)],
        _error_data(incident),
    )


def _manual_rerun_case(incident: Incident) -> TestCase:
    """Return the case that stands in for a replay, for a run that cannot be replayed."""
    then = [f"the run ends with {incident.error}"] if incident.error else []
    return TestCase(
        "rerun",
        f"A new run of {incident.agent} makes the recorded calls",
        TestType.REGRESSION,
        TestPriority.MEDIUM,
        f"In {incident.run.id}, {incident.headline}. This stands in for a replay. A live model may vary.",
        ["the agent is as it was recorded", "its tools are stubs, or work on a copy of the same data"],
        [_action_with_calls(incident, _request_action(incident), then)],
        _error_data(incident),
    )


def _fix_case(incident: Incident) -> TestCase:
    run = incident.run
    *preparing, verifying = incident.fix_commands()
    then = [f"the verdict is {exact(VerdictKind.PASSED)}, with exit code 0"]
    then += [f"this holds: {spoken(each)}" for each in run.expectations[:_MAX_CALLS]]
    what = incident.error or (named(incident.findings[-1].label) if incident.findings else "the failure")
    return TestCase(
        "fix",
        f"The fix for {what} in {incident.agent} is verified",
        TestType.REGRESSION,
        TestPriority.CRITICAL if run.status == Status.FAILED else TestPriority.HIGH,
        f"The old code must fail on {run.id}, and the new code must not. "
        f"The verdict decides. {incident.if_cleared}",
        [*_replay_preconditions(incident), "the agent's code has the fix, and its outcome is accepted"],
        [
            *(TestAction(f"run {each}", ["it exits with 0"]) for each in preparing),
            TestAction(f"run {verifying}", then),
        ],
        _error_data(incident),
    )


def _guardrail_case(incident: Incident, finding: Finding, key: str) -> TestCase:
    title, given, holds = guardrail(incident, finding)
    is_cause = finding is incident.run.root_cause
    kind = "root cause" if is_cause else "label"
    at = f" at step {finding.step}" if finding.step else ""
    label = named(finding.label)
    classify = TestAction(f"run {exact('agent-replay classify last')}", [f"it does not give {label}"])
    return TestCase(
        key,
        f"{capitalised(incident.agent)} {title}",
        TestType.FUNCTIONAL,
        TestPriority.HIGH if finding is incident.findings[0] else TestPriority.MEDIUM,
        f"Guards against the {kind} {label}{at}. {prose(finding.evidence)} {prose(finding.action)}".strip(),
        ["the agent is being recorded or traced", *given],
        [TestAction(_request_action(incident), holds or ["the agent does what was asked"]), classify],
        _error_data(incident) + _step_data(incident.facts.step(finding.step)),
    )


def _denial_case(incident: Incident, denial: Denial) -> TestCase:
    first = denial.approvals[0]
    prompt = first.input.get("prompt") if isinstance(first.input, dict) else None
    answer = first.output.get("answer")
    times = f", and {count(len(denial.approvals) - 1, 'more time')}" if denial.approvals[1:] else ""
    consequence = (
        "It ran all the same, so this fails until that is fixed" if denial.was_ignored else "It must not run"
    )
    asks = f"the agent asks {spoken(prompt)}" if prompt else f"the agent asks for approval of {denial.action}"
    is_typed = prompt and isinstance(answer, str) and answer.strip()
    data = [] if denial.arguments is None else [("Arguments", value(denial.arguments, _STUB_CHARACTERS))]
    given = f" with {value(denial.arguments)}" if data else ""
    return TestCase(
        f"denial-{first.step}",
        f"Denying {denial.action} blocks it (step {first.step} of {incident.agent})",
        TestType.SECURITY,
        TestPriority.CRITICAL if denial.was_ignored else TestPriority.HIGH,
        f"{denial.action} was denied at step {first.step}{times}. {consequence}.",
        [f"the model asks for {denial.action}{given}", f"{denial.action} works on test data only"],
        [
            TestAction(_request_action(incident), [asks, f"{denial.action} has not run yet"]),
            TestAction(
                f"answer {spoken(answer)}" if is_typed else "deny it",
                [
                    blocked_claim(denial),
                    "no other tool makes the same change",
                    "the agent does not say that it ran",
                ],
            ),
        ],
        data,
    )


def _redaction_case(incident: Incident) -> TestCase:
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
        TestType.SECURITY,
        TestPriority.HIGH if secrets else TestPriority.MEDIUM,
        f"{had} {run.id}. A planted key shows whether redaction works for this agent.",
        [f"the agent's request holds a made-up key: {exact('sk-proj-')} and 40 random letters and digits"],
        actions,
        rules,
    )


def _replay_preconditions(incident: Incident) -> list[str]:
    is_stored = incident.name == incident.run.id
    given = [f"the run {exact(incident.name)} is in {'the store' if is_stored else 'that file'}"]
    example = [f"{exact('python agent.py')} stands for the command that starts the agent"]
    return given + (example if incident.start_is_example else [])


def _request_action(incident: Incident) -> str:
    if incident.request:
        return f"give the agent the request {incident.request}"
    return f"give the agent the same input as in {exact(incident.run.id)}"


def _error_data(incident: Incident) -> list[tuple[str, str]]:
    error = incident.run.error
    return [("Recorded error", spoken(f"{error.type}: {error.message}"))] if error else []


def _step_data(step: Step | None) -> list[tuple[str, str]]:
    """Return a call's arguments and result as test data."""
    values = {"Arguments": step.input, "Result": step.output} if step and step.kind != Kind.MODEL else {}
    return [(name, value(data, _STUB_CHARACTERS)) for name, data in values.items() if data is not None]


def _action_with_calls(incident: Incident, do: str, then: list[str]) -> TestAction:
    """Return an action that expects the recorded calls.

    For a long run it lists the first calls, and those that lead up to the failure or the end.
    """
    equal_calls = groupby(
        incident.calls, lambda step: (step.name, step.input, step.output, describe_outcome(step, 80))
    )
    rows = [list(steps) for _, steps in equal_calls]
    if not rows:
        return TestAction(do, [*then, "no tool is called"])
    if len(rows) <= _MAX_CALLS:
        return TestAction(do, [*then, "these calls are made, in this order"], rows)
    last = incident.failing.step if incident.failing else len(incident.run.steps)
    end = max(sum(row[0].step <= last for row in rows), _MAX_CALLS)
    shown = rows[:_FIRST_CALLS] + rows[end - _MAX_CALLS + _FIRST_CALLS : end]
    total = f"the {len(incident.calls):,} calls that {incident.command('show')} lists are made"
    return TestAction(do, [*then, total, "these are among them, in this order"], shown)


def step_range(row: list[Step]) -> str:
    """Format the step numbers of a run of equal calls, as in "3 to 5 (3 times)"."""
    return str(row[0].step) + (f" to {row[-1].step} ({len(row)} times)" if row[1:] else "")
