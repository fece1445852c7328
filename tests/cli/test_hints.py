"""A mistake on the command line, and each suggested command, leads to something that works."""

import re
from pathlib import Path

import pytest
from support.subagents import subagent_log

from otel_agent_replay.cli import main
from otel_agent_replay.cli.render.gate_view import render
from otel_agent_replay.model.verdict import Verdict, VerdictKind
from otel_agent_replay.verify.gate import CheckedRun
from otel_agent_replay.verify.options import LiveOptions, VerifyOptions


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ls --faild", "Did you mean `--failed`?"),
        ("verify last --acept", "`agent-replay verify --help`"),
        (
            "replay last python agent.py --city Oslo",
            "agent-replay replay last -- python agent.py --city Oslo",
        ),
        ("sql select 1", "Put quotes around"),
    ],
)
def test_an_unexpected_argument_gets_a_next_step(line, advice, capsys):
    assert main(line.split()) == 2
    assert advice in capsys.readouterr().err


def test_a_run_that_is_only_in_a_file_is_suggested_by_its_path(tmp_path, capsys):
    subagent_log(tmp_path / "my log.jsonl")
    assert main(["history", "my log.jsonl"]) == 0
    assert "agent-replay verify 'my log.jsonl'" in capsys.readouterr().err


def test_an_imported_run_is_suggested_with_a_command(capsys):
    assert main(["import", str(Path(__file__).parents[1] / "frozen/v1/run.bundle")]) == 0
    assert main(["show", "last"]) == 0
    assert re.search(r"agent-replay replay rpl_\w+ -- COMMAND\n", capsys.readouterr().out)


def test_the_command_that_accepts_keeps_the_limits_and_repeats_no_side_effect():
    verdict = Verdict(trace_id="a" * 32, verdict=VerdictKind.CLEARED, may_accept=True)
    options = VerifyOptions(live=LiveOptions(timeout=600, max_cost=2, allowed=["pay"]))
    command = render(CheckedRun("last", verdict=verdict), options).splitlines()[-1].strip()
    assert command == "agent-replay verify rpl_aaaaaaaaaaaa --max-cost 2 --timeout 600 --accept"
