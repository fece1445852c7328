"""Test cases as CSV: for a spreadsheet, and in the layout that each importer takes."""

import html
import re
from collections.abc import Callable, Iterable
from functools import partial

from ...model.run import Run
from ...view.spreadsheet import csv_lines
from ...view.text import one_line
from .cases import TestAction, TestCase, cases, steps_of
from .incident import Incident, arguments, outcome
from .sentences import capital, markdown, named, stopped, written

_Markup = Callable[[str], str]

_CELL = 32_000  # Excel and Jira hold 32,767 UTF-16 units
_TITLE = 250  # TestRail's limit, and the lowest
_LABEL = "agent-replay"
_JIRA_PRIORITIES = {"Critical": "Highest"}
_ZEPHYR_PRIORITIES = {"Critical": "High", "Medium": "Normal"}
# Inside a word, the signs for emphasis mean nothing.
_WIKI = re.compile(r"[{}\[\]|!#]|(?<![^\W_])[-*_+^~?]|[-*_+^~?](?![^\W_])|:(?=[^\s\d])|\((?=\S{1,7}\))")
# Where the comma is the decimal sign, Excel starts a cell after each semicolon and line break.
_INNER_FORMULA = re.compile(r'(?<=[;\n])(?="*[=+\-@＝＋－＠])')


def plain(run: Run, name: str) -> str:
    rows = [
        ["ID", "Title", "Preconditions", "Steps", "Expected Result", "Priority", "Type", "Test Data", "Notes"]
    ]
    for case, notes in _noted(run, name):
        steps = [f"{at}. {capital(action.do)}" for at, action in enumerate(case.actions, 1)]
        results = [
            line if place else f"{at}. {line}"
            for at, action in enumerate(case.actions, 1)
            for place, line in enumerate(_expected(action))
        ]
        cells = map(_cell, [_given(case), steps, results])
        rows.append(
            [case.key, _title(case), *cells, case.priority, case.type, _cell(_data(case)), _cell(notes)]
        )
    return _file(rows)


def jira(run: Run, name: str) -> str:
    """Jira has no field for steps, and takes several labels as several columns of one name."""
    rows = [
        ["Test Case ID", "Summary", "Issue Type", "Priority", "Labels", "Labels", "Labels", "Description"]
    ]
    for case, notes in _noted(run, name):
        lines = [*notes, "", "h3. Preconditions", *(f"* {each}" for each in _given(case)), "", "h3. Steps"]
        for action in case.actions:
            lines += [f"# {capital(action.do)}", *(f"#* Expected: {each}" for each in _claims(action))]
            lines += [f"#** {each}" for each in _calls(action)]
        lines += ["", "h3. Test data", *(f"* {each}" for each in _data(case))]
        priority = _JIRA_PRIORITIES.get(case.priority, case.priority)
        rows.append([case.key, _title(case), "Task", priority, *_labels(run, case), _cell(lines, _wiki)])
    return _file(rows)


def xray(run: Run, name: str) -> str:
    """A precondition is an issue of its own there, so ours go in the description. Each row has the type."""
    head = ["TCID", "Test Type", "Test Summary", "Test Priority", "Labels", "Labels", "Labels", "Description"]
    rows = [[*head, "Action", "Data", "Result"]]
    for case, notes in _noted(run, name):
        about = _cell([*notes, "", "h3. Preconditions", *(f"* {each}" for each in _given(case))], _wiki)
        priority = _JIRA_PRIORITIES.get(case.priority, case.priority)
        fields = [_title(case), priority, *_labels(run, case), about]
        rows += [[case.key, "Manual", *row] for row in _step_rows(fields, case, _wiki)]
    return _file(rows)


def zephyr(run: Run, name: str) -> str:
    script = [f"Test Script (Step-by-Step) - {each}" for each in ("Step", "Test Data", "Expected Result")]
    rows = [["Name", "Status", "Precondition", "Objective", "Folder", "Priority", "Labels", *script]]
    for case, notes in _noted(run, name):
        texts = _cell(_given(case), _html), _cell(notes, _html)
        priority = _ZEPHYR_PRIORITIES.get(case.priority, case.priority)
        fields = [_title(case), "Draft", *texts, f"/{_LABEL}", priority, ", ".join(_labels(run, case))]
        rows += _step_rows(fields, case, _html)
    return _file(rows)


def testrail(run: Run, name: str) -> str:
    steps = [f"Steps ({each})" for each in ("Step", "Additional Info", "Expected Result")]
    rows = [["Title", "Section", "Template", "Type", "Priority", "References", "Preconditions", *steps]]
    for case, notes in _noted(run, name):
        before = _cell([*_given(case), "", *notes], markdown)
        fields = [_title(case), _LABEL, "Test Case (Steps)", case.type, case.priority, case.key, before]
        rows += _step_rows(fields, case, markdown)
    return _file(rows)


def _noted(run: Run, name: str) -> Iterable[tuple[TestCase, list[str]]]:
    """What does not apply is a note on the first case, since a row of its own would be imported as a test."""
    incident = Incident(run, name)
    for at, case in enumerate(cases(incident)):
        yield case, [case.purpose, *([] if at else incident.left_out())]


def _step_rows(fields: list[str], case: TestCase, markup: _Markup) -> list[list[str]]:
    """A row for each step. Only the first has the case's own fields."""
    return [
        [
            *([""] * len(fields) if at else fields),
            _cell([capital(action.do)], markup),
            "" if at else _cell(_data(case), markup),
            _cell(_expected(action), markup),
        ]
        for at, action in enumerate(case.actions)
    ]


def _title(case: TestCase) -> str:
    return one_line(written(case.title), _TITLE)


def _labels(run: Run, case: TestCase) -> list[str]:
    return [_LABEL, case.type.lower(), run.id]


def _given(case: TestCase) -> list[str]:
    return list(map(stopped, case.given))


def _data(case: TestCase) -> list[str]:
    return [f"{name}: {text}" for name, text in case.data]


def _expected(action: TestAction) -> list[str]:
    return _claims(action) + _calls(action)


def _claims(action: TestAction) -> list[str]:
    lines = list(map(stopped, action.then))
    if action.calls:
        lines[-1] = lines[-1].removesuffix(".") + ":"
    return lines


def _calls(action: TestAction) -> list[str]:
    return [
        f"Step {steps_of(row)}: {named(row[0].name)} with {arguments(row[0])} {outcome(row[0])}."
        for row in action.calls
    ]


def _cell(lines: list[str], markup: _Markup = written) -> str:
    """It is cut between lines, since half a line may leave markup open."""
    kept, room = [], _CELL
    for line in lines:
        kept.append(markup(line))
        if (room := room - len(kept[-1].encode("utf-16")) // 2 - kept[-1].count(";") - 1) < 0:
            kept[-1] = "The rest does not fit in a cell."
            break
    return "\n".join(kept)


def _wiki_text(text: str) -> str:
    """A backslash cannot escape itself, nor the full stop that makes `h1.` a heading."""
    escaped = _WIKI.sub(r"\\\g<0>", text.replace("&", "&amp;").replace("\\", "\0"))
    return re.sub(r"^(\s*(?:h\d|bq))\.", r"\1&#46;", escaped.replace("\0", "&#92;"))


_wiki: _Markup = partial(written, inert=_wiki_text)
_html: _Markup = partial(written, inert=partial(html.escape, quote=False))


def _file(rows: list[list[str]]) -> str:
    return "".join(
        csv_lines(([_INNER_FORMULA.sub("'", each) for each in row] for row in rows), for_excel=True)
    )
