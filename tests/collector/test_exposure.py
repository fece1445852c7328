"""By default a collector shows its runs neither to the network nor to the machine's other users."""

import os
import socket
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from support.exports import PROTOBUF, request

from agent_replay_collector.local_users import is_own_user
from otel_agent_replay.admin import tokens

NOBODY = 65534
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a peer's user")


def test_clear_text_beyond_loopback_is_refused(project):
    tokens.create(str(project.home), "admin")
    refused = project.cli("serve", "--host", "0.0.0.0", "--http-port", 0, "--grpc-port", 0, code=2)
    assert "--tls-cert" in refused.stderr and "--allow-plaintext" in refused.stderr


@on_linux
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can open a socket as another user")
def test_another_local_user_may_send_spans_but_needs_a_token_to_read(project):
    def status(user, method, path, body=None, headers=None):
        os.seteuid(user)
        try:
            client = socket.socket()  # which belongs to the user who made it
        finally:
            os.seteuid(0)
        with client:
            client.connect(("127.0.0.1", port))
            connection = HTTPConnection("127.0.0.1", port)
            connection.sock = client
            connection.request(method, path, body, headers or {})
            return connection.getresponse().status

    with project.collector() as collector:
        port = urlsplit(collector.url).port
        assert status(0, "GET", "/api/v1/runs") == 200
        for method, path in ("GET", "/api/v1/runs"), ("POST", "/api/v1/sql"), ("DELETE", "/api/v1/runs/x"):
            assert status(NOBODY, method, path) == 403
        assert status(NOBODY, "POST", "/v1/traces", request(1), PROTOBUF) == 200
        assert status(NOBODY, "GET", "/healthz") == status(NOBODY, "GET", "/metrics") == 200
        bearer = {"authorization": f"Bearer {tokens.create(str(project.home), 'read')[1]}"}
        assert status(NOBODY, "GET", "/api/v1/runs", headers=bearer) == 200


@on_linux
@pytest.mark.parametrize(
    ("host", "dialled"), [("127.0.0.1",) * 2, ("127.0.0.1", "::ffff:127.0.0.1"), ("::1",) * 2]
)
def test_a_peer_is_known_in_either_family_and_only_while_its_socket_is_open(host, dialled):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        client = socket.create_connection((dialled, listener.getsockname()[1]))
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listener, listener.accept()[0] as accepted:
        ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
        with client:
            assert is_own_user(*ends)
        assert not is_own_user(*ends)
