import subprocess
import sys

import pytest

from otel_agent_replay.cli.render import progress
from otel_agent_replay.cli.render.output import Column, print_table


def test_wide_characters_are_aligned_and_cut_by_their_cells(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "9")
    print_table([Column("A", shrinks_to=6), Column("B")], [["日本語です", "1"], ["[b]é", "2"], ["\x1b", "3"]])
    assert capsys.readouterr().out.splitlines() == ["A       B", "日本…   1", "[b]é    2", "\\x1b    3"]


@pytest.mark.parametrize(("text", "is_imported"), [("→ cut short " * 30, False), ("日本語", True)])
def test_rich_is_imported_only_for_text_that_needs_it(text, is_imported):
    code = f"""
import sys
from otel_agent_replay.cli.render import output, progress
output.print_table([output.Column("A", shrinks_to=5)], [[{text!r}]])
sys.stderr.isatty = lambda: True
progress.draw(1, 2), progress.say("As verify does")
assert ("rich" in sys.modules) == {is_imported}
"""
    subprocess.run([sys.executable, "-X", "utf8", "-c", code], check=True, capture_output=True)


def test_a_line_replaces_the_bar_and_is_not_read_as_markup(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    progress.report_parts(1, 3)
    progress.say("[bold]worker :smile:")
    progress.report_parts(2, 3)
    progress.report_parts(3, 3)
    shown = capsys.readouterr().err
    assert "1/3" in shown and "2/3" in shown and "\x1b[K[bold]worker :smile:\n" in shown
    assert shown.endswith("[3/3] parts done\n")
    assert shown.count("\x1b[?25l") == shown.count("\x1b[?25h")  # the cursor is visible again
