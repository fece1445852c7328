"""Accepting an outcome: where it is kept, who may do it, and what it holds later code to."""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from support.project import http
from support.shop import BUG, FIX, record_shop
from support.world import call, say

from otel_agent_replay.wire import bundle
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

TOTAL = 'import time, uuid\norder = {"total": None}\nprint(order["total"] + 1)\n'
TOTAL_BUG, TOTAL_FIX = 'order["total"] + 1', '(order["total"] or 0) + 1'
STUB = "--stub-tool", 'mail={"receipt": 1}'
SHOP_COMMAND = "--", "python", "shop.py"


@pytest.fixture
def fixed(project):
    project.write("total.py", TOTAL)
    run = project.record("total.py", code=1)
    project.edit("total.py", TOTAL_BUG, TOTAL_FIX)
    return run["id"]


def verify(project, *args, **options):
    [verdict] = project.json("verify", *args, **options)
    return verdict


def test_an_accepted_outcome_passes_and_any_other_diverges(project, fixed):
    project.write("unit.txt", "euros")
    project.edit("total.py", TOTAL_FIX, f'{TOTAL_FIX}, time.time(), uuid.uuid4(), open("unit.txt").read()')
    assert verify(project, fixed, "--accept-cleared")["verdict"] == "cleared"
    assert "+ " in project.offline("verify", fixed, "--accept", env={"AGENT_REPLAY_ACTOR": "ada"}).stderr
    again = verify(project, fixed)
    assert again["red"] == "proved" and any("ada accepted" in note for note in again["notes"])
    project.write("unit.txt", "cents")
    assert verify(project, fixed, code=1)["verdict"] == "diverged"
    project.edit("total.py", TOTAL_FIX, TOTAL_BUG)
    assert "Nothing was accepted." in verify(project, fixed, "--accept", code=1)["notes"]

    assert "ada accepted this outcome on 20" in project.offline("history", fixed).stdout
    rows = csv.DictReader(project.offline("audit", "export").stdout.splitlines())
    assert [row["actor"] for row in rows if row["event"] == "acceptance"] == ["ada"]
    project.offline("audit", "verify")


def test_accepted_draws_outlive_a_change_of_style(project, fixed):
    project.edit("total.py", TOTAL_FIX, f"{TOTAL_FIX}, uuid.uuid4()")
    verify(project, fixed, "--accept")
    project.write("total.py", "import uuid\ndef receipt():\n    return uuid.uuid4()\nprint(1, receipt())\n")
    verify(project, fixed)


def test_many_bundles_are_accepted_in_their_files(project, fixed, tmp_path):
    for name in "one", "two":
        project.offline("export", fixed, "-o", f"{name}.bundle")
    command = "--", "python", "total.py"
    project.offline("verify", ".", "--accept", *command)
    before, elsewhere = (project.dir / "two.bundle").read_bytes(), {"AGENT_REPLAY_HOME": str(tmp_path / "ci")}
    assert "accepted this outcome" in project.offline("history", "one.bundle", env=elsewhere).stdout
    assert verify(project, "two.bundle", "--accept", *command, env=elsewhere)["red"] == "recorded"
    assert (project.dir / "two.bundle").read_bytes() == before


def test_history_explains_an_empty_diff_and_leads_from_an_attempt_to_its_run(project, fixed):
    project.edit("total.py", TOTAL_FIX, TOTAL_BUG)
    attempt = verify(project, fixed, code=1)["replay_trace_id"]
    shown = project.offline("history", attempt)
    assert f"is an attempt to fix {fixed}" in shown.stderr and "No change to the source" in shown.stdout


def test_a_terminal_asks(project, fixed):
    def answer(word, *runs):
        ours, theirs = pty.openpty()
        os.write(ours, word)
        command = [sys.executable, "-m", "otel_agent_replay", "verify", *runs]
        try:
            return subprocess.run(
                command, cwd=project.dir, env=project.env, stdin=theirs, stderr=theirs, timeout=300
            ).returncode
        finally:
            os.close(ours)
            os.close(theirs)

    assert (answer(b"n\n", fixed), answer(b"y\n", fixed)) == (3, 0)
    project.edit("total.py", "+ 1", "+ 2")
    assert answer(b"y\n", "--failed") == 0
    assert [each["verdict"] for each in project.json("history", fixed)] == ["cleared", "passed", "passed"]


def test_a_collector_takes_an_acceptance_only_from_an_admin(project, fixed, tmp_path):
    team, command = {"AGENT_REPLAY_HOME": str(tmp_path / "team")}, ("--", "python", "total.py")
    project.offline("export", fixed, "-o", "total.bundle")
    project.offline("import", "total.bundle", env=team)
    project.offline("verify", "total.bundle", "--accept", *command)
    [spans] = bundle.read(str(project.dir / "total.bundle")).traces.values()
    tokens = {
        role: project.offline("token", "create", "--role", role, env=team).stdout.strip()
        for role in ("ingest", "read", "admin")
    }
    with project.collector(team) as collector:
        remote = {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "laptop")}
        reader, admin = (remote | {"AGENT_REPLAY_TOKEN": tokens[role]} for role in ("read", "admin"))
        headers = {"authorization": f"Bearer {tokens['ingest']}", "content-type": "application/x-protobuf"}
        assert "needs an admin token" in str(
            http(f"{collector.url}/v1/traces", otlp_protobuf.encode(spans), headers)
        )
        assert "not accepted" in project.cli("verify", fixed, "--accept", *command, env=reader, code=2).stderr
        project.cli("verify", fixed, *command, env=reader, code=3)
        project.cli("verify", fixed, "--accept", *command, env=admin)
        project.cli("verify", fixed, *command, env=reader)


def test_what_a_tool_did_for_real_stays_in_its_outcome(project, world):
    run = record_shop(project, None)["id"]
    project.edit("shop.py", BUG, f"{FIX} + random.randrange(10**9)")
    assert not verify(project, run, "--accept", code=3)["may_accept"]
    project.cli("verify", run, "--live", "--allow-tool", "mail", code=3)
    verify(project, run, "--accept")
    verify(project, run)
    assert len(world.received("/outbox")) == 1


@pytest.mark.parametrize("has_old_code", [True, False])
def test_a_refresh_keeps_its_stubs_and_must_still_reach_the_bug(project, world, has_old_code):
    run = record_shop(project, None)["id"]
    project.edit("shop.py", BUG, FIX)
    if not has_old_code:
        project.offline("export", run, "-o", run := "shop.bundle")
    refresh = "verify", run, "--live", "--accept"
    project.cli(*refresh, *STUB, *SHOP_COMMAND)
    project.edit("shop.py", "Run a shop.", "Run the shop.")
    world.turns = [call("order", number=7), call("total"), call("mail", text="Another text"), say("Done")]
    project.cli(*refresh, *SHOP_COMMAND)
    project.edit("shop.py", "Run the shop.", "Ask first.")
    world.turns = [say("Done")]
    assert "no longer reaches its bug" in project.cli(*refresh, *SHOP_COMMAND, code=1).stderr
    assert verify(project, run, "--same-answers", *SHOP_COMMAND)["verdict"] == "passed"
    project.edit("shop.py", FIX, BUG)
    assert verify(project, run, "--same-answers", *SHOP_COMMAND, code=1)["verdict"] == "failed"
    assert world.received("/outbox") == []


def test_a_fix_of_the_prompt_is_not_tested_with_the_same_answers(project, world):
    run = record_shop(project, None)["id"]
    project.edit("shop.py", "Run a shop.", "Never add up.")
    world.turns = [say("Done")]
    project.cli("verify", run, "--live", "--accept")
    project.offline("export", run, "-o", "test_shop.py")
    assert "--same-answers" not in project.read("test_shop.py")
    verify(project, run, "--same-answers")
    project.edit("shop.py", "Never add up.", "Run a shop.")
    assert verify(project, run, "--same-answers", code=1)["verdict"] == "failed"


def test_a_failing_test_prints_the_diff_and_the_command_that_accepts_it(project, fixed):
    project.offline("export", fixed, "-o", "test_total.py")
    assert f"options={json.dumps(['--same-answers'])}" in project.read("test_total.py")

    def run_pytest(*words, code):
        only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return project.shell(
            "python", "-m", "pytest", "-p", "agent_replay", *words, env=only_ours, code=code
        ).stdout

    lines = [line.split() for line in run_pytest("test_total.py", code=1).splitlines()]
    assert any(words[:1] == ["+"] and words[-1] == "1" for words in lines)
    run_pytest(*next(words[1:] for words in lines if words[-1:] == ["--agent-replay-accept"]), code=0)
    verify(project, "test_total.bundle", "--", "python", "total.py")


@pytest.mark.thorough
def test_a_failing_test_doubts_the_same_answers_only_if_the_prompt_changed(project):
    project.offline("export", record_shop(project, None)["id"], "-o", "test_shop.py")
    command = "python", "-m", "pytest", "-p", "agent_replay", "test_shop.py"
    for prompt in "Run a shop.", "Never add up.":
        project.edit("shop.py", "Run a shop.", prompt)
        said = project.shell(*command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, code=1).stdout
        assert "still fails" in said and ("out of this test" in said) == (prompt != "Run a shop.")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_an_acceptance_keeps_the_clock_and_draws_of_node(project):
    project.write("total.mjs", "const order = null;\nconsole.log(order.total);\n")
    run = project.record("--", "node", "total.mjs", code=1)["id"]
    project.edit("total.mjs", "order.total", "order?.total, Date.now(), Math.random(), crypto.randomUUID()")
    verify(project, run, "--accept")
    verify(project, run)
