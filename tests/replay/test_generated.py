"""Agents put together at random replay exactly and harmlessly, and a change to one request is caught."""

import random
import re

import pytest
from support.world import call, say

PRELUDE = """
    import asyncio, datetime, json, os, random, subprocess, threading, time, urllib.request, uuid
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    import httpx2, requests

    URL, calls = os.environ["SERVICE_URL"], []
    client = httpx2.Client(base_url=URL)

    def post(path, body):
        return json.load(urllib.request.urlopen(URL + path, json.dumps(body).encode()))

    def send_email(to):
        calls.append(to)
        with open(Path.home() / "effects", "a") as effects:
            effects.write("sent")
        return post("/email", {"to": to, "id": uuid.uuid4().hex})

    def ask(text):
        messages = [{"role": "user", "content": text}]
        tools = [{"type": "function", "function": {"name": "send_email"}}]
        while True:
            body = {"model": "gpt-4o", "messages": messages, "tools": tools}
            message = post("/v1/chat/completions", body)["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            asked = message["tool_calls"][0]
            result = send_email(**json.loads(asked["function"]["arguments"]))
            messages += [message, {"role": "tool", "tool_call_id": asked["id"], "content": str(result)}]

    def through_a_file(text):
        path = Path(f"{uuid.uuid4()}.txt")
        path.write_text(text)
        return path.read_text()

    def shell(text):
        script = "echo ran >> $HOME/effects; echo $$; cat"
        return subprocess.run(["sh", "-c", script], input=text, capture_output=True, text=True).stdout

    async def async_post(text):
        async with httpx2.AsyncClient(verify=False) as client:
            return (await client.post(URL + "/async", content=text)).text

    def pooled(*jobs):
        with ThreadPoolExecutor(2) as pool:
            return str([future.result() for future in [pool.submit(job) for job in jobs]])

    def threaded(*jobs):
        results = [None] * len(jobs)
        def work(at):
            results[at] = jobs[at]()
        threads = [threading.Thread(target=work, args=(at,)) for at in range(len(jobs))]
        for action in "start", "join":
            for thread in threads:
                getattr(thread, action)()
        return str(results)

    def gathered(*jobs):
        async def task(job):
            return await async_post(await asyncio.to_thread(job))
        async def main():
            return await asyncio.gather(*map(task, jobs))
        return str(asyncio.run(main()))
"""
READS = [
    "str(time.time())",
    "datetime.datetime.now().isoformat()",
    "str(random.random())",
    "uuid.uuid4().hex",
    "Path('notes.txt').read_text()",
    "'the same each time'",
]
REQUESTS = [
    "ask({})",
    "shell({})",
    "str(post('/urllib', {{'text': {}}}))",
    "requests.put(URL + '/requests', data={}).text",
    "client.post('/httpx', data={{'text': {}}}).text",
]


def expression(chance, depth):
    if depth == 0:
        return chance.choice(READS)
    kind = chance.random()
    if kind < 0.35:
        jobs = [f"lambda: {expression(chance, depth - 1)}" for _ in range(chance.randint(2, 3))]
        jobs += jobs[: chance.randint(0, 1)]
        return f"{chance.choice(['pooled', 'threaded', 'gathered'])}({', '.join(jobs)})"
    if kind < 0.45:
        return f"through_a_file({expression(chance, depth - 1)})"
    return chance.choice(REQUESTS).format(f"'mark ' + {expression(chance, depth - 1)}")


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(3, 8))]
)
def test_a_generated_agent(project, world, seed):
    chance = random.Random(seed)
    world.turns, world.jitter = [call("send_email", to="ada"), say("Done {nonce}")], 0.01
    body = "".join(f"print({expression(chance, chance.randint(1, 3))})\n" for _ in range(8))
    project.write("notes.txt", "as recorded")
    project.write("../effects", "")
    project.write("agent.py", PRELUDE, body, "print(calls)")
    run = project.record("agent.py")
    effects = project.read("../effects")
    project.write("notes.txt", "edited since")
    project.reproduces(run)

    mark = chance.choice(list(re.finditer("mark", body)))
    project.write("agent.py", PRELUDE, body[: mark.start()] + "mork" + body[mark.end() :])
    assert "mork" in str(project.diverges(run)["actual"])
    assert project.read("../effects") == effects
