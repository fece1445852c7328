"""Changed requests to the proxy. Under the tests' strict mode, a fault of its own would exit 70."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

ROUNDS = 30 * int(os.environ.get("FUZZ_SCALE", 1))

CLIENT = r"""
import json, os, random, socket, sys
from contextlib import suppress
from urllib.parse import urlsplit
from mutating import damaged, mutated

url = urlsplit(os.environ["OPENAI_BASE_URL"])
ASK = {
    "model": "m", "temperature": 1, "user": "u", "tools": [{"type": "function", "function": {"name": "f"}}],
    "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
}

def send(body, change=lambda head: head):
    lines = [
        f"POST {url.path}/chat/completions?a=1 HTTP/1.1", "Host: here", "Connection: close",
        "Authorization: Bearer abcdefgh", "Content-Type: application/json; charset=utf-8",
        "Accept-Encoding: gzip;q=1", "Content-Encoding: identity", "X-Stainless-Retry-Count: 0",
    ]
    head = change("\r\n".join(lines).encode()) + b"\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection((url.hostname, url.port), 60) as proxy, suppress(ConnectionError):
        proxy.sendall(head + body)
        return proxy.makefile("rb").readline()

for seed in range(int(sys.argv[1])):
    rng = random.Random(seed)
    send(json.dumps(mutated(ASK, rng)).encode())
    send(json.dumps(ASK).encode(), lambda head: damaged(head, rng).replace(b"\r\n\r\n", b"\r\n").strip())
print(send(json.dumps(ASK).encode()))
"""


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}")

    def log_message(self, *_):
        pass


def test_no_request_breaks_the_proxy_or_its_recording(project):
    project.write("client.py", CLIENT)
    project.write("mutating.py", (Path(__file__).parents[2] / "support/mutating.py").read_text())
    with HTTPServer(("127.0.0.1", 0), Provider) as provider:
        Thread(target=provider.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}"
        try:
            env = {"OPENAI_BASE_URL": f"{url}/v1", "OLLAMA_HOST": url}
            run = project.record("--proxy", "--", sys.executable, "client.py", ROUNDS, env=env)
        finally:
            provider.shutdown()
    assert "200 OK" in run["stdout"]
    assert run["model_calls"] > ROUNDS / 2
