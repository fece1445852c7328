"""Renders an incident note in Markdown, for a pull request or a ticket."""

import re
from collections.abc import Sequence

from ...classify.names import Label
from ...model.diagnosis import Finding
from ...model.kinds import Kind
from ...model.run import Run, Status
from ...model.verdict import Verdict, VerdictKind
from ...view import blame, gist
from ...view.markdown import code_block
from ...view.outline import marked_steps
from ...view.text import count, duration
from ...wire.terminal import visible
from .cases import blocked_claim, findings_to_guard
from .guardrails import guardrail
from .incident import Incident, describe_step
from .sentences import as_sentence, capitalised, exact, markdown, named, prose, spoken, value, written

_STEPS_BEFORE, _LAST_ATTEMPTS, _MAX_DENIALS = 5, 5, 10
_TRACEBACK_SIZE, _TRACEBACK_LINES, _LINE_CHARACTERS = 50_000, 24, 300
_LIBRARY_FRAMES = re.compile(r'(?m)(?:^  File "[^"\n]{0,500}(?:-packages|/lib/python).*\n(?:    .*\n)*)+')


def render(run: Run, name: str, attempts: Sequence[Verdict]) -> str:
    incident = Incident(run, name)
    sections = {
        "Symptom": _symptom(incident),
        "Failing step": _failing_step(incident),
        "First divergence": [*_first_fault(incident), *_latest_divergence(attempts)],
        "Deciding step": _deciding_step(run),
        "Root cause": _cause(incident),
        "Environment": [_bullets(_environment(incident))],
        "Acceptance criteria": [_bullets([f"[ ] {as_sentence(each)}" for each in _criteria(incident)])],
        "Fix attempts": _attempts(attempts),
        "Replay": _replay(incident),
    }
    blocks = [f"# {capitalised(incident.headline)} ({run.id})"]
    for title, body in sections.items():
        blocks += [f"## {title}", *body] if body else []
    return markdown("\n\n".join(blocks)) + "\n"


def _symptom(incident: Incident) -> list[str]:
    run = incident.run
    asked = f"{capitalised(incident.agent)} was asked {incident.request}. " if incident.request else ""
    steps = count(len(run.steps), "step")
    if run.error:
        ended = f"The run ended after {steps} with {spoken(f'{run.error.type}: {run.error.message}', 500)}."
    elif run.status == Status.FAILED:
        ended = f"The run failed after {steps}, and left no error."
    elif run.status == Status.RUNNING:
        ended = f"The run has taken {steps} so far."
    elif incident.findings:
        ended = f"The run ended after {steps} with no exception, but something went wrong on the way."
    else:
        ended = f"The run ended after {steps}, and no failure was found. The rules can miss a wrong answer."
    last_answer = f" Its last answer was {spoken(answer)}." if (answer := incident.facts.answer) else ""
    # `crash` and `tool_error` would only repeat the run's error.
    informative = [
        each for each in run.labels if not (run.error and each.label in (Label.CRASH, Label.TOOL_ERROR))
    ]
    return [
        asked + ended + last_answer,
        *([_bullets([_finding(each) for each in informative])] if informative else []),
    ]


def _finding(finding: Finding) -> str:
    at = f" at step {finding.step}" if finding.step else ""
    return f"{named(finding.label)}{at}: {prose(finding.evidence)}"


def _failing_step(incident: Incident) -> list[str]:
    run, step = incident.run, incident.failing
    if step is None:
        blocks = ["No step is known to have failed." if incident.went_wrong else "None."]
    else:
        site = f" It was called at {named(step.call_site, 200)}." if step.call_site else ""
        blocks = [f"**Step {step.step}** of {len(run.steps):,}: {describe_step(step, 600)}.{site}"]
        if incident.facts.crash and not step.error:
            blocks[0] += " The exception was raised outside that step."
    if traceback := next((each.traceback for each in (run.error, step and step.error) if each), None):
        own = _LIBRARY_FRAMES.sub("  ...\n", str(traceback)[-_TRACEBACK_SIZE:])
        lines = own.rstrip().splitlines()[-_TRACEBACK_LINES:]
        blocks.append(_fenced("\n".join(line[:_LINE_CHARACTERS] for line in lines), "text"))
    if step and (before := run.steps[: step.step - 1][-_STEPS_BEFORE:]):
        blocks += [
            "Just before it:",
            _bullets([f"Step {each.step}: {describe_step(each, 160)}." for each in before]),
        ]
    return blocks


def _first_fault(incident: Incident) -> list[str]:
    """Describe the earliest step that a finding or the error points at."""
    failing, first = incident.failing, incident.facts.step(min(marked_steps(incident.run), default=None))
    if not first:
        return ["No step is known to have gone wrong."]
    if not failing:
        return [f"**Step {first.step}**: {describe_step(first, 600)}."]
    if first is failing:
        return [f"Step {first.step}, the failing step itself. No fault was found before it."]
    ahead = count(failing.step - first.step, "step")
    return [f"**Step {first.step}**, {ahead} before the failure showed: {describe_step(first, 600)}."]


def _latest_divergence(attempts: Sequence[Verdict]) -> list[str]:
    """Describe where the latest fix attempt diverged. Earlier ones say nothing about the current code."""
    if not (attempts and (found := attempts[-1].divergence)):
        return []
    at = f" at step {found.step}" if isinstance(found.step, int) else ""
    blocks = [f"The latest fix attempt left the recording{at}. {prose(str(found.summary))}"]
    if found.recorded is not None or found.actual is not None:
        field = [f"Field: {named(found.path, 200)}"] if found.path else []
        blocks.append(_bullets([*field, f"Recorded: {value(found.recorded)}", f"Now: {value(found.actual)}"]))
    return blocks


def _deciding_step(run: Run) -> list[str]:
    """Describe what `blame` found, if it has been run."""
    if not run.blame:
        return []
    text = blame.describe(run.blame, run)
    details = [f"{prose(who)}: {exact(action)}" for who, action in text.actions]
    details += map(prose, [*(row.sentence for row in text.rates), *text.notes])
    return [prose(f"{text.headline}. {text.summary}"), _bullets(details)]


def _cause(incident: Incident) -> list[str]:
    run = incident.run
    if not incident.went_wrong:
        return ["None, since no failure was found."]
    if cause := run.root_cause:
        blocks = [_finding(cause), f"A rule found this, with confidence {cause.confidence:g}. Check it."]
    else:
        judge = incident.command("classify", "--judge", "MODEL")
        blocks = [f"The rules found none. {judge} asks a model for one."]
    action = next((each.action for each in incident.findings if each.action), None)
    return blocks + ([f"Next: {prose(action)}"] if action else [])


def _environment(incident: Incident) -> list[str]:
    run = incident.run
    models = dict.fromkeys(
        str(step.response_model or step.name) for step in run.steps if step.kind == Kind.MODEL
    )
    took = "" if run.duration_ms is None else f", for {duration(run.duration_ms)}"
    used = [count(run.model_calls, "model call"), count(run.tool_calls, "tool call")]
    used += [f"tokens {tokens}"] if (tokens := gist.tokens(run)) else []
    facts = {
        "Command": " ".join(incident.start or run.command or ()),
        "Exit code": run.exit_code,
        "Commit": run.git_commit,
        "Release": run.release,
        "Environment": run.environment,
        "Prompt version": run.prompt_version,
        "Models": ", ".join(models),
    }
    return [
        f"Trace: {named(run.trace_id)}, from {named(run.source)}, with fidelity {run.fidelity}",
        f"Started: {run.started_at:%Y-%m-%d %H:%M:%S %Z}{took}",
        *(f"{title}: {named(fact, 300)}" for title, fact in facts.items() if fact not in (None, "")),
        f"Used: {', '.join(used)}",
        *(f"Missing: {prose(gap)}" for gap in (run.gaps[:3] if incident.can_replay else ())),
    ]


def _criteria(incident: Incident) -> list[str]:
    criteria = []
    if incident.can_replay:
        *preparing, verifying = incident.fix_commands()
        after = f"after {' and '.join(preparing)}, " if preparing else ""
        criteria.append(f"{after}{verifying} gives {exact(VerdictKind.PASSED)}")
    for finding in findings_to_guard(incident):
        title, given, holds = guardrail(incident, finding)
        when = f"When {', and '.join(given)}:" if given else ""
        details = "".join(f"\n  - {as_sentence(each)}" for each in holds)
        criteria.append(f"{incident.agent} {title}. {when}".strip() + details)
    criteria += [f"after a denial, {blocked_claim(each)}" for each in incident.denials[:_MAX_DENIALS]]
    if more := incident.denials[_MAX_DENIALS:]:
        criteria.append(f"the same holds for {count(len(more), 'more denied action')}")
    criteria += [f"this holds: {spoken(each)}" for each in incident.run.expectations]
    ending = f"does not end with {incident.error}" if incident.error else "does what was asked"
    return criteria or [f"given the same request, {incident.agent} {ending}"]


def _attempts(attempts: Sequence[Verdict]) -> list[str]:
    lines = [
        f"Attempt {number}, {named(each.verdict)}. {prose(str(each.summary))}".strip()
        for number, each in enumerate(attempts, 1)
    ]
    return [_bullets(lines[-_LAST_ATTEMPTS:])] if lines else []


def _replay(incident: Incident) -> list[str]:
    if not incident.can_replay:
        return [f"{incident.no_replay} To read it:", _fenced(written(incident.command("show")), "sh")]
    example = (
        f" Put the agent's own command for {exact('python agent.py')}." if incident.start_is_example else ""
    )
    if not (example or incident.start):
        example = f" If the run was recorded elsewhere, add {exact('--')} and the agent's command."
    blocks = [f"Offline, with no API key.{example}", _fenced(written(incident.command("replay")), "sh")]
    if incident.went_wrong:
        blocks += ["To check a fix:", _fenced(written("\n".join(incident.fix_commands())), "sh")]
        blocks.append(f"The verdict should be {exact(VerdictKind.PASSED)}. {incident.if_cleared}")
    if incident.name == incident.run.id:
        export = incident.command("export", "-o", f"{incident.run.id}.bundle")
        blocks.append(f"For someone without this store, {export} writes a file to use in place of the id.")
    return blocks


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {capitalised(item)}" for item in items)


def _fenced(text: str, language: str) -> str:
    return code_block(visible(text), language)
