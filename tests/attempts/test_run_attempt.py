"""`run_attempt` as a library call: from any thread, beside other attempts, and with no effect on its caller."""

import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.agents import ASK
from support.project import Project, eventually

from otel_agent_replay.attempts.errors import AttemptCancelled
from otel_agent_replay.attempts.launch import _check_took_place, run_attempt
from otel_agent_replay.attempts.processes import Streams
from otel_agent_replay.attempts.replay import commands_for, replay_verdict
from otel_agent_replay.attempts.spec import ReplayOptions, make_spec
from otel_agent_replay.attempts.target import find
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.replay.report import AttemptReport
from otel_agent_replay.verify.gate import verify
from otel_agent_replay.verify.options import AgentOutput, VerifyOptions

CHAT = """
    import otel_agent_replay

    history = []

    @otel_agent_replay.capture()
    def turn(text):
        history.append(text)
        print(text, ask(history))

    for text in "one", "two", "three":
        turn(text)
    """


@pytest.fixture(autouse=True)
def own_store(project, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(project.home))


def another(project, name):
    """Return a project in another folder, which records into the same store."""
    (root := project.dir.parent / name).mkdir()
    other = Project(root, project.world)
    other.home, other.env = project.home, project.env
    return other


def spec_of(*runs, **options):
    targets, chosen = [find(run["trace_id"]) for run in runs], ReplayOptions(detached=True, **options)
    return make_spec(targets, chosen, commands_for(targets[-1], chosen, lambda _: False))


def process_state():
    files = [(os.fstat(fd).st_dev, os.fstat(fd).st_ino) for fd in (0, 1, 2)]
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return dict(os.environ), os.getcwd(), files, handlers, signal.getitimer(signal.ITIMER_REAL)[0] > 0


def test_two_attempts_run_at_once_and_leave_the_caller_alone(project, tmp_path, capfd):
    specs, during, both = {}, [], threading.Barrier(2, timeout=60)

    @contextmanager
    def overlapping(scratch):
        both.wait()
        yield
        both.wait()

    with ExitStack() as files:
        for name in "ebb", "flow":
            each = another(project, name)
            each.write(
                "agent.py", ASK, f"print({name!r}, ask({name!r}))\nprint(os.getcwd(), file=sys.stderr)"
            )
            out, err = (files.enter_context(open(tmp_path / f"{name}.{end}", "wb")) for end in ("out", "err"))
            spec = spec_of(each.record("agent.py"), streams=Streams(stdout=out.fileno(), stderr=err.fileno()))
            specs[name] = replace(spec, home=str(tmp_path / f"{name}-store"), service=overlapping)
        before, stored, requests = process_state(), project.stored_bytes(), len(project.world.requests)
        with ThreadPoolExecutor(2) as threads:
            running = [threads.submit(run_attempt, spec) for spec in specs.values()]
            eventually(lambda: during.append(process_state()) or all(each.done() for each in running), 120)

    assert all(state == before for state in [*during, process_state()])
    assert (project.stored_bytes(), len(project.world.requests)) == (stored, requests)
    assert capfd.readouterr() == ("", "")
    for name, attempt in zip(specs, running, strict=True):
        result = attempt.result()
        assert replay_verdict(result).verdict == "reproduced"
        assert (tmp_path / f"{name}.out").read_text().startswith(f"{name} ")
        assert (tmp_path / f"{name}.err").read_text() == f"{tmp_path / name / 'project'}\n"
        assert result.spool_path(result.trace_id).startswith(str(tmp_path / f"{name}-store"))
        assert {span.trace_id for span in result.spans()} == {result.trace_id}


def test_two_projects_are_verified_at_once(project):
    runs, before = {}, process_state()
    for name, fix in ("fixed", "[] or [0]"), ("broken", "[] or []"):
        each = another(project, name)
        each.write("agent.py", ASK, f"print({name!r}, ask('hi'))\nitems = []\nprint(items[0])\n")
        runs[name] = each.record("agent.py", code=1)["trace_id"]
        each.edit("agent.py", "items = []", f"items = {fix}")
    options = VerifyOptions(output=AgentOutput.HELD, detached=True, keep=False)
    with ThreadPoolExecutor(2) as threads:
        fixed, broken = threads.map(lambda run: verify(run, options, print, lambda _: False), runs.values())

    assert (fixed.verdict.verdict, fixed.verdict.red, broken.verdict.verdict) == (
        "cleared",
        "proved",
        "failed",
    )
    assert fixed.output.startswith("fixed ") and broken.output.startswith("broken ")
    assert fixed.verdict.diff.startswith("diff --git a/agent.py b/agent.py")
    assert process_state() == before


def test_a_detached_attempt_is_ended_at_its_time_limit(project):
    project.write("agent.py", "pass\n")
    run = project.record("agent.py")
    project.write("agent.py", "while True: pass\n")
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(run_attempt, spec_of(run, timeout=1)).result()
    assert (result.report.timeout, result.exit.killed_by) == (1, signal.SIGKILL)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_node_agent_is_replayed_from_a_thread(project, capfd):
    project.write("agent.cjs", "console.log(Math.random(), process.cwd());")
    run = project.record("node", "agent.cjs")
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(run_attempt, spec_of(run)).result()
    assert result.divergence() is None and capfd.readouterr().out == run["stdout"]


def test_a_descendant_that_diverges_ends_the_attempt_and_not_the_caller(project):
    project.write("child.py", ASK, "ask('tides')")
    project.write("agent.py", "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])")
    run = project.record("agent.py")
    project.edit("child.py", "tides", "waves")
    project.edit("agent.py", "'child.py'])", "'child.py'])\nwhile True: pass")
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(run_attempt, spec_of(run, timeout=60)).result()
    assert result.report.timeout is None
    assert result.report.abandoned and result.divergence().kind == "model"


def test_the_turns_of_a_conversation_are_replayed_in_one_process(project, capfd):
    project.write("agent.py", ASK, CHAT)
    printed = project.shell(sys.executable, "agent.py").stdout
    third, second, first = project.json("ls")

    assert run_attempt(spec_of(third)).divergence().reason == "changed"
    capfd.readouterr()
    assert run_attempt(spec_of(first, second, third)).divergence() is None
    assert capfd.readouterr().out == printed
    with pytest.raises(AgentReplayError, match="oldest first"):
        spec_of(second, first)


def test_a_fault_in_a_cancelled_attempt_is_the_cancellation():
    (cancelled := threading.Event()).set()
    with pytest.raises(AttemptCancelled):
        _check_took_place(
            SimpleNamespace(cancelled=cancelled), AttemptReport(fault="It was cancelled."), None
        )
