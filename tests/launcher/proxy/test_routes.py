"""Which variables the proxy takes over, and whom it serves. No address here is called."""

import os
import socket
import sys

import pytest

from otel_agent_replay.launcher.proxy.peers import is_another_user
from otel_agent_replay.launcher.proxy.routes import Routes, addresses

BEDROCK = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("environ", "name", "address"),
    [
        ({}, "OPENAI_BASE_URL", "https://api.openai.com/v1"),
        ({"OPENAI_API_BASE": "https://gate.example/v1"}, "OPENAI_BASE_URL", None),
        ({"AZURE_OPENAI_ENDPOINT": "https://a.example/"}, "AZURE_OPENAI_ENDPOINT", "https://a.example/"),
        ({"OLLAMA_HOST": "box.example"}, "OLLAMA_HOST", "http://box.example:11434"),
        ({"OLLAMA_HOST": ":8"}, "OLLAMA_HOST", "http://127.0.0.1:8"),
        ({"OPENAI_BASE_URL": "unix:///run/model"}, "OPENAI_BASE_URL", None),
        ({BEDROCK: "https://b.example"}, BEDROCK, None),
        ({"SHOP_BASE_URL": "https://shop.example"}, "SHOP_BASE_URL", None),
        ({"LLM_URL": "https://llm.example"}, "LLM_URL", "https://llm.example"),
    ],
)
def test_where_a_variable_leads(environ, name, address, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_PROXY_VARIABLES", "LLM_URL")
    assert addresses(environ)[0].get(name) == address


def test_an_address_in_dotenv_is_not_overruled(tmp_path):
    (tmp_path / ".env").write_text("\ufeffOPENAI_BASE_URL=https://gate.example/v1\r\n")
    found, [problem] = addresses({})
    assert "OPENAI_BASE_URL" not in found and "OPENAI_API_BASE" not in found and "Export it" in problem


def test_an_address_keeps_its_user_path_and_query():
    routes = Routes({"A": "https://bo:pw@gate.example/team/v1/?version=2"}, 9)
    target = routes.variables["A"].removeprefix("http://bo:pw@127.0.0.1:9")
    assert routes.upstream(target) == "https://gate.example/team/v1/?version=2"
    assert routes.upstream(target.replace("?", "%252e%252e/?")) is None


@pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root on Linux can be another user"
)
def test_another_user_is_told_from_this_one():
    def connected_by(uid):
        os.seteuid(uid)
        try:
            client = socket.socket()
        finally:
            os.seteuid(0)
        with client, socket.create_server(("127.0.0.1", 0)) as server:
            client.connect(server.getsockname())
            return is_another_user(client.getsockname(), server.getsockname())

    assert (connected_by(0), connected_by(12345)) == (False, True)
