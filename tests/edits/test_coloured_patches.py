"""A patch with a terminal's colours is refused, and a file's own escape codes are kept."""

import os
import subprocess

import pytest

from otel_agent_replay.edits.patches import apply_patch, format_diff
from otel_agent_replay.errors import AgentReplayError

OLD, NEW = "one\ntwo\nthree\n", "one\n2\nthree\nfour\n"


def git_diff(folder, *flags):
    (folder / "x.py").write_text(OLD)
    (folder / "new").write_text(NEW)
    command = ["git", "diff", "--no-index", *flags, "x.py", "new"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    diff = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    return diff.replace("b/new", "b/x.py")


def test_no_coloured_line_is_dropped(tmp_path):
    plain, coloured = (git_diff(tmp_path, flag).splitlines(True) for flag in ("--no-color", "--color"))
    mixed = [[*plain[:at], coloured[at], *plain[at + 1 :]] for at in range(len(plain))]
    assert apply_patch("".join(plain), str(tmp_path)) == {str(tmp_path / "x.py"): NEW.encode()}
    for lines in [coloured, git_diff(tmp_path, "--color-words"), *mixed]:
        with pytest.raises(AgentReplayError, match=r"colours.*--no-color"):
            apply_patch("".join(lines), str(tmp_path))


def test_a_file_keeps_its_own_escape_codes(tmp_path):
    old, new = "\x1b[1mbold\x1b[m\n\x1b[31mred\n", "\x1b[1mbold\x1b[m\n\x1b[32mgreen\n"
    (tmp_path / "x.txt").write_text(old)
    patched = apply_patch(format_diff("x.txt", old, new), str(tmp_path))
    assert patched == {str(tmp_path / "x.txt"): new.encode()}
