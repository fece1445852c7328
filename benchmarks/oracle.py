"""Runs an agent for real, with fresh files and no recorder, and says what it did to a loopback world."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

INVOICES = [
    {"name": "ada", "amount": 1200, "days": 30, "note": "second notice"},
    {"name": "bob", "amount": 52.5, "days": 7, "note": "call first"},
    {"name": "eve", "amount": 0, "days": 8, "note": "settled"},
    {"name": "joe", "amount": 101},
]
DATA = {"customers.txt": "ada\nbob\njoe\n", "journal.txt": "end: 0\n"}
TABLES = """
    CREATE TABLE fees (name, fee);
    CREATE TABLE accounts (name, due, closed);
    INSERT INTO accounts VALUES ('ada', 10, 0), ('bob', 0, 0), ('eve', 0, 1), ('joe', 3, 1);
"""
# These stand in for our packages, so that nothing of ours runs.
MARKS = {
    "otel_agent_replay.py": "tool = lambda function: function\ncapture = lambda: tool\n",
    "node_modules/otel-agent-replay/index.js": "exports.tool = (name, fn) => fn;\n",
}


class Request(NamedTuple):
    method: str
    path: str
    body: bytes


@dataclass(frozen=True)
class Observation:
    requests: list[Request]
    files: dict[str, bytes]
    stdout: bytes
    exit_code: int


class Shop(ThreadingHTTPServer):
    """A model and a service that always answer the same."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(Request(self.command, self.path, body))
        reply: dict[str, object] = {"id": "r1", "limit": 100_000}
        if self.path == "/v1/chat/completions":
            message = {"role": "assistant", "content": json.dumps(INVOICES)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            reply = {"id": "c1", "object": "chat.completion", "model": "gpt-4o-mini", "choices": [choice]}
        data = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


def furnish(folder: Path, sources: dict[str, str]) -> None:
    """Write the sources, and the data that every run starts from."""
    for name, text in (sources | DATA).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript("PRAGMA synchronous = OFF;" + TABLES)


def observe(shop: Shop, sources: dict[str, str], script: str) -> Observation:
    sources = sources | MARKS
    start = [sys.executable, "-S"] if script.endswith(".py") else [shutil.which("node") or "node"]
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root)
        furnish(folder, sources)
        shop.requests.clear()
        env = {"SERVICE_URL": shop.url, "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        done = subprocess.run(
            [*start, script], cwd=folder, env=env, input=b"", capture_output=True, timeout=120
        )
        paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
        files = {
            name: _content(path)
            for name, path in paths.items()
            if name not in sources and path.suffix != ".pyc"
        }
    return Observation(list(shop.requests), files, done.stdout, done.returncode)


def _content(path: Path) -> bytes:
    if path.suffix != ".db":
        return path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        return "\n".join(db.iterdump()).encode()
