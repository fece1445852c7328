"""The registry of formats. The command, the API and the dashboard all offer what is listed here."""

from typing import NamedTuple


class ExportFormat(NamedTuple):
    """One export format, and the function that renders it.

    `renderer` is `module:function` in this package, so that listing the formats imports none of them. It is
    called as `render(run, name) -> str`, with a redacted and labelled run and the id or path to type for it.
    With `with_attempts`, the verdicts of the run's fix attempts are a third argument.
    """

    renderer: str
    title: str
    ending: str  # of the file's name
    media_type: str
    advice: str  # what to do with the file
    with_attempts: bool = False
    # Names a function as `renderer` does. Given a run that the format has no use for, it returns the reason.
    why_inapplicable: str = ""


_CSV = "text/csv"

FORMATS = {
    "note": ExportFormat(
        "note:render",
        "Incident note",
        ".md",
        "text/markdown",
        "Paste it into a pull request or ticket.",
        with_attempts=True,
    ),
    "csv": ExportFormat("sheets:plain", "Test cases", ".csv", _CSV, "Open it in a spreadsheet."),
    "jira": ExportFormat(
        "sheets:jira", "Jira", ".jira.csv", _CSV, "Give it to Jira's CSV importer, as UTF-8."
    ),
    "xray": ExportFormat(
        "sheets:xray", "Xray", ".xray.csv", _CSV, "Give it to Xray's Test Case Importer, with TCID as the id."
    ),
    "zephyr": ExportFormat(
        "sheets:zephyr", "Zephyr Scale", ".zephyr.csv", _CSV, "Import it as CSV, in UTF-8."
    ),
    "testrail": ExportFormat(
        "sheets:testrail",
        "TestRail",
        ".testrail.csv",
        _CSV,
        "Import it as UTF-8, with the template Test Case (Steps) and several rows to a case.",
    ),
    "gherkin": ExportFormat(
        "gherkin:render", "Gherkin", ".feature", "text/plain", "Add it to your features."
    ),
    "mcp": ExportFormat(
        "mcp:render",
        "MCP checks",
        "_mcp_test.py",
        "text/x-python",
        "Name each server as the top of the file says, and run it with pytest.",
        why_inapplicable="mcp:why_inapplicable",
    ),
    "playwright": ExportFormat(
        "playwright:render",
        "Playwright prompt",
        ".playwright.md",
        "text/markdown",
        "Read it, then give it to a coding assistant in your web project.",
    ),
}
