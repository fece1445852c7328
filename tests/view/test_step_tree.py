"""Steps stand under their own sub-agent in `show` and on the page, where they can be folded and followed."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import PHONE, chromium, visit  # noqa: F401
from support.subagents import ORDER, subagent_log
from support.traces import said
from support.viewed import model, run_of_steps, tool

from otel_agent_replay.backend.loader import load_run
from otel_agent_replay.cli.render.run_view import print_run
from otel_agent_replay.export.html import assets
from otel_agent_replay.export.html.document import run_document
from otel_agent_replay.export.html.page import page as page_of
from otel_agent_replay.view.step_tree import Folds, StepTree


@pytest.fixture
def run(tmp_path):
    return load_run(str(subagent_log(tmp_path / "session.jsonl")))


@pytest.fixture
def view(visit, run, tmp_path):  # noqa: F811
    (path := tmp_path / "run.html").write_text(page_of(run_document(run)), "utf-8")
    return lambda fragment="", **options: visit(path.as_uri() + fragment, **options)


def answer(parent):
    return model([], said("assistant", "Yes"), parent=parent)


def rows(page):
    return list(map(int, page.get_by_role("treeitem").locator(".v-number").all_inner_texts()))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return int(page.get_by_label("Go to step").input_value())


def test_show_nests_and_names(run, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    print_run(run, run.id, full=False)
    listed = re.findall(
        r"^ +(\d+)  (?:model|tool) +\S+ +(Main agent|\w+ \w+)", capsys.readouterr().out, re.MULTILINE
    )
    assert [int(number) for number, _ in listed] == ORDER
    main, carts, rules = "Main agent", "Count carts", "Read rules"
    agents = [main, main, carts, carts, "Open files", carts, main, rules, rules, rules, main]
    assert [agent for _, agent in listed] == agents


def test_an_agent_used_as_a_tool_has_the_tools_name():
    calls = [tool("research", {"input": "x"}), tool("research", "y"), tool("fetch", {}, parent=1)]
    tree = StepTree(run_of_steps(*calls, answer(2), answer(1), tool("get", {}, parent=3), answer(99)))
    assert tree.order == [1, 3, 6, 5, 2, 4, 7]
    assert [tree.agent_name(step) for step in (6, 4, 7)] == ["research #1", "research #2", "Main agent"]


def test_nesting_has_no_depth_limit():
    folds = Folds(StepTree(run_of_steps(*(answer(parent or None) for parent in range(10_000)))))
    assert folds.toggle_all(10_000) == 1 and folds.shown == [1]
    assert folds.reveal(10_000) == 9_999


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_the_page_and_the_player_fold_alike(run):
    names = {
        "toggle": "toggle",
        "toggleAll": "toggle_all",
        "toggleFollow": "toggle_follow",
        "reveal": "reveal",
    }
    chance, folds, moves, expected = random.Random(1), Folds(StepTree(run)), [], []
    for _ in range(500):
        moves.append(move := (chance.choice(list(names)), chance.choice(ORDER)))
        getattr(folds, names[move[0]])(move[1])
        expected.append(folds.shown)
    script = f"""{(Path(assets.__file__).parent / "tree.js").read_text()}
        const folds = createFolds({json.dumps(run_document(run)["run"])});
        const shown = {json.dumps(moves)}.map(([name, step]) => (folds[name](step), folds.shown));
        console.log(JSON.stringify(shown));"""
    assert json.loads(subprocess.check_output(["node", "-"], input=script.encode())) == expected


def test_the_page_folds_and_follows_by_key(view):
    page = view("#step=7")
    assert rows(page) == ORDER and press(page) == 7
    expect(page.get_by_role("treeitem", level=3)).to_contain_text("A zebra")
    assert [press(page, "Home"), *(press(page, "ArrowRight") for _ in ORDER[1:])] == ORDER
    assert press(page, "F", "ArrowLeft") == 3 and rows(page) == [1, 2, 3, 11]
    expect(page.get_by_role("treeitem", expanded=False).last.get_by_role("img")).to_be_visible()
    assert press(page, "n") == 7 and rows(page) == [1, 2, 3, 6, 7, 9, 11]
    assert press(page, "o", "End") == 9 and rows(page) == [3, 6, 7, 9]
    page.goto(page.url.split("#")[0] + "#step=8")
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("A zebra")
    assert rows(page) == ORDER

    assert press(page, "f") == 5 and 8 not in rows(page)
    page.get_by_role("tree").focus()
    assert press(page, "ArrowRight") == 5 and 8 in rows(page)
    assert press(page, "ArrowLeft", "ArrowDown") == 10
    press(page, "F", "F", "/")
    page.keyboard.insert_text("zebra")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    expect(page.get_by_role("treeitem")).to_contain_text("Open files")
    assert press(page, "Escape") == 8 and rows(page) == [1, 2, 4, 5, 8, 10, 3, 11]


def test_the_page_folds_and_follows_by_touch(view):
    page = view("#step=2", **PHONE)
    page.get_by_title("Fold", exact=True).first.tap()
    page.get_by_role("button", name="Next step").tap()
    assert press(page) == 3
    page.get_by_role("button", name="Follow").tap()
    assert rows(page) == [3, 6, 7, 9]
    expect(page.get_by_role("button", name="Previous step")).to_be_disabled()
    page.get_by_role("tab", name="Timeline").tap()
    assert rows(page) == [3, 6, 7, 9]
    page.get_by_role("button", name="Show all").tap()
    assert rows(page) == [1, 2, 3, 6, 7, 9, 11]
