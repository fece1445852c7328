"""`verify` over many runs and with bad input, and `expect`."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from support.agents import ASK

from otel_agent_replay.attempts.replay import _option_disabling_hooks
from otel_agent_replay.verify.history import verdicts

AGENT = """
    import time
    print(ask("Hello"))
    print(1 / int(sys.argv[1]))
"""


def test_a_folder_of_bundles_with_reports(project):
    project.write("agent.py", ASK, AGENT.replace("sys.argv[1]", "os.environ['N']"))
    (project.dir / "runs/more").mkdir(parents=True)
    for name, n, code in ("fine", "1", 0), ("zero", "0", 1), ("more/word", "<b>", 1):
        project.record("agent.py", env={"N": n}, code=code)
        project.cli("export", "last", "-o", f"runs/{name}.bundle")
    project.edit("agent.py", "int(os.environ['N'])", "(int(os.environ['N']) or 1)")
    flags = "runs", "--junit", "junit.xml", "--summary", "summary.md", "--", "python", "agent.py"
    assert [each["verdict"] for each in project.json("verify", *flags, code=1)] == [
        "passed",
        "failed",
        "cleared",
    ]
    cases = list(ElementTree.parse(project.dir / "junit.xml").iter("testcase"))
    assert [case.find("failure") is not None for case in cases] == [False, True, True]
    assert "+ stdout" in cases[2].find("failure").text
    assert "'<b>'" in cases[1].find("system-out").text and "**failed**" in project.read("summary.md")

    shutil.rmtree(project.dir / "runs/more")
    assert "2 runs: 2 passed" in project.offline("verify", "--accept", *flags).stderr
    project.write("runs/cut.bundle", "")
    said = project.refuses("verify", *flags)
    assert "2 passed, 1 not verified" in said and "cut.bundle is empty" in said
    assert "not run unasked" in project.refuses("verify", "runs")


def test_bad_input_gets_a_plain_message(project):
    project.write("agent.py", ASK, AGENT)
    run = project.record("agent.py", 0, code=1)
    project.write("stale.patch", "--- a/agent.py\n+++ b/agent.py\n@@ -1 +1 @@\n-no such line\n+another\n")
    project.write("outside.patch", "--- /dev/null\n+++ b/../outside.py\n@@ -0,0 +1 @@\n+x = 1\n")
    (project.dir / "empty").mkdir()
    for flags, words in [
        (("--patch", "stale.patch"), "agent.py"),
        (("--patch", "outside.patch"), "outside.py"),
        (("--patch", "none.patch"), "none.patch"),
        (("--base", "main"), "not a commit"),
        (("--update",), "--live"),
        (("--live", "--update"), "bundle file"),
        (("--stub-tool", "mail"), "NAME=JSON"),
        (("--junit", "no/such/junit.xml"), "cannot be written"),
        (("empty",), "no bundle"),
    ]:
        assert words in project.refuses("verify", run["id"], *flags)
    project.edit("agent.py", "print(1 / int(sys.argv[1]))", "time.sleep(600)")
    [verdict] = project.json("verify", run["id"], "--timeout", 4, code=1)
    assert verdict["verdict"] == "failed" and "--timeout" in verdict["summary"]


def test_expectations_add_up_mark_the_run_and_travel_in_its_bundle(project, tmp_path):
    project.write("agent.py", ASK, AGENT)
    run = project.record("agent.py", 4)
    assert "regular expression" in project.refuses("expect", "last", "--output", "(")
    project.cli("expect", "last", "--output", r"^0\.25$", "--max-steps", 5)
    assert project.json("ls", "--failed") == []
    project.cli("expect", "last", "--max-steps", 0)
    assert [(each["kind"], each["holds"]) for each in project.json("expect", "last")] == [
        ("output", True),
        ("max_steps", False),
    ]
    [failed] = project.json("ls", "--failed")
    assert (failed["error"]["type"], failed["error"]["step"]) == ("Expectation", 1)
    project.reproduces(run)

    project.cli("export", "last", "-o", "run.bundle")
    assert project.json("show", "run.bundle")["expectations"] == failed["expectations"]
    project.cli("expect", "run.bundle", "--clear", "--no-tool", "x", "--max-steps", 0)
    assert "does nothing" in project.refuses("verify", "run.bundle", "--", "python", "agent.py", 4)
    project.cli("expect", "last", "--clear")
    assert project.json("show", "last")["status"] == "ok"


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("python -X utf8 -I agent.py", "-I"),
        ("python3.12 -W ignore -uE agent.py", "-uE"),
        ("env A=1 /usr/bin/python3 -Sm agent", "-Sm"),
        ("python -uWignore::ImportWarning agent.py -I", None),
        ("python -m agent -E", None),
        ("pytest -I", None),
    ],
)
def test_options_under_which_the_agent_would_run_for_real(command, option):
    assert _option_disabling_hooks(command.split()) == option


def test_history_leaves_out_attempts_that_are_damaged():
    whole = {"trace_id": "a", "verdict": "passed", "time": "2026-03-01T14:30:00Z", "duration_ms": 5}
    damage = [
        {"time": "noon"},
        {"time": "2026-03-01"},
        {"summary": 1},
        {"duration_ms": 1e300},
        {"notes": [0]},
    ]
    assert len(verdicts(json.dumps(whole | each) for each in [{}, *damage])) == 1
