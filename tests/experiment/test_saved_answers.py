"""A service that saves the model's answer outside any tool."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.project import eventually, free_port, http
from support.world import call, say

SAVE = """
import sqlite3
with sqlite3.connect("chat.db") as database:
    database.execute("insert into messages values (?)", [reply["content"]])
"""
POST = 'sent = send(os.environ["SERVICE_URL"] + "/posts", {"text": reply["content"]})\n'


def with_ending(project, code):
    with closing(sqlite3.connect(project.dir / "chat.db")) as database:
        database.execute("create table messages(text)")
    project.write("agent.py", project.read("agent.py") + code)


def test_a_changed_answer_is_captured_and_never_saved(project, world, desk):
    with_ending(project, SAVE + POST)
    desk.record(ticket=[say("No idea")])
    project.cli("expect", *desk.ids(), "--answer", "Done")
    desk.new["ticket"], before = [say("Done")], project.files()
    pair = desk.experiment("--system", "Be bold.")["ticket"]
    assert pair["outcome"] == "better" and "was not sent" in pair["notes"][0]
    assert project.files() == before and world.received("/posts") == []


@pytest.mark.thorough
@pytest.mark.parametrize(
    "ending",
    [
        f"if reply['content'] == 'Done': {POST}",
        POST + "assert sent or reply['content'] != 'Done'\n",
        POST + 'send(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request)\n',
    ],
    ids=["a new write", "a failure after the invented answer", "a model call after it"],
)
def test_a_write_that_is_new_or_whose_answer_may_matter_leaves_the_run_incomplete(
    project, world, desk, ending
):
    with_ending(project, ending)
    desk.record(ticket=[say("No idea")])
    desk.new["ticket"] = [say("Done")]
    pair = desk.experiment("--system", "Be bold.", code=3)["ticket"]
    assert '/posts with the body {"text": "Done"}' in pair["withheld"][0] and world.received("/posts") == []


@pytest.mark.thorough
def test_a_fork_captures_it_too(project, world, desk):
    with_ending(project, SAVE)
    desk.record(ticket=[say("No idea")])
    desk.new["ticket"], before = [say("Done")], project.files()
    [fork] = json.loads(project.cli("fork", *desk.ids(), "--at", 1, "--system", "Be bold.", "--json").stdout)
    assert fork["status"] == "ok" and project.files() == before


@pytest.mark.thorough
def test_a_prompt_is_tried_on_a_turn_of_the_example_service(project, world, postgres, redis):
    world.turns = [call("order_status", order="A1"), say("No idea.")]
    shutil.copytree(Path(__file__).parents[2] / "examples/chat_service", project.dir, dirs_exist_ok=True)
    project.shell("python", "create_tables.py")
    url = f"http://127.0.0.1:{(port := free_port())}"
    with project.background("run", "uvicorn", "service:app", "--port", port, until=lambda: http(url)[0]):
        http(f"{url}/chats/c-1", b'{"text": "Where is A1?"}', {"content-type": "application/json"})
        [run] = eventually(lambda: project.json("ls", "--session", "c-1", "--where", "status = 'ok'"))
    project.cli("expect", run["id"], "--answer", "shipped")
    world.turns[-1] = say("It has shipped.")
    with postgres.stopped(), redis.stopped():
        report = project.cli("experiment", run["id"], "--system", "Be exact.", code=None).stdout
    assert report.startswith("better"), report
