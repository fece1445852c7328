"""Renders test cases as CSV: for a spreadsheet, and in the layout of each test management tool."""

import html
import re
from collections.abc import Callable, Iterable
from functools import partial

from ...model.run import Run
from ...view.spreadsheet import csv_lines
from ...view.text import one_line
from .cases import TestAction, TestCase, TestPriority, cases, step_range
from .incident import Incident, describe_arguments, describe_outcome
from .sentences import as_sentence, capitalised, markdown, named, written

_Markup = Callable[[str], str]

_MAX_CELL = 32_000  # a cell in Excel or Jira holds at most 32,767 UTF-16 code units
_MAX_TITLE = 250  # TestRail's limit, which is the lowest of these tools
_LABEL = "agent-replay"
_JIRA_PRIORITIES = {TestPriority.CRITICAL: "Highest"}
_ZEPHYR_PRIORITIES = {TestPriority.CRITICAL: "High", TestPriority.MEDIUM: "Normal"}
# Jira's wiki markup. Emphasis characters inside a word have no effect, so they are not escaped.
_WIKI = re.compile(r"[{}\[\]|!#]|(?<![^\W_])[-*_+^~?]|[-*_+^~?](?![^\W_])|:(?=[^\s\d])|\((?=\S{1,7}\))")
# In locales with a decimal comma, Excel also starts a cell after each semicolon and line break.
_INNER_FORMULA = re.compile(r'(?<=[;\n])(?="*[=+\-@＝＋－＠])')


def plain(run: Run, name: str) -> str:
    """Return a sheet with one row for each case."""
    rows = [
        ["ID", "Title", "Preconditions", "Steps", "Expected Result", "Priority", "Type", "Test Data", "Notes"]
    ]
    for case, notes in _cases_with_notes(run, name):
        steps = [f"{index}. {capitalised(action.do)}" for index, action in enumerate(case.actions, 1)]
        results = [
            line if place else f"{index}. {line}"
            for index, action in enumerate(case.actions, 1)
            for place, line in enumerate(_expected(action))
        ]
        cells = map(_cell, [_given(case), steps, results])
        rows.append(
            [case.key, _title(case), *cells, case.priority, case.type, _cell(_data(case)), _cell(notes)]
        )
    return _file(rows)


def jira(run: Run, name: str) -> str:
    """Return Jira's layout. It has no field for steps, and takes several labels as repeated columns."""
    rows = [
        ["Test Case ID", "Summary", "Issue Type", "Priority", "Labels", "Labels", "Labels", "Description"]
    ]
    for case, notes in _cases_with_notes(run, name):
        lines = [*notes, "", "h3. Preconditions", *(f"* {each}" for each in _given(case)), "", "h3. Steps"]
        for action in case.actions:
            lines += [f"# {capitalised(action.do)}", *(f"#* Expected: {each}" for each in _claims(action))]
            lines += [f"#** {each}" for each in _calls(action)]
        lines += ["", "h3. Test data", *(f"* {each}" for each in _data(case))]
        priority = _JIRA_PRIORITIES.get(case.priority, case.priority)
        rows.append([case.key, _title(case), "Task", priority, *_labels(run, case), _cell(lines, _wiki)])
    return _file(rows)


def xray(run: Run, name: str) -> str:
    """Return Xray's layout, which repeats the test type in every row.

    In Xray a precondition is an issue of its own, so ours go in the description.
    """
    head = ["TCID", "Test Type", "Test Summary", "Test Priority", "Labels", "Labels", "Labels", "Description"]
    rows = [[*head, "Action", "Data", "Result"]]
    for case, notes in _cases_with_notes(run, name):
        about = _cell([*notes, "", "h3. Preconditions", *(f"* {each}" for each in _given(case))], _wiki)
        priority = _JIRA_PRIORITIES.get(case.priority, case.priority)
        fields = [_title(case), priority, *_labels(run, case), about]
        rows += [[case.key, "Manual", *row] for row in _step_rows(fields, case, _wiki)]
    return _file(rows)


def zephyr(run: Run, name: str) -> str:
    script = [f"Test Script (Step-by-Step) - {each}" for each in ("Step", "Test Data", "Expected Result")]
    rows = [["Name", "Status", "Precondition", "Objective", "Folder", "Priority", "Labels", *script]]
    for case, notes in _cases_with_notes(run, name):
        texts = _cell(_given(case), _html), _cell(notes, _html)
        priority = _ZEPHYR_PRIORITIES.get(case.priority, case.priority)
        fields = [_title(case), "Draft", *texts, f"/{_LABEL}", priority, ", ".join(_labels(run, case))]
        rows += _step_rows(fields, case, _html)
    return _file(rows)


def testrail(run: Run, name: str) -> str:
    steps = [f"Steps ({each})" for each in ("Step", "Additional Info", "Expected Result")]
    rows = [["Title", "Section", "Template", "Type", "Priority", "References", "Preconditions", *steps]]
    for case, notes in _cases_with_notes(run, name):
        before = _cell([*_given(case), "", *notes], markdown)
        fields = [_title(case), _LABEL, "Test Case (Steps)", case.type, case.priority, case.key, before]
        rows += _step_rows(fields, case, markdown)
    return _file(rows)


def _cases_with_notes(run: Run, name: str) -> Iterable[tuple[TestCase, list[str]]]:
    """Yield each case with its notes.

    Tests that do not apply are noted on the first case, since a row of their own would be imported as a test.
    """
    incident = Incident(run, name)
    for index, case in enumerate(cases(incident)):
        yield case, [case.purpose, *([] if index else incident.left_out())]


def _step_rows(fields: list[str], case: TestCase, markup: _Markup) -> list[list[str]]:
    """Return a row for each step. Only the first row has the case's own fields."""
    return [
        [
            *([""] * len(fields) if index else fields),
            _cell([capitalised(action.do)], markup),
            "" if index else _cell(_data(case), markup),
            _cell(_expected(action), markup),
        ]
        for index, action in enumerate(case.actions)
    ]


def _title(case: TestCase) -> str:
    return one_line(written(case.title), _MAX_TITLE)


def _labels(run: Run, case: TestCase) -> list[str]:
    return [_LABEL, case.type.lower(), run.id]


def _given(case: TestCase) -> list[str]:
    return list(map(as_sentence, case.given))


def _data(case: TestCase) -> list[str]:
    return [f"{name}: {text}" for name, text in case.data]


def _expected(action: TestAction) -> list[str]:
    return _claims(action) + _calls(action)


def _claims(action: TestAction) -> list[str]:
    lines = list(map(as_sentence, action.then))
    if action.calls:
        lines[-1] = lines[-1].removesuffix(".") + ":"
    return lines


def _calls(action: TestAction) -> list[str]:
    return [
        f"Step {step_range(row)}: {named(row[0].name)} "
        f"with {describe_arguments(row[0])} {describe_outcome(row[0])}."
        for row in action.calls
    ]


def _cell(lines: list[str], markup: _Markup = written) -> str:
    """Join lines into one cell. If it is too long it is cut between lines, so no markup is left open."""
    kept, room = [], _MAX_CELL
    for line in lines:
        kept.append(markup(line))
        # Count UTF-16 code units, an apostrophe that may be added after each semicolon, and the line break.
        room -= len(kept[-1].encode("utf-16")) // 2 + kept[-1].count(";") + 1
        if room < 0:
            kept[-1] = "The rest does not fit in a cell."
            break
    return "\n".join(kept)


def _wiki_text(text: str) -> str:
    """Escape Jira's wiki markup.

    A backslash cannot escape itself or the full stop in `h1.`, so those become HTML entities.
    """
    escaped = _WIKI.sub(r"\\\g<0>", text.replace("&", "&amp;").replace("\\", "\0"))
    return re.sub(r"^(\s*(?:h\d|bq))\.", r"\1&#46;", escaped.replace("\0", "&#92;"))


_wiki: _Markup = partial(written, inert=_wiki_text)
_html: _Markup = partial(written, inert=partial(html.escape, quote=False))


def _file(rows: list[list[str]]) -> str:
    return "".join(
        csv_lines(([_INNER_FORMULA.sub("'", each) for each in row] for row in rows), for_excel=True)
    )
