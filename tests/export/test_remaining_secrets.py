"""A secret that was stored before a step gave it away is in no export, and the bundle still replays."""

import io

import pytest
from support.project import http

from otel_agent_replay.wire import bundle

SECRET = "Tr0ub4dor"
AGENT = """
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

    messages, task = [], sys.stdin.readline().strip()
    ask(task)
    ask(sign_in("bo", task.split()[-1]))
    """
NODE_AGENT = """
    import { readFileSync } from "node:fs";
    const [messages, task] = [[], readFileSync("task.txt", "utf8").trim()];
    for (const content of [task, JSON.stringify({ password: task.split(" ").at(-1) })]) {
      messages.push({ role: "user", content });
      const body = JSON.stringify({ model: "m", messages });
      const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, { method: "POST", body });
      messages.push((await reply.json()).choices[0].message);
    }
    """
TASK = f"sign in as bo, {SECRET}\n"


def check_is_clean_and_replays(project, content, command=("python", "agent.py")):
    text = repr(bundle.decode(io.BytesIO(content), "The bundle").traces)
    assert SECRET not in text and "sign in as bo, __REDACTED_" in text
    (project.dir / "clean.bundle").write_bytes(content)
    project.offline("replay", "clean.bundle", "--", *command)


@pytest.mark.parametrize("command", [("python", "agent.py"), ("node", "agent.mjs")], ids=["python", "node"])
def test_a_secret_in_the_task_is_in_no_export(project, command):
    project.write("agent.py", AGENT)
    project.write("agent.mjs", NODE_AGENT)
    project.write("task.txt", TASK)
    project.record(*command, stdin=TASK)
    project.cli("export", "last", "-o", "run.bundle")
    check_is_clean_and_replays(project, (project.dir / "run.bundle").read_bytes(), command)
    project.cli("export", "last", "-o", "run.md")
    assert SECRET not in project.read("run.md")


def test_a_collector_serves_a_shipped_run_without_it(project):
    project.write("agent.py", AGENT)
    with project.collector(env={"AGENT_REPLAY_HOME": str(project.dir.parent / "central")}) as collector:
        env = {"AGENT_REPLAY_SERVER": collector.url}
        project.cli("run", "agent.py", stdin=TASK, env=env)
        status, content = http(f"{collector.url}/api/v1/runs/last/bundle")
    assert status == 200
    check_is_clean_and_replays(project, content)
