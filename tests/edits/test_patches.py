"""Patches as git, diff and models write them."""

import codecs
import json
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent_replay.edits.patches import apply_patch, format_diff, read_patch
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.fix.candidate import UnusableCandidate
from otel_agent_replay.fix.model_fixer import parse_reply
from otel_agent_replay.model.verdict import Divergence, Verdict
from otel_agent_replay.verify import reports

OLD = "one\ntwo\n\nthree\nfour\nfive\n"
NEW = OLD.replace("three", "3")
HEAD = "--- a/x.py\n+++ b/x.py\n"
HUNK = "@@ -2,4 +2,4 @@\n two\n \n-three\n+3\n four\n"


def shell(folder, script, given=b""):
    who = {f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    env = who | {"PATH": "/usr/bin:/bin:/usr/local/bin", "HOME": str(folder)}
    return subprocess.run(
        script, shell=True, cwd=folder, env=env, input=given, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize(
    "diff",
    [
        HEAD + HUNK,
        "--- x.py.orig\t2025-01-01 10:00:00.0 +0100\n+++ x.py\t2025-01-01 10:00:01.0 +0100\n" + HUNK,
        "--- x.py 2025-01-01 10:00:00\n+++ /tmp/edited.py 2025-01-01 10:00:01\n" + HUNK,
        "--- old/x.py\n+++ new/x.py\n" + HUNK,
        HEAD + HUNK.replace("-2,4 +2,4", "-90,1 +90,17"),
        HEAD + HUNK.replace("-2,4 +2,4", "-2,2 +2,2"),
        HEAD + HUNK.replace("-2,4 +2,4 @@", "...").replace("\n \n", "\n\n").rstrip(),
        (HEAD + HUNK).replace("\n", "\r\n"),
        f"Try this:\n```diff\n{HEAD}{HUNK}```\n- it is small\n",
        "\ufeff" + HEAD + HUNK,
    ],
)
def test_spellings_of_one_change(tmp_path, diff):
    for mark, encoding, ending in (
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    ):
        before, after = (mark + text.replace("\n", ending).encode(encoding) for text in (OLD, NEW))
        (tmp_path / "x.py").write_bytes(before)
        assert apply_patch(diff, str(tmp_path)) == {str(tmp_path / "x.py"): after}
        assert (tmp_path / "x.py").read_bytes() == before


@pytest.mark.parametrize(
    "command",
    ["diff HEAD~2", "diff --no-prefix HEAD~2", "diff --relative HEAD~2", "format-patch --stdout -2"],
)
def test_what_git_writes_in_a_subfolder(tmp_path, command):
    shell(
        tmp_path,
        """git init -q; mkdir app; cd app; seq 30 > moved; seq 40 60 > gone; printf 'a\\r\\n\\351' > 'é "q".txt'
        printf -- '-- a\\nb\\n' > 'two words'; git add .; git commit -qm a
        git mv moved 'new name'; echo 31 >> 'new name'; rm gone; printf 'a\\r\\nb\\r\\n' > 'é "q".txt'; git add -A; git commit -qm b
        mkdir pkg; : > pkg/empty.py; echo 32 >> 'new name'; printf '++ c\\nb' > 'two words'; git add -A; git commit -qm '- c'""",
    )
    app = tmp_path / "app"
    wanted = {str(path): path.read_bytes() for path in app.rglob("*") if path.is_file()}
    (tmp_path / "p").write_bytes(shell(app, f"git {command}"))
    shell(app, "git reset -q --hard HEAD~2")
    assert apply_patch(read_patch(str(tmp_path / "p")), str(app)) == wanted | {
        str(app / "gone"): None,
        str(app / "moved"): None,
    }


texts = st.none() | st.lists(
    st.sampled_from(["a\n", "b\r\n", "\n", "-- x\n", "++ y\n", "@@\n", "- \n", "```\n", "\f", "é", " "]),
    max_size=14,
).map("".join)


@settings(max_examples=80)
@given(old=texts, new=texts, name=st.sampled_from(["x.py", "a b", 'é"']))
def test_git_and_we_apply_what_we_write(tmp_path_factory, old, new, name):
    path = tmp_path_factory.mktemp("tree") / name
    if old is not None:
        path.write_bytes(old.encode())
    if diff := format_diff(name, old, new):
        wanted = None if new is None else new.encode()
        assert apply_patch(diff, str(path.parent)) == {str(path): wanted}
        shell(path.parent, "git apply", diff.encode())
        assert (path.read_bytes() if path.exists() else None) == wanted


@pytest.mark.parametrize(
    ("diff", "said"),
    [
        ("", "empty"),
        (HEAD + HUNK + "@@ -9 +9 @@\n-nine\n+9\n", r"hunk 2 of x\.py.*'nine'"),
        (HEAD + HUNK + HUNK, "overlaps"),
        (HEAD.replace("x.py", "y.py") + HUNK, "has no y.py"),
        ("--- /dev/null\n+++ b/x.py\n@@ -0,0 +1 @@\n+x\n", "exists already"),
        ("diff --git a/i.png b/i.png\nBinary files a/i.png and b/i.png differ\n", r"binary file \(i?.*png"),
        ("diff --git a/l b/l\nnew file mode 120000\n", "symbolic link"),
        *(
            (f"--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+x\n", "leaves the project")
            for name in ("b/../z", "../z", "/tmp/z", "b/out/z", "b/.git/config", "b/\0")
        ),
        (HEAD.replace("x.py", "../x.py") + HUNK, "leaves the project"),
    ],
)
def test_bad_patches(tmp_path, diff, said):
    (project := tmp_path / "project").mkdir()
    (project / "x.py").write_text(OLD)
    (project / "out").symlink_to(tmp_path)
    with pytest.raises(AgentReplayError, match=said):
        apply_patch(diff, str(project))


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>```diff\n{HEAD}@@\n-one\n+1\n```</think>So:\n  ```diff\n"
        + "".join(f"  {line}\n" for line in (HEAD + HUNK).splitlines())
        + "  ```",
        HEAD + HUNK,
        "```diff\n-three\n+3\n```",
        json.dumps({"patch": HEAD + HUNK}),
        "x.py\n```python\n<<<<<<< SEARCH\nthree\nfour\n=======\n3\nfour\n>>>>>>> REPLACE\n```",
        "<<<<<<< SEARCH\nthree\n=======\n3\n>>>>>>> REPLACE",
        "*** Begin Patch\n*** Update File: x.py\n@@ def f():\n-three\n+3\n*** End Patch",
        f"Here is `x.py`:\n```python\n{NEW}```",
    ],
)
def test_forms_of_a_reply(tmp_path, reply):
    files = {str(tmp_path / "x.py"): OLD, str(tmp_path / "y.py"): "other\n"}
    assert parse_reply(reply, str(tmp_path), files) == {str(tmp_path / "x.py"): NEW.encode()}


def test_an_excerpt_does_not_replace_its_file(tmp_path):
    with pytest.raises(UnusableCandidate):
        parse_reply("In x.py:\n```python\n3\n```", str(tmp_path), {str(tmp_path / "x.py"): OLD})


def test_reports_keep_text_as_text():
    nasty = "a|b <img src=x> @all ```\x00\x1b[2J\ud800 ]]>\nnext"
    verdicts = [
        Verdict("a" * 32, word, [nasty], Divergence("changed", nasty, 1, "x"), summary=nasty)
        for word in ("passed", "cleared", "diverged")
    ]
    results = [
        SimpleNamespace(name=nasty, agent=nasty, verdict=each, output=nasty, problem=nasty)
        for each in [*verdicts, None]
    ]
    for accepts, failures in (False, 2), (True, 1):
        root = ElementTree.fromstring(reports.junit(results, accepts).encode())
        assert [len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")] == [
            4,
            failures,
            1,
        ]
    page = reports.markdown(results, False).encode().decode()
    rows = [line for line in page.splitlines() if line.startswith("|")]
    assert "shut" in page and {row.replace("\\|", "").count("|") for row in rows} == {6} and len(rows) == 6
    assert "\\<img" in rows[2] and "`@all`" in rows[2] and "\x1b" not in page
