"""The memory and CPU that recording adds to programs that move much data, or have many runs open.

python benchmarks/recorder_memory.py [CASE...]
"""

import json
import os
import sys

from measuring import scratch_project

MB = 1_000_000
PROGRAM = """
import asyncio, json, os, pathlib, subprocess, time, httpx2, requests
from otel_agent_replay import capture
URL = os.environ["SERVICE_URL"]

def download(path):
    with httpx2.stream("GET", URL + path) as response:
        for _ in response.iter_bytes():
            pass

def growing():
    for number in range(200):
        with open("log.txt", "a") as log:
            log.write(f"Line {number} of the log says so.\\n" * 700)
        pathlib.Path("log.txt").read_text()

def post_rows():
    rows = [{"id": number, "text": f"Row {number} says so. " * 10} for number in range(100_000)]
    httpx2.post(URL + "/ping", json={"rows": rows})

def ask(path, content):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": content}]}
    with httpx2.stream("POST", f"{URL}/{path}/chat/completions", json=body) as response:
        for _ in response.iter_bytes() if path == "events" else [json.loads(response.read())]:
            pass

@capture()
async def job(client):
    async with client.stream("GET", URL + "/small") as response:
        async for _ in response.aiter_bytes():
            await asyncio.sleep(0)

async def jobs():
    async with httpx2.AsyncClient(timeout=600) as client:
        await asyncio.gather(*(job(client) for _ in range(60)))

httpx2.get(URL + "/ping")
# Unlike `ru_maxrss`, this does not start from the peak of the process that started this one.
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
memory, cpu = peak(), time.process_time()
%s
httpx2.get(URL + "/ping")
print(peak() - memory, time.process_time() - cpu, time.process_time())
"""
CASES = {
    "documents": "sum(len(path.read_text()) for path in pathlib.Path('documents').iterdir())",
    "growing": "growing()",
    "text-download": "download('/text')",
    "binary-download": "download('/binary')",
    "requests": "for _ in requests.get(URL + '/text', stream=True).iter_content(65536): pass",
    "process": "for _ in subprocess.Popen(['seq', '5000000'], stdout=subprocess.PIPE).stdout: pass",
    "upload": "httpx2.post(URL + '/ping', content=(b'Some words. ' * 5000 for _ in range(500)))",
    "json-request": "post_rows()",
    "model-request": "ask('short', os.urandom(10_000_000).hex())",
    "model-reply": "ask('long', 'Hello')",
    "model-stream": "ask('events', 'Hello')",
    "concurrent": "asyncio.run(jobs())",
}


def spool_size(project):
    return sum(path.stat().st_size for path in project.home.glob("spool/*"))


def add_model_routes(routes):
    """Replies of a few bytes, of 20 MB, and of 100,000 events."""

    def reply(key, text):
        choice = {"index": 0, key: {"role": "assistant", "content": text}}
        return json.dumps({"id": "chatcmpl-1", "model": "gpt-4o", "choices": [choice]}).encode()

    bodies = {
        "short": lambda: reply("message", "Hello"),
        "long": lambda: reply("message", os.urandom(10 * MB).hex()),
        "events": lambda: b"".join(b"data: %b\n\n" % reply("delta", f" {n}") for n in range(100_000)),
    }
    for name, body in bodies.items():
        routes[f"/{name}/chat/completions"] = lambda handler, body=body: handler.send(200, body())


def main():
    with scratch_project() as project:
        routes, line = project.world.routes, b"The quick brown fox, number 12, jumps over a lazy dog.\n"
        routes["/ping"] = lambda handler: handler.send(200, b"pong")
        routes["/small"] = lambda handler: handler.send(200, line * (900_000 // len(line)))
        routes["/text"] = lambda handler: handler.send(200, line * (50 * MB // len(line)))
        routes["/binary"] = lambda handler: handler.send(200, os.urandom(50 * MB))
        add_model_routes(routes)
        for number in range(600):
            project.write(f"documents/{number}.txt", f"Document {number} says so. " * 4500)
        for name in sys.argv[1:] or CASES:
            project.write("app.py", PROGRAM % CASES[name])
            figures = []
            for run in lambda: project.shell(sys.executable, "app.py"), lambda: project.cli("run", "app.py"):
                project.write("log.txt", "")
                before = spool_size(project)
                figures.append([float(figure) for figure in run().stdout.split()])
            (bare_memory, bare_work, bare_cpu), (memory, work, cpu) = figures
            print(
                f"{name:16} {(memory - bare_memory) / MB:+5.0f} MB of memory, {cpu / bare_cpu:4.1f}x the "
                f"process's CPU ({work / bare_work:4.1f}x for this work), "
                f"{(spool_size(project) - before) / MB:4.0f} MB stored",
                flush=True,
            )


if __name__ == "__main__":
    main()
