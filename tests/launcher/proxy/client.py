"""An agent without hooks that uses HTTP in every way that the proxy has to bear. It prints what it saw."""

import gzip
import json
import os
import socket
import sys
import threading
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

BASE = urlsplit(os.environ["OPENAI_BASE_URL"])
PREFIX, CHAT = BASE.path.removesuffix("/v1"), f"{BASE.path}/chat/completions"
KEY = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
seen = {"stdin": sys.stdin.read()}


def question(text, **more):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]} | more).encode()


def ask(path, body=None, headers=(), connection=None, method=None):
    connection = connection or HTTPConnection(BASE.netloc)
    connection.request(method or ("POST" if body else "GET"), path, body, KEY | dict(headers))
    return connection.getresponse()


def raw(*lines):
    connection = socket.create_connection((BASE.hostname, BASE.port))
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection, connection.makefile("rb")


kept = HTTPConnection(BASE.netloc)
tools = [{"type": "function", "function": {"name": "main", "description": "A name that the host has too"}}]
reply = json.load(ask(CHAT, question("plain", tools=tools), connection=kept))["choices"][0]["message"]
first, result = kept.sock, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "done"}
body = question("", messages=[{"role": "user", "content": "plain"}, reply, result], tools=tools, stream=True)
seen["chunked"] = ask(CHAT, iter([body[:9], body[9:]]), connection=kept).read().decode()
seen["head"] = ask(f"{BASE.path}/zipped", connection=kept, method="HEAD").read().decode()
zipped = ask(f"{BASE.path}/zipped", headers={"accept-encoding": "gzip, unreadable"}, connection=kept)
seen["zipped"] = gzip.decompress(zipped.read()).decode().split()[0]
seen["kept alive"] = kept.sock is first

body = question("expecting")
connection, answers = raw(f"POST {CHAT} HTTP/1.1", "Host: x", "Expect: 100-continue", f"Content-Length: {len(body)}", "Connection: close, Upgrade", "Upgrade: h2c")  # fmt: skip
seen["continue"] = (answers.readline() + answers.readline()).decode()
connection.sendall(body)
seen["expecting"] = json.loads(answers.read().partition(b"\r\n\r\n")[2])["id"]

stream = ask(f"{BASE.path}/slow")
seen["as it arrives"] = [stream.readline().decode(), ask(f"{BASE.path}/go-on").status, stream.read().decode()]

stream = ask(f"{BASE.path}/endless")
seen["hung up"] = stream.readline().decode()
stream.close()

for name in "cut", "silent":
    try:
        seen[name] = ask(f"{BASE.path}/{name}").read().decode()
    except (HTTPException, OSError) as error:
        seen[name] = [type(error).__name__, getattr(error, "partial", b"").decode()]

together = seen["together"] = dict.fromkeys("abcd")
threads = [
    threading.Thread(
        target=lambda name=name: together.update({name: ask(f"{BASE.path}/meet", name).read().decode()})
    )
    for name in together
]
[thread.start() for thread in threads]
[thread.join() for thread in threads]

seen["redirects"] = [
    ask(f"{BASE.path}/{name}").headers["location"].replace(BASE.geturl(), "BASE") for name in ("near", "far")
]
other = urlsplit(os.environ["OTHER_URL"])
tricks = ["/v1/models", f"{PREFIX}/admin", f"{PREFIX}/v1x", f"{BASE.path}/../admin", f"{BASE.path}/%2e%2E/admin", f"{PREFIX}@{other.netloc}/v1", f"/{BASE.path}", other.geturl() + BASE.path]  # fmt: skip
seen["tricks"] = [ask(path).status for path in tricks] + [ask(other.netloc, method="CONNECT").status]
seen["garbage"] = raw("\x16\x03 hello")[1].readline().decode()
seen["signed"] = ask(CHAT, question("signed"), {"authorization": "AWS4-HMAC-SHA256 x"}).status
seen["host"] = ask(f"{BASE.path}/go-on", headers={"host": other.netloc}).status
anthropic = urlsplit(os.environ["ANTHROPIC_BASE_URL"]).path
seen["over TLS"] = json.load(ask(f"{anthropic}/v1/messages", question("secure", max_tokens=9)))["type"]
print(json.dumps(seen))
