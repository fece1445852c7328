"""Node's model-call detection and shipper give the same results as Python's on the same cases."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product

import pytest

from otel_agent_replay import providers
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.model.span import Span
from otel_agent_replay.shipper import address
from otel_agent_replay.shipper.errors import NotSent, SpansRefused
from otel_agent_replay.shipper.exporter import Exporter

PATHS = [
    "/v1/chat/completions",
    "/v1/chat/completions/",
    "/openai/deployments/mine/chat/completions",
    "/v1/responses",
    "/openai/v1/responses",
    "/survey/responses",
    "/v1/messages",
    "/rooms/1/messages",
    "/v1/messages/count_tokens",
    "/models/claude-x:rawPredict",
    "/models/claude-x:streamRawPredict",
    "/models/count-tokens:rawPredict",
    "/model/m/invoke",
    "/model/m/invoke-with-response-stream",
    "/v1/projects/p/locations/l/publishers/google/models/gemini-x:generateContent",
    "/models/m:streamGenerateContent",
    "/models/m:countTokens",
    "/model/arn%3Aaws%3Abedrock%3Aprofile%2Fus.m%3A0/converse",
    "/model/m/converse-stream",
    "/api/chat",
]
BODIES = [
    {"text": "hi"},
    {"messages": [{"text": "hi"}]},
    {"model": "m", "messages": []},
    {"model": 3, "messages": []},
    {"model": "m", "messages": "hi"},
    {"model": "m", "messages": [{"role": "user", "parts": []}]},
    {"anthropic_version": "v", "messages": []},
    {"input": "yes"},
    {"model": "m", "input": "yes"},
    {"model": "m", "previous_response_id": "r"},
    {"prompt": {"id": "p"}},
    {"contents": []},
    {"contents": {"parts": []}},
    {"contents": "hi"},
    {"promptVariables": {}},
    {"inputText": "hi"},
]
PROTOBUF = "application/x-protobuf"
RESPONSES = [
    (200, PROTOBUF, b"", "sent"),
    (200, PROTOBUF, b"\x0a\x02\x08\x01", "refused"),  # a partial success, with one span rejected
    (200, PROTOBUF, b"\x0a\x7f\x08", "not sent"),  # truncated
    (200, "text/html", b"Sign in", "not sent"),
    *((status, PROTOBUF, b"", "refused") for status in (400, 413)),
    *((status, PROTOBUF, b"", "not sent") for status in (302, 401, 403, 404, 429, 500, 503)),
]
ADDRESSES = {
    "http://collector:4318": "http://collector:4318",
    "https://collector/path/": "https://collector/path",
    "http://collector/v1/traces": "http://collector",
    "http://[::1]:4318": "http://[::1]:4318",
    "collector:4318": None,
    "ftp://collector": None,
    "http://": None,
    "http://collector:0": None,
    "http://collector:99999": None,
    "http://collector?a=1": None,
    "http://me:secret@collector": None,
    "http://cöllector": None,
}


def in_node(packages, function, cases):
    """Return the result of a JavaScript function for each case."""
    script = f"""(async () => {{
        const results = [];
        for (const each of JSON.parse(require("fs").readFileSync(0))) results.push(await ({function})(each));
        console.log(JSON.stringify(results));
    }})()"""
    done = subprocess.run(
        ["node", "-e", script], cwd=packages.parent, input=json.dumps(cases), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_same_requests_are_model_calls(packages):
    def detect(path, body):
        protocol = providers.detect(path, body)
        return protocol and {"protocol": protocol.name, "model": protocol.parse_request(path, body).model}

    cases = list(product(PATHS, BODIES))
    found = in_node(packages, "(each) => require('./src/core/hooks/http/protocols').detect(...each)", cases)
    assert [(case, got) for case, got in zip(cases, found, strict=True) if got != detect(*case)] == []
    assert len({each["protocol"] for each in found if each}) == 6


def test_the_same_collector_addresses_are_valid(packages, monkeypatch):
    def parse(server):
        monkeypatch.setenv("AGENT_REPLAY_SERVER", server)
        try:
            return address.configured().url
        except AgentReplayError:
            return None

    function = """(server) => {
        const settings = new (require('./src/core/config').Settings)({ AGENT_REPLAY_SERVER: server });
        try {
            return require('./src/sdk/shipper/address').configuredServer(settings).url;
        } catch (error) {
            if (error.name !== 'AgentReplayError') throw error;
        }
    }"""
    assert dict(zip(ADDRESSES, in_node(packages, function, list(ADDRESSES)), strict=True)) == ADDRESSES
    assert {server: parse(server) for server in ADDRESSES} == ADDRESSES


@pytest.fixture
def collector_urls():
    """One address on a loopback server for each of RESPONSES."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            status, content_type, body, _ = RESPONSES[int(self.path.split("/")[1])]
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/{number}" for number in range(len(RESPONSES))]
        server.shutdown()


def test_the_same_responses_acknowledge_a_shipment(packages, collector_urls):
    def send(url):
        span = Span(trace_id="a" * 32, span_id="b" * 16, parent_id=None, name="run", start_ns=1, end_ns=2)
        try:
            Exporter(address.CollectorAddress(url)).send([span])
        except NotSent as error:
            return "refused" if isinstance(error, SpansRefused) else "not sent"
        return "sent"

    function = """(url) => {
        const { Collector, NotSent } = require('./src/sdk/shipper/collector');
        const span = { trace: 'a'.repeat(32), span: 'b'.repeat(16), name: 'run', start: 1n, end: 2n, attributes: {} };
        const sending = new Collector({ url, token: '' }).send([span], {});
        return sending.then(() => 'sent', (error) => (error instanceof NotSent ? 'not sent' : 'refused'));
    }"""
    expected = [outcome for *_, outcome in RESPONSES]
    assert [send(url) for url in collector_urls] == expected
    assert in_node(packages, function, collector_urls) == expected
