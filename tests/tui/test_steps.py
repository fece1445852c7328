"""Reading one run, through Textual's pilot."""

import re
from pathlib import Path

from otel_agent_replay.tui import theme

WIDE = 120, 34


def step_of(screen):
    return int(re.search(r"Step (\d+) of", screen)[1])


async def test_it_lands_on_what_went_wrong_and_steps_by_keys(play, session):
    async with play(session.path) as user:
        screen = user.screen()
        assert "Step 9 of 9  ·  iteration 5  ·  answer  ·  $0.1875 so far" in screen
        assert "false_completion at step 9" in screen and "Done, all tests pass." in screen
        assert re.search(r"Context .* 25% .*0 compactions.*cache hits 67%.*efficiency 100%", screen)
        assert re.search("Model +claude-sonnet-4-5", screen) and re.search(r"Cost +\$0.0435", screen)
        assert step_of(await user.press("right")) == 9
        screen = await user.press("n")
        assert step_of(screen) == 6 and "verify" in screen and "Failed" in screen and "1 failed" in screen
        screen = await user.press("left", "left")
        assert step_of(screen) == 4 and re.search("Target +cart.py", screen)
        assert step_of(await user.answer("g", "2")) == 2
        screen = await user.answer("g", "10")
        assert step_of(screen) == 2 and "There is no step 10. The run has 9 steps." in screen
        assert "Go to a step by its number" in await user.press("?")
        await user.press("q")
        assert user.pilot.app.return_code == 0


async def test_an_edit_is_a_coloured_diff_and_the_context_is_one_key_away(play, session):
    async with play(session.path, size=WIDE, step=4) as user:
        styles = {each.text.strip(): str(each.style) for each in user.segments()}
        assert (styles["-a = 1"], styles["+a = 2"]) == (theme.REMOVED, theme.ADDED)
        assert "New in the context at step 3" in (screen := user.screen())
        assert "rate = 'Zebra'" in screen and "Fix the total" not in screen
        screen = await user.press("c")
        assert "Fix the total" in screen and "rate = 'Zebra'" in screen and "Updated" not in screen
        await user.press("escape")
        await user.pilot.click("Rows", offset=(8, 7))
        assert step_of(await user.press()) == 7
        await user.pilot.resize_terminal(80, 24)
        assert "claude-sonnet-4-5" in await user.press()
        await user.pilot.resize_terminal(12, 5)
        assert "Step 7" in await user.press()


async def test_search_goes_through_results_and_what_the_model_was_sent(play, session):
    async with play(session.path, step=1) as user:
        screen = await user.answer("/", "ZEBRA")
        assert step_of(screen) == 2 and "match 1 of 4" in screen
        assert "Zebra" in [each.text for each in user.segments() if each.style.reverse]
        assert [step_of(await user.press(key)) for key in "nnN"] == [3, 8, 3]
        assert step_of(await user.press("escape", "n")) == 6
        assert "No step contains “(.*”." in await user.answer("/", "(.*")


async def test_the_timeline_shows_parallel_calls_and_keeps_each_sub_agent_together(play, log):
    made = log()
    made.say(*(made.call(name, "Task", {"prompt": name}) for name in ("north", "south")))
    for name in "north", "south":
        made.line("user", {"content": name}, isSidechain=True, agentId=name)
    for name in "north", "south":
        made.say(f"From {name}", isSidechain=True, agentId=name)
    made.result("north", "ok").result("south", "ok").say("Done")
    async with play(made.path, size=(140, 24)) as user:
        rows = [row for row in (await user.press("t")).split("\n") if "▆" in row]
        assert [int(re.search(r"\d+", row)[0]) for row in rows] == [1, 2, 4, 3, 5, 6]
        assert ["║" in row for row in rows] == [False, True, False, True, False, False]
        assert "│ ◆" in rows[2] and rows[1].index("▆") == rows[3].index("▆") < rows[2].index("▆")
        assert step_of(await user.press("down", "down", "enter")) == 4


async def test_export_writes_one_page_and_replaces_no_file(play, session):
    async with play(session.path) as user:
        assert "Wrote rpl_" in await user.press("e", "enter")
        [page] = Path().glob("rpl_*.html")
        assert page.read_text().lower().startswith("<!doctype html")
        assert "exists already" in await user.answer("e", "session.jsonl")
        assert "nowhere" in await user.answer("e", "session.jsonl/nowhere.html")


async def test_reloading_follows_a_log_that_grows_and_survives_its_loss(play, session):
    async with play(session.path) as user:
        session.use("Bash", {"command": "ls"}, "cart.py")
        screen = await user.press("r")
        assert "Step 11 of 11" in screen and "2 new steps" in screen
        session.path.unlink()
        screen = await user.press("r")
        assert "There is no run" in screen and "Step 11 of 11" in screen
