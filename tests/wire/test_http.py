"""The one HTTP client: any status comes back, no redirect is followed, and time and size have limits."""

import os
import socket
import ssl
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from otel_agent_replay.wire import http
from otel_agent_replay.wire.http import NoHttpResponse


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Starts loopback servers that write these chunks as their response, and keep each request."""
    stopped = threading.Event()

    def start(*chunks, pause=0, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                server.requests.append((self.command, self.path, self.headers["authorization"], body))
                with suppress(OSError):
                    for chunk in chunks:
                        self.wfile.write(chunk)
                        if stopped.wait(pause):
                            break

            do_GET = do_POST = do_DELETE = respond

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start
        stopped.set()


def response(status, body=b"", headers=""):
    return f"HTTP/1.1 {status} Words\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body


@pytest.mark.parametrize("status", [200, 404, 503])
def test_any_status_comes_back_with_its_headers_and_body(serve, status):
    server = serve(response(status, b"reply", "retry-after: 3\r\n"))
    got = http.send(f"{server.url}/a?b", b"request", {"authorization": "Bearer t0k"}, timeout=30)
    assert (got.status, got.reason, got.headers["Retry-After"], got.body) == (status, "Words", "3", b"reply")
    assert got.is_success == (status == 200)
    assert server.requests == [("POST", "/a?b", "Bearer t0k", b"request")]


def test_the_method_is_get_without_a_body_unless_one_is_named(serve):
    server = serve(response(200))
    http.send(server.url, timeout=30)
    http.send(server.url, method="DELETE", timeout=30)
    assert [method for method, *_ in server.requests] == ["GET", "DELETE"]


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_never_followed(serve, status):
    elsewhere = serve(response(200))
    server = serve(response(status, headers=f"location: {elsewhere.url}\r\n"))
    assert http.send(server.url, headers={"authorization": "Bearer t0k"}, timeout=30).status == status
    assert elsewhere.requests == []


def test_only_http_urls_are_opened(tmp_path):
    (path := tmp_path / "file").write_text("content")
    with pytest.raises(NoHttpResponse):
        http.send(path.as_uri(), timeout=30)


def test_proxy_variables_are_honoured(serve, monkeypatch):
    proxy, server = serve(response(200, b"proxy")), serve(response(200, b"direct"))
    monkeypatch.setenv("http_proxy", proxy.url)
    assert http.send(f"{server.url}/a", timeout=30).body == b"proxy"
    assert proxy.requests == [("GET", f"{server.url}/a", None, b"")]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert http.send(server.url, timeout=30).body == b"direct"


def test_a_private_authority_is_trusted_only_when_it_is_given(serve):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").configure_cert(serving := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    server = serve(response(200), tls=serving)
    with pytest.raises(NoHttpResponse) as raised:
        http.send(server.url, timeout=30)
    assert isinstance(raised.value.cause, ssl.SSLCertVerificationError)
    assert http.send(server.url, timeout=30, tls=trusting).status == 200


@pytest.mark.parametrize(
    ("status", "limits", "expected"),
    [
        (200, {"max_bytes": 2}, b"ab"),
        (500, {"max_bytes": 2}, b"ab"),
        (200, {"max_error_bytes": 3}, b"abcdef"),
        (500, {"max_error_bytes": 3}, b"abc"),
    ],
)
def test_a_body_is_read_up_to_its_limit(serve, status, limits, expected):
    assert http.send(serve(response(status, b"abcdef")).url, timeout=30, **limits).body == expected


def test_a_body_that_is_not_wanted_is_not_waited_for(serve):
    server = serve(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", pause=60)
    assert http.send(server.url, timeout=5, max_bytes=0).status == 200


@pytest.mark.parametrize("max_bytes", [None, 100])
def test_a_body_that_is_cut_short_is_no_response(serve, max_bytes):
    with pytest.raises(NoHttpResponse, match="IncompleteRead"):
        http.send(serve(response(200, b"abcdef")[:-1]).url, timeout=30, max_bytes=max_bytes)


def test_an_app_that_debugs_its_own_requests_does_not_print_ours(serve, monkeypatch, capsys):
    monkeypatch.setattr("http.client.HTTPConnection.debuglevel", 1)  # which urllib obeys from Python 3.12 on
    assert http.send(serve(response(200, b"ok")).url, timeout=30).status == 200
    assert capsys.readouterr().out == ""


def test_a_silent_server_times_out(serve):
    with pytest.raises(NoHttpResponse) as raised:
        http.send(serve(b"", pause=60).url, timeout=0.1)
    assert raised.value.timed_out


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_the_deadline_stops_a_server_that_answers_a_byte_at_a_time(serve, start):
    server, started = serve(start, *[b"H"] * 2000, pause=0.02), time.monotonic()
    with pytest.raises(NoHttpResponse) as raised:
        http.send(server.url, timeout=30, deadline=0.2)
    assert raised.value.timed_out and raised.value.detail and time.monotonic() - started < 20


def test_a_failure_quotes_neither_the_request_nor_the_server(serve):
    server = serve(b"s3cret\r\n")
    for path, headers in ("/s3cret", {}), ("/s3cret here", {}), ("/", {"authorization": "s3cret\nx"}):
        with pytest.raises(NoHttpResponse) as raised:
            http.send(server.url + path, headers=headers, timeout=30)
        assert "s3cret" not in str(raised.value) and not raised.value.timed_out


def test_posted_json_comes_back_parsed_and_with_the_key_hidden(serve):
    server = serve(response(401, b'{"error": "no such key: sk-12345678"}'))
    reply = http.post_json(server.url, {"a": 1}, {}, "sk-12345678", 30)
    assert (list(reply.body), server.requests[0][-1]) == (["error"], b'{"a": 1}')
    assert reply.describe() == 'HTTP 401: {"error": "no such key: [the key]"}'


def test_posting_json_to_a_closed_port_gives_the_cause():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    reply = http.post_json(url, {}, {}, "", 30)
    assert reply.status == 0 and "Connection refused" in reply.describe()
