"""Traces that are hostile, huge, empty or unfinished."""

import json
from pathlib import Path

from support.project import API_KEY, eventually

from otel_agent_replay import open_store
from otel_agent_replay.cli import main
from otel_agent_replay.config import limits

NASTY = "[/x][b]\x1b[2J\x9b"
SHOWN = r"[/x][b]\x1b[2J\x9b"


async def test_markup_and_escape_codes_are_text_on_every_screen(play, log):
    for name in "a", "b":
        made = log(name, goal=NASTY, model=NASTY)
        made.use(NASTY, {NASTY: NASTY + name}, NASTY, error=name == "a").say(NASTY * 2)
    assert main(["import", "a.jsonl", "b.jsonl"]) == 0
    async with play(size=(130, 24)) as user:
        screens = [user.screen(), await user.answer("o", NASTY * 20)]
        assert "There is no run '[/x][b]" in screens[-1]
        screens += [await user.press(*keys) for keys in (["enter"], "c", ["escape", "i"], ["escape", "t"])]
        screens += [await user.press("escape", "d"), await user.press("enter")]
    assert "changed" in screens[-1]
    for screen in screens:
        assert SHOWN in screen and "\x1b" not in screen and "\x9b" not in screen


async def test_ten_megabytes_are_folded_searched_and_unfolded(play, log):
    lines = [f"line {at:06} " + "x" * 88 for at in range(100_000)]
    made = log().use("Bash", {"command": "cat big"}, "\n".join(lines))
    async with play(made.path, size=(110, 26), step=2) as user:
        assert "characters folded; u unfolds" in await user.press("enter")
        assert "line 050000" in await user.press("escape") + await user.answer("/", "LINE 050000")
        screen = await user.press("escape", "enter", "u")
        assert "line 000020" in screen and "folded" not in screen
        assert "line 099999" in await user.press("end")


async def test_a_large_log_shows_and_exports_no_secret(play, log, monkeypatch):
    monkeypatch.setattr(limits, "EAGER_LOG_BYTES", 0)
    password = "hunter2-Xk29vLq"
    made = log(goal=f"Use {API_KEY}").use("login", {"password": password}, f"key {API_KEY}")
    made.use("Bash", {"command": "cat big"}, "." * 1235 + f" {API_KEY} " + "." * 200_000).say("Done")
    log("other").say("Done")
    async with play(made.path, size=(120, 34), step=1) as user:
        await user.pilot.pause(0.3)
        screens = [await user.press(*keys) for keys in ([], "l", "l", "l", "c", ["escape", "i"], ["escape"])]
        assert "so far" in screens[-1] and "REDACTED" in screens[1].upper()
        assert "No step contains" in await user.answer("/", "Zq7")
        await user.answer("e", "run.html")
        await user.press("d")
        screens += [await user.answer("o", "other.jsonl"), Path("run.html").read_text()]
    assert [screen for screen in screens if "Zq7" in screen or "hunter2" in screen] == []


async def test_unknown_numbers_are_not_zero(play):
    Path("chat.json").write_text(
        json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "你好" * 40}])
    )
    async with play("chat.json") as user:
        screen = user.screen()
        assert "cost unknown" in screen and "size unknown" in screen and "cache hits -" in screen
        assert "$0" not in screen and "0%" not in screen
        assert "Timeline" in await user.press("t")


async def test_a_running_run_is_empty_at_first_and_can_be_reloaded(play, project):
    project.write(
        "agent.py",
        """
        import os, subprocess, time
        open("started", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.05)
        subprocess.run(["sleep", "100"])
        """,
    )
    store = open_store(project.home)
    with project.background("run", "agent.py", until=(project.dir / "started").exists):
        eventually(store.runs)
        async with play("last") as user:
            assert "running" in user.screen() and "This run has no steps yet" in user.screen()
            assert "No steps yet" in await user.press("right", "n", "t", "c", "u", "tab", "enter", "escape")
            assert "The run has 0 steps" in await user.answer("g", "1")
            project.write("go", "")
            eventually(lambda: store.run("last")["steps"])
            screen = await user.press("r")
            assert "Step 1 of 1" in screen and "Still running" in screen
