"""A real read ends at its limits, whatever kind of message the server goes on sending."""

from types import SimpleNamespace

import pytest

from otel_agent_replay.attempts import postgres_reader
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.hooks.databases.postgres.messages import message


def query_a_server_of_endless_notices():
    notice = message(b"N", b"M", b"x" * 60_000, b"\0\0")
    server = postgres_reader._Server(SimpleNamespace(sendall=len, recv=lambda size: notice))
    server.query({"statement": "SELECT chatter()"}, {})


def test_notices_count_towards_the_size():
    with pytest.raises(AgentReplayError, match="Fetch less"):
        query_a_server_of_endless_notices()


def test_notices_do_not_extend_the_time(monkeypatch):
    monkeypatch.setattr(postgres_reader, "REAL_READ_SECONDS", -1)
    with pytest.raises(TimeoutError):
        query_a_server_of_endless_notices()
