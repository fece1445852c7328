"""Renders test cases as Gherkin scenarios.

Text from a trace never starts a line or spans two, so it cannot be read as a keyword.
"""

import textwrap

from ...model.run import Run, Step
from .cases import TestCase, cases, step_range
from .incident import Incident, describe_outcome
from .sentences import capitalised, named, value, written

_WIDTH, _WIDEST_PADDING = 100, 80


def render(run: Run, name: str) -> str:
    incident = Incident(run, name)
    lines = [
        f"@agent-replay @{run.id}",
        f"Feature: {written(capitalised(incident.headline))}",
        f"  These scenarios come from the run {run.id} of {run.started_at:%Y-%m-%d}.",
        *(f"  {written(line)}" for line in incident.left_out()),
    ]
    for case in cases(incident):
        lines += ["", *_scenario(case)]
    return "\n".join(lines) + "\n"


def _scenario(case: TestCase) -> list[str]:
    lines = [
        *(f"  # {line}" for line in textwrap.wrap(written(case.purpose), _WIDTH, break_long_words=False)),
        f"  @{case.key} @{case.type.lower()} @priority-{case.priority.lower()}",
        f"  Scenario: {written(case.title)}",
        *_steps("Given", case.given),
    ]
    for action in case.actions:
        lines += [*_steps("When", [f"I {action.do}"]), *_steps("Then", action.then)]
        if action.calls:
            lines += _table([["step", "call", "arguments", "result"], *map(_row, action.calls)])
    return lines


def _steps(keyword: str, sentences: list[str]) -> list[str]:
    return [
        f"    {'And' if index else keyword} {written(sentence, _parameter, quotes=False)}"
        for index, sentence in enumerate(sentences)
    ]


def _parameter(text: str) -> str:
    """Quote text so that the `{string}` of a Cucumber expression reads it back."""
    quote = "'" if '"' in text and "'" not in text else '"'
    return quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote


def _row(calls: list[Step]) -> list[str]:
    step = calls[0]
    return [
        step_range(calls),
        named(step.name),
        "" if step.input is None else value(step.input),
        describe_outcome(step),
    ]


def _table(rows: list[list[str]]) -> list[str]:
    cells = [[written(cell).replace("\\", "\\\\").replace("|", "\\|") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]
    return [f"      | {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
