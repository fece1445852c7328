"""Choosing and comparing runs, and the command around the player."""

import re
from pathlib import Path

import pytest
from support.agents import ASK
from support.terminal import terminal

from otel_agent_replay.cli import main


async def test_two_runs_are_aligned_and_open_at_their_first_difference(play, log):
    a = log("a").use("Read", {"path": "x"}, "the tide is low today").say("Done")
    b = (
        log("b")
        .use("Read", {"path": "x"}, "the tide is high today")
        .use("Grep", {"pattern": "y"}, "-")
        .say("Done")
    )
    async with play(a.path, b.path) as user:
        screen = user.screen()
        assert "A · step 2 · changed" in screen and re.search(r"3 ◆ .*Done +.? +5 ◆ .*Done", screen)
        assert [each.text for each in user.segments() if each.style.underline] == ["low", "high"]
        assert re.search("outcome +steps +tokens in +tokens out +cost +duration", screen)
        assert "Only B has this step." in await user.press("n")
        assert "Step 3 of 5" in await user.press("b")
        await user.press("escape")
        assert "Wrote both.html" in await user.answer("e", "both.html")
        assert Path("both.html").read_text().lower().startswith("<!doctype html")


async def test_a_collector_s_runs_are_listed_and_relatives_are_offered_first(play, project, log, monkeypatch):
    project.write("agent.py", ASK, "tell(1)")
    first, second = project.record("agent.py"), project.record("agent.py")
    project.reproduces(first)
    assert main(["import", str(log().say("Done").path)]) == 0
    with project.collector() as collector:
        monkeypatch.setenv("AGENT_REPLAY_HOME", "unused")
        monkeypatch.setenv("AGENT_REPLAY_SERVER", collector.url)
        async with play(size=(130, 24)) as user:
            assert re.findall(r"rpl_\w+", user.screen())[:2] == [second["id"], first["id"]]
            assert "1 run" in await user.answer("/", "fix the total")
            assert "3 runs" in await user.press("escape")
            assert first["id"] in await user.press("down", "enter")
            offered = re.findall(r"│ (.{14})  (rpl_\w+)", await user.press("d"))
            assert [relation.strip() for relation, _ in offered] == ["replay or fork", "same agent", ""]
            assert offered[1][1] == second["id"]
            assert "0 of 1 differ" in await user.press("enter")
            await user.press("b")
            assert re.search(f"its origin +{first['id']}", await user.press("d"))


def test_with_no_terminal_it_prints_text(session, log, capsys):
    other = log("other").say("Done").path
    for arguments, expected in [
        ([], "There is no run in"),
        ([session.path], "false_completion at step 9"),
        ([session.path, "--step", 4], "+a = 2"),
        ([session.path, other], "step 1"),
    ]:
        assert main(["play", *map(str, arguments)]) == 0
        printed = "".join(capsys.readouterr())
        assert expected in printed and "\x1b" not in printed


@pytest.mark.parametrize("arguments", [["nothing.jsonl"], ["--step", "2"], ["session.jsonl", "--step", "10"]])
def test_wrong_usage_exits_2(session, arguments, capsys):
    assert main(["play", *arguments]) == 2
    assert capsys.readouterr().err.startswith("agent-replay: ")


def test_on_a_real_terminal_without_colour(project, session):
    session.use("Bash", {"command": "ls"}, "\x1b]0;taken\x07")
    with terminal("agent-replay", "play", session.path, "--step", 1, env=project.env) as screen:
        screen.expect("Step 1", "iteration", "quit")
        screen.press("/taken\r")  # typed ahead: t and e are commands too
        screen.expect("Step 11", r"\x1b]0;")
        screen.press("q")
        assert screen.finish() == 0
    assert b"\x1b]0;taken" not in screen.output and b"\x1b[?1049l" in screen.output
    assert not re.search(rb"\x1b\[[\d;]*[34]8;[25];", screen.output)
