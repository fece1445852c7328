"""One recording through the proxy, of a client that does everything awkward, and its replay."""

import gzip
import json
import shutil
import socketserver
import ssl
import sys
import threading
from pathlib import Path

import pytest
import trustme
from support.project import API_KEY, Project
from support.world import Handler, World, call, say


def script(world, other):
    going_on, meeting = threading.Event(), threading.Barrier(4, timeout=30)
    world.was_hung_up_on = threading.Event()

    def slowly():
        yield b"first\n"
        yield b"second" if going_on.wait(30) else b"the first was held back"

    def endless(handler):
        def pieces():
            yield b"one\n"
            handler.rfile.read(1)
            world.was_hung_up_on.set()

        handler.stream(pieces())

    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n")
        handler.close_connection = True

    routes = {
        "zipped": lambda h: h.send(
            200, gzip.compress(f"plain {API_KEY}".encode()), headers={"content-encoding": "gzip"}
        ),
        "slow": lambda h: h.stream(slowly()),
        "go-on": lambda h: (going_on.set(), h.send(200, b"")),
        "endless": endless,
        "cut": cut,
        "silent": lambda h: setattr(h, "close_connection", True),
        "meet": lambda h: (meeting.wait(), h.send(200, h.received.raw.upper())),
        "near": lambda h: h.send(307, b"", headers={"location": "/v1/models?a=1"}),
        "far": lambda h: h.send(307, b"", headers={"location": f"{other.url}/v1"}),
    }
    world.routes = {f"/v1/{name}": route for name, route in routes.items()}
    world.turns = [call("main"), say("Hello {nonce}")]


class Gateway(socketserver.StreamRequestHandler):
    """A company's proxy, which ends the tunnel itself as the provider."""

    def handle(self):
        self.server.asked = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as secured:
            Handler(secured, self.client_address, self.server)


def gateway(project):
    server, authority = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Gateway), trustme.CA()
    server.world, server.tls = World(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("model.test").configure_cert(server.tls)
    authority.cert_pem.write_to_path(project.dir / "ca.pem")
    project.env |= {
        "ANTHROPIC_BASE_URL": "https://model.test",
        "HTTPS_PROXY": f"http://bo:pw@127.0.0.1:{server.server_address[1]}",
        "SSL_CERT_FILE": "ca.pem",
    }
    threading.Thread(target=server.handle_request, daemon=True).start()
    return server


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    world, other = World(), World()
    script(world, other)
    project = Project(tmp_path_factory.mktemp("proxy"), world)
    project.env["OTHER_URL"] = other.url
    project.gateway = gateway(project)
    shutil.copy(Path(__file__).with_name("client.py"), project.dir)
    run = project.record("--proxy", sys.executable, "-S", "client.py", stdin="typed")
    yield project, run, json.loads(run["stdout"]), other
    world.close()
    other.close()
    project.gateway.world.close()
    project.gateway.server_close()


def test_the_agent_sees_what_the_provider_sent(recorded):
    project, _, seen, _ = recorded
    assert seen["chunked"].encode() == project.world.requests[1].response
    assert (seen["stdin"], seen["head"], seen["zipped"], seen["kept alive"]) == ("typed", "", "plain", True)
    assert seen["continue"] == "HTTP/1.1 100 Continue\r\n\r\n"
    assert seen["as it arrives"] == ["first\n", 200, "second"]
    assert seen["together"] == {"a": "A", "b": "B", "c": "C", "d": "D"}


def test_failures_and_hang_ups_pass_through(recorded):
    project, run, seen, _ = recorded
    assert (seen["cut"], seen["silent"]) == (["IncompleteRead", "half"], ["RemoteDisconnected", ""])
    assert project.world.was_hung_up_on.wait(60)
    assert [step["name"].rpartition("/")[2] for step in run["steps"] if step["error"]] == ["cut", "silent"]


def test_the_provider_gets_the_key_and_the_store_does_not(recorded):
    project, run, _, _ = recorded
    first, _, _, zipped, expecting = project.world.requests[:5]
    assert first.headers["authorization"] == f"Bearer {API_KEY}"
    assert zipped.headers["accept-encoding"] == "gzip"
    assert not {"expect", "upgrade"} & expecting.headers.keys()
    assert API_KEY.encode() not in project.stored_bytes() and API_KEY not in json.dumps(run)
    assert (run["agent"], run["model_calls"]) == ("client", 4)


def test_tls_goes_through_the_companys_proxy(recorded):
    project, _, seen, _ = recorded
    assert seen["over TLS"] == "message"
    assert (
        project.gateway.asked.startswith(b"CONNECT model.test:443 ")
        and b"Basic Ym86cHc=" in project.gateway.asked
    )


def test_nothing_leads_anywhere_else(recorded):
    project, _, seen, other = recorded
    assert (seen["tricks"], seen["signed"], seen["host"]) == ([403] * 7 + [407] * 2, 400, 200)
    assert seen["garbage"].startswith("HTTP/1.1 400")
    assert seen["redirects"] == ["BASE/models?a=1", f"{other.url}/v1"]
    assert other.requests == []
    assert {f"http://{request.headers['host']}" for request in project.world.requests} == {project.world.url}


def test_it_replays_without_keys_or_addresses_and_says_what_is_real(recorded):
    project, run, _, other = recorded
    assert [gap.split()[:3] for gap in run["gaps"]] == [
        ["Only", "this", "agent's"],
        ["A", "call", "was"],
        ["A", "signed", "call"],
    ]
    said = project.reproduces(run, stdin="typed", env={"OPENAI_BASE_URL": other.url}).stderr
    assert "A replay runs its tools again" in said.splitlines()[0]
    assert other.requests == []
