"""The agents' client for the model and the shop. It is never mutated, so every request stays on loopback."""

import json
import os
import urllib.request


def call(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"{os.environ['SERVICE_URL']}/{path}", data, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def ask(question):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": question}]}
    return json.loads(call("v1/chat/completions", body)["choices"][0]["message"]["content"])
