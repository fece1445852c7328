"""A large JSON request or model reply is written in pieces, and is redacted and replayed as a small one is."""

import json

import pytest

from otel_agent_replay.config.limits import MIB
from otel_agent_replay.hooks.http.model_call import may_be_model_call

LATE, LONG, KEY = "Zq7Wm4Rt7Kq8vN2", "Xv5Lp9" * 1000, "ghp_" + "Kq8vN2" * 6
JWT = f"eyJ{'Hb3Jd6' * 20}.{'Nc2Fs8' * 200}.{'Ty4Gw1' * 9}"
PROSE = "Caf\xe9 \u20ac says so. " * 70_000


def reply(key, text):
    choice = {"index": 0, key: {"role": "assistant", "content": text}}
    return json.dumps(
        {"id": "chatcmpl-1", "model": "gpt-4o", "choices": [choice]}, ensure_ascii=False
    ).encode()


def events(pieces):
    return b"".join(b"data: %b\n\n" % reply("delta", piece) for piece in pieces)


def test_large_json_loses_its_secrets_and_replays(project, world):
    words = ["Some words. " * 20] * 1200
    replies = {
        "whole": reply("message", f"{LATE} {PROSE} {KEY} {PROSE} password={LATE}"),
        "events": events(words * 3),
        "spread": events([*words, *JWT, " ", *words, *words]),  # over the end of the first window
    }
    for name, body in replies.items():
        assert len(body) > MIB
        world.routes[f"/{name}/chat/completions"] = lambda handler, body=body: handler.send(200, body)
    world.routes["/rows"] = lambda handler: handler.send(200, b"stored")
    project.write("rows.py", "ROWS = [{'id': n, 'text': 'Caf\\xe9 says so. ' * 20} for n in range(4000)]")
    project.write(
        "agent.py",
        """
        import os, httpx2
        from rows import ROWS
        URL, late, long = os.environ["SERVICE_URL"], "3Hs6Dj1Ub5Ce9"[::-1], "9pL5vX"[::-1] * 200_000
        for body in {"rows": ROWS}, {"note": late, "rows": ROWS, "api_key": late}, {"secret": long}, ROWS:
            print(httpx2.post(URL + "/rows", json=body).text)
        print(httpx2.post(URL + "/rows", content=b'{"cut": "' + b"\\xff" * 1_100_000).text)
        for path, question in ("whole", "Hello " * 200_000), ("events", "Hello"), ("spread", "Hello"):
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": question}]}
            print(httpx2.post(f"{URL}/{path}/chat/completions", json=body).text.count("o"))
        """,
    )
    printed = project.cli("run", "agent.py").stdout
    spooled = b"".join(path.read_bytes() for path in project.home.glob("spool/*")).decode()
    assert [secret for secret in (LATE, "9eC5bU1jD6sH3", LONG, KEY) if secret in spooled] == []
    assert '\\"content\\": \\"N\\"' not in spooled
    run = project.json("show", "last") | {"stdout": printed}
    assert run["model_calls"] == 3
    project.reproduces(run)
    project.edit("rows.py", "range(4000)", "range(4001)")
    project.diverges(run)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/messages",
        "/model/anthropic.claude-v2/invoke",
        "/model/amazon.nova-pro-v1/converse-stream",
        "/v1beta/models/gemini-2.5-pro:generateContent",
        "/api/chat",
    ],
)
def test_a_large_request_to_any_model_is_still_parsed(path):
    assert may_be_model_call(path)
    assert not may_be_model_call("/v1/embeddings")
