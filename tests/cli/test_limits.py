"""Each limit of size and nesting, at its value and just past it, with little memory to spare."""

import gzip
import json
import re
import resource
import select
import socket
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from support.exports import JSON, PROTOBUF, document, request
from support.logs import Claude, text_of
from support.project import http

from otel_agent_replay import open_store
from otel_agent_replay.cli import main
from otel_agent_replay.config import limits
from otel_agent_replay.config.limits import MIB
from otel_agent_replay.wire import bundle
from otel_agent_replay.wire.otlp import parts as otlp_parts

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere, the cap does not count mapped memory"
)
thorough = pytest.mark.thorough

CAPPED = r"""
import re, resource, sys
from otel_agent_replay.cli import main
most = int(re.search(r"VmData:\s*(\d+)", open("/proc/self/status").read())[1]) * 1024 + int(sys.argv[1]) * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (most, most))
sys.exit(main(sys.argv[2:]))
"""
SESSION = text_of(Claude().user("Hi").answer("Hello")).encode()
ENDLESS = '{"query": "select sum(hash(range)) from range(100000000000)"}'
SPAN = {"traceId": "1" * 32, "spanId": "1" * 16}


def capped(project, spare_mib, *arguments, **options):
    """Processes that the command starts have the same cap."""
    result = project.shell("python", "-c", CAPPED, spare_mib, *arguments, fork=True, **options)
    assert "Traceback" not in result.stderr and "MemoryError" not in result.stderr, result.stderr[-2000:]
    return result


def padded(start, end, size, filler=b" "):
    """Gzip of `size` bytes, in members so that it is quick to make."""
    megabytes, rest = divmod(size - len(start) - len(end), MIB)
    middle = gzip.compress(filler * (MIB // len(filler))) * megabytes
    return gzip.compress(start) + middle + gzip.compress(b" " * rest + end)


@pytest.mark.parametrize(
    ("limit", "content", "command", "refusal"),
    [
        (limits.CONFIG_BYTES, lambda size: b"#" * size, "keygen", "too large"),
        (limits.UNKNOWN_RECORDS - 1, lambda count: b"{}\n" * count + SESSION, "show given", "known format"),
        (limits.CORRUPT_LINES, lambda count: b"?\n" * count + SESSION, "show given", "known format"),
    ],
    ids=["config", "unknown records", "corrupt lines"],
)
def test_a_small_file(project, limit, content, command, refusal):
    env = {"AGENT_REPLAY_CONFIG": "given"} if command == "keygen" else {}
    for past in 0, 1:
        (project.dir / "given").write_bytes(content(limit + past))
        assert (refusal in capped(project, 200, *command.split(), env=env, code=2 * past).stderr) == past


def test_what_is_given_about_a_run(project):
    project.write("agent.py", "print(1)\n")
    project.record("agent.py")
    patch = "--- a/agent.py\n+++ b/agent.py\n@@ -1 +1 @@\n-print(1)\n+print(2 - 1)\n"
    capped(project, 300, "audit", "export", "-o", "log.jsonl")
    key = capped(project, 300, "audit", "key").stdout.strip()
    *rows, last = project.read("log.jsonl").splitlines(keepends=True)
    for past in 0, 1:
        (project.dir / "fix.patch").write_text(f"\n{patch}".rjust(limits.PATCH_BYTES + past, "x"))
        (project.dir / "long.jsonl").write_text(
            "".join(rows) + last.rjust(limits.AUDIT_LINE_CHARACTERS + past)
        )
        for refusal, *command in [
            ("16 MiB", "verify", "last", "--patch", "fix.patch"),
            ("100,000 characters", "audit", "verify", "long.jsonl", "--public-key", key),
            ("1,000 characters", "hold", "last", "--reason", "x" * (limits.HOLD_REASON_CHARACTERS + past)),
        ]:
            assert (refusal in capped(project, 300, *command, code=2 * past).stderr) == past


LARGE = {
    "log line": (SESSION + b'{"type": "other"', b"}\n", len(SESSION)),
    "log document": (
        b'[\n{"role": "user", "content": "Hi"},\n{"role": "assistant", "content": "Ho"}\n',
        b"]",
        0,
    ),
    "otlp": (json.dumps(document(SPAN)).encode()[:-1], b"}", 0),
}


@thorough
@pytest.mark.parametrize("form", LARGE)
def test_a_document(project, form):
    """One that is refused is held only once."""
    start, end, before = LARGE[form]
    filler = b" " * 1023 + b"\n" if form == "log document" else b" "
    for past, spare_mib in (1, 700), (0, 2000):
        (project.dir / "given").write_bytes(padded(start, end, before + limits.DOCUMENT_BYTES + past, filler))
        assert ("512 MiB" in capped(project, spare_mib, "import", "given", code=2 * past).stderr) == past


@thorough
def test_a_bundle(project):
    project.write("agent.py", "")
    project.record("agent.py")
    project.cli("export", "last", "-o", "run.bundle")
    whole = (project.dir / "run.bundle").read_bytes()
    header, content = whole[: len(bundle.MAGIC) + 4], gzip.decompress(whole[len(bundle.MAGIC) + 4 :])
    for past, spare_mib in (1, 700), (0, 2000):
        size = limits.BUNDLE_BYTES + past - len(content) - 6
        unknown_field = b"\x7a" + bytes(size >> 7 * at & 127 | 128 * (at < 4) for at in range(5))
        packed = zlib.compress(content + unknown_field + bytes(size), 1, wbits=31)
        (project.dir / "run.bundle").write_bytes(header + packed)
        assert ("512 MiB" in capped(project, spare_mib, "show", "run.bundle", code=2 * past).stderr) == past


AGENT = """
    import functools, os, time, urllib.request
    from otel_agent_replay import tool
    SIZE = int(os.environ["SIZE"])
"""


@pytest.mark.parametrize(
    ("limit", "source", "gap"),
    [
        (limits.VALUE_DEPTH, "tool(lambda: functools.reduce(lambda inner, _: [inner], range(SIZE), 0), name='a')()", "too large"),
        (limits.STATE_NODES - 1, "held = [0] * SIZE\ntool(lambda: held.reverse(), name='a')()", "20,000 objects"),
        (limits.SOURCE_BYTES, "import padded", "1 MiB"),
        pytest.param(limits.VALUE_NODES - 1, "tool(lambda: [0] * SIZE, name='a')()", "too large", marks=thorough),
        pytest.param(limits.READS_PER_RUN - 1, "for _ in range(SIZE): time.time()", "200,000 reads", marks=thorough),
        pytest.param(limits.BODY_BYTES, "open('padded.py', 'rb').read()", "64 MiB", marks=thorough),
        pytest.param(limits.BODY_BYTES, "urllib.request.urlopen(os.environ['SERVICE_URL']).read()", "64 MiB", marks=thorough),
    ],
    ids=["depth", "state", "source", "nodes", "reads", "file", "response"],
)  # fmt: skip
def test_an_agent_goes_on_and_its_run_says_what_is_missing(project, world, limit, source, gap):
    project.write("agent.py", AGENT, f"{source}\nprint('done')")
    for past in 0, 1:
        (project.dir / "padded.py").write_bytes(content := b"#" * (limit + past))
        world.routes["/"] = lambda handler, content=content: handler.send(200, content)
        assert capped(project, 600, "run", "agent.py", env={"SIZE": str(limit + past)}).stdout == "done\n"
        assert [gap in each for each in open_store(project.home).run("last")["gaps"]] == [True] * past


@thorough
def test_a_project_that_fix_copies(project):
    project.write("agent.py", "1 / 0")
    project.record("agent.py", code=1)
    for past in 1, 0:
        with open(project.dir / "data", "w") as file:
            file.truncate(limits.SCRATCH_BYTES + past - len("1 / 0"))
        result = capped(project, 400, "fix", "last", "--with", "true", "--attempts", 1, code=1 + past)
        assert ("too large to copy" in result.stderr) == past


@pytest.fixture
def collector(project):
    with project.collector() as process:
        used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (used + 800 * MIB,) * 2)
        yield process


def begun(collector, path, body, size=None):
    """A connection that waits for its answer."""
    connection = socket.create_connection(("127.0.0.1", int(collector.url.rpartition(":")[2])), 120)
    head = f"POST {path} HTTP/1.1\r\nhost: [::1]\r\ncontent-type: application/json\r\n"
    connection.sendall(f"{head}content-length: {size or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_nesting_and_queries_in_the_collector(project, collector):
    def as_json(levels):
        value = '{"arrayValue": {"values": [' * levels + "{}" + "]}}" * levels
        span = SPAN | {"spanId": f"{levels:016}", "attributes": [{"key": "a", "value": "?"}]}
        return json.dumps(document(span)).replace('"?"', value).encode(), JSON

    def as_protobuf(levels):
        data = TracesData.FromString(request(levels))
        value = data.resource_spans[0].scope_spans[0].spans[0].attributes[0].value
        for _ in range(levels):
            value = value.array_value.values.add()
        return data.SerializeToString(), PROTOBUF

    sent = as_json(37), as_json(38), as_json(300), as_json(200_000), as_protobuf(47), as_protobuf(48)
    assert [http(f"{collector.url}/v1/traces", *each)[0] for each in sent] == [200, 200, 200, 400, 200, 400]
    for past, status in (0, 200), (1, 413):
        query = b'{"query": "select 1"}'.ljust(limits.QUERY_TEXT_BYTES + past)
        assert http(f"{collector.url}/api/v1/sql", query)[0] == status
    assert len(open_store(project.home).sql("from spans")) == 4
    with ExitStack() as stack:
        waiting = [
            stack.enter_context(begun(collector, "/api/v1/sql", ENDLESS))
            for _ in range(limits.QUERIES_WAITING + 2)
        ]
        [refused] = select.select(waiting, [], [], 60)[0]  # one runs, and the rest wait
        assert refused.recv(12) == b"HTTP/1.1 503"
        collector.kill()


@thorough
def test_size_and_time_in_the_collector(project, collector):
    def of_size(size, trace):
        return request(trace, text="x" * (2 * size - len(request(trace, text="x" * size))))

    zipped = {"content-encoding": "gzip"}
    with (
        begun(collector, "/v1/traces", "{", size=2) as stalled,
        begun(collector, "/api/v1/sql", ENDLESS) as endless,
    ):
        assert endless.recv(12) == b"HTTP/1.1 422"
        for past, status in (1, 413), (0, 200):
            size = limits.REQUEST_BYTES + past
            for sent in [
                (of_size(size, 1), PROTOBUF),
                (gzip.compress(of_size(size, 2), 1), PROTOBUF | zipped),
                (padded(json.dumps(document(SPAN)).encode(), b"", size), JSON | zipped),
            ]:
                assert http(f"{collector.url}/v1/traces", *sent)[0] == status
        assert stalled.recv(12) == b"HTTP/1.1 503"
    assert len(open_store(project.home).sql("select span_id from spans")) == 3


@thorough
def test_values_of_one_span_in_the_collector(project, collector):
    def holding(count):
        data = TracesData.FromString(request(1))
        span = data.resource_spans[0].scope_spans[0].spans[0]
        del span.attributes[:]
        span.attributes.add(key="list").value.array_value.MergeFromString(b"\x0a\x00" * count)
        return data.SerializeToString()

    for count, status in (
        (10 * limits.SPAN_VALUES, 413),
        (limits.SPAN_VALUES, 413),
        (limits.SPAN_VALUES - 20, 200),
    ):
        assert http(f"{collector.url}/v1/traces", holding(count), PROTOBUF)[0] == status
    counted = open_store(project.home).sql("select json_array_length(attributes->'list') as n from spans")
    assert counted == [{"n": limits.SPAN_VALUES - 20}]


def test_values_are_counted_at_any_depth_but_not_within_texts(monkeypatch):
    monkeypatch.setattr(otlp_parts, "SPAN_VALUES", 40)
    data = TracesData.FromString(request(1, text="\n\0" * 100))
    event = data.resource_spans[0].scope_spans[0].spans[0].events.add()
    for expected in False, True:
        assert otlp_parts.holds_too_much(data.SerializeToString(), TracesData.DESCRIPTOR) == expected
        event.attributes.add().value.array_value.MergeFromString(b"\x0a\x00" * 40)


def test_a_command_that_runs_out_of_memory_says_so(monkeypatch, capsys):
    monkeypatch.setattr("otel_agent_replay.cli.dispatch.dispatch", lambda *_: bytes(2**62))
    assert main(["replay", "last"]) == 2  # 1 would mean that it diverged
    assert "ran out of memory" in capsys.readouterr().err
