"""The reader of `--allow-reads` meets a server whose sign-in is damaged. FUZZ_SCALE=100 tries more seeds."""

import os
import random
from types import SimpleNamespace

import pytest
from support.mutating import damaged

from otel_agent_replay.attempts import postgres_reader
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.hooks.databases.postgres.messages import message

STEPS = [(3, b""), (5, b"salt"), (10, b"SCRAM-SHA-256\0\0"), (11, b"r=nonce,s=c2FsdA==,i=1"), (12, b"v=AA==")]


@pytest.fixture
def sign_in(monkeypatch):
    def attempt(*bodies):
        pieces = [b"", *(message(b"R", body) for body in reversed(bodies))]
        connection = SimpleNamespace(sendall=len, recv=lambda size: pieces.pop(), close=list)
        monkeypatch.setattr(postgres_reader, "_connect", lambda options: connection)
        postgres_reader.read({"connection": {"user": "me", "password": "secret"}})

    return attempt


def test_a_damaged_sign_in_gives_an_error_with_the_next_step(sign_in):
    for seed in range(300 * int(os.environ.get("FUZZ_SCALE", 1))):
        rng = random.Random(seed)
        bodies = [step.to_bytes(4) + data for step, data in STEPS[rng.randrange(4) :]]
        with pytest.raises(AgentReplayError, match="Check that the server is up"):
            sign_in(*(damaged(body, rng) if rng.random() < 0.5 else body for body in bodies))


def test_a_server_cannot_keep_the_reader_hashing(sign_in):
    with pytest.raises(AgentReplayError, match="rounds of hashing"):
        sign_in(b"\0\0\0\x0br=nonce,s=c2FsdA==,i=2000000000")
