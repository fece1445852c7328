"""A secret that a later step gives away leaves the whole stored run, which still replays."""

import pytest
from support.project import eventually

SECRET = "Tr0ub4dor"
PYTHON_AGENT = """
    import json, os, sys, urllib.request
    import otel_agent_replay

    @otel_agent_replay.tool
    def sign_in(user, password):
        return "Welcome"

    def ask(text):
        messages.append({"role": "user", "content": text})
        body = json.dumps({"model": "m", "messages": messages}).encode()
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        messages.append(json.load(reply)["choices"][0]["message"])

    messages, task = [], open("task.txt").read().strip()
    ask(task)
    greeting = sign_in("bo", task.split()[-1])
    if sys.argv[1:]:
        ask(greeting)
    """
NODE_AGENT = """
    import { readFileSync } from "node:fs";
    const task = readFileSync("task.txt", "utf8").trim();
    const post = (url, body) => fetch(url, { method: "POST", body: JSON.stringify(body) }).then((r) => r.text());
    await post(`${process.env.OPENAI_BASE_URL}/chat/completions`, { model: "m", messages: [{ role: "user", content: task }] });
    await post(new URL("/sign-in", process.env.OPENAI_BASE_URL), { password: task.split(" ").at(-1) });
    """
COMMANDS = {
    "sent again": ("python", "agent.py", "again"),
    "never sent again": ("python", "agent.py"),
    "node": ("node", "agent.mjs"),
}


@pytest.fixture(autouse=True)
def agents(project):
    project.write("agent.py", PYTHON_AGENT)
    project.write("agent.mjs", NODE_AGENT)
    project.write("task.txt", f"sign in as bo, {SECRET}\n")


def check_is_clean_and_replays(project, command, **options):
    spans = str(project.json("sql", "select * from spans", **options))
    assert SECRET not in spans and "sign in as bo, __REDACTED_" in spans
    project.offline("replay", "last", "--", *command, **options)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_password_in_the_task_is_not_in_the_store(project, command):
    project.record(*command)
    check_is_clean_and_replays(project, command)


def test_nor_in_a_collectors(project, tmp_path):
    command = COMMANDS["never sent again"]
    with project.collector() as collector:
        remote = {"AGENT_REPLAY_SERVER": collector.url, "AGENT_REPLAY_HOME": str(tmp_path / "laptop")}
        project.cli("run", *command, env=remote)
        eventually(lambda: [run for run in project.json("ls", env=remote) if run["status"] == "ok"])
        check_is_clean_and_replays(project, command, env=remote)
