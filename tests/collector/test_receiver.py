"""The collector as exporters see it: a real process, real sockets and the stock exporters."""

import gzip
import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import duckdb
import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from support.exports import JSON, PROTOBUF, captured, document, request
from support.project import eventually, free_port, http, overwrite

from agent_replay_collector.load import Backlog
from agent_replay_collector.refusals import Refusal
from otel_agent_replay.config import limits
from otel_agent_replay.config.limits import MIB
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.writes import inbox

EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def post(collector, body, headers=PROTOBUF, path="/v1/traces", method="POST"):
    with closing(HTTPConnection(collector.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read()


def call(collector, body, **options):
    """Gives the reply, or the error."""
    own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(collector.grpc.removeprefix("http://"), own) as channel:
        try:
            return channel.unary_unary(EXPORT)(body, timeout=60, **options)
        except grpc.RpcError as error:
            return error


def metric(collector, series):
    text = http(f"{collector.url}/metrics")[1].decode()
    return float(re.search(rf"^agent_replay_{re.escape(series)} (\S+)$", text, re.MULTILINE)[1])


def peak_bytes(collector):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{collector.pid}/status").read_text())[1]) * 1024


def spans_by_trace(project):
    rows = project.json("sql", "select trace_id, count(*) as n from spans group by 1")
    return {int(row["trace_id"], 16): row["n"] for row in rows}


def test_every_encoding_is_taken_and_survives_a_kill(project):
    good = {"traceId": "0" * 31 + "A", "spanId": "Bb" * 8, "name": "\ud800", "new": {"field": 1}}
    with project.collector() as collector:
        codings = [
            ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
            ("deflate", zlib.compress),
            ("Deflate", lambda data: zlib.compress(data, wbits=-15)),
            ("identity", lambda data: iter([data[:9], data[9:]])),
        ]
        for trace, (coding, encode) in enumerate(codings * 2):
            body = encode(request(trace % 4 + 1, 3, "x" * 200_000))
            status, headers, reply = post(collector, body, PROTOBUF | {"content-encoding": coding})
            assert (status, headers["content-type"], reply) == (200, PROTOBUF["content-type"], b"")
        for trace, compression in enumerate(grpc.Compression, 5):
            assert call(collector, request(trace, 6, "y" * MIB), compression=compression) == b""
        assert call(collector, b"") == post(collector, b"")[2] == b""
        assert post(collector, b"{}", JSON, "/v1/logs")[::2] == (200, b"{}")

        mixed = json.dumps(document(good, good | {"traceId": "not hex"}, good | {"spanId": "0" * 16}))
        status, headers, reply = post(collector, mixed, {"content-type": "Application/JSON; charset=utf-8"})
        assert (status, headers["content-type"]) == (200, JSON["content-type"])
        assert json.loads(reply)["partialSuccess"]["rejectedSpans"] == "2"
        partial = ExportTraceServiceResponse.FromString(call(collector, request(0, 2) + request(11)))
        assert partial.partial_success.rejected_spans == 2
        assert "invalid trace id" in partial.partial_success.error_message
        assert metric(collector, 'accepted_total{signal="traces"}') == 24 + 18 + 2
        assert metric(collector, 'rejected_total{signal="traces"}') == 4
        os.killpg(collector.pid, signal.SIGKILL)
    assert spans_by_trace(project) == {1: 3, 2: 3, 3: 3, 4: 3, 5: 6, 6: 6, 7: 6, 10: 1, 11: 1}


def test_bad_requests_are_refused_in_the_senders_own_terms(project):
    bomb, zipped = gzip.compress(bytes(10 * MIB)) * 100, PROTOBUF | {"content-encoding": "gzip"}
    with project.collector() as collector:
        before = peak_bytes(collector) if sys.platform == "linux" else None
        for expected, arguments in [
            (400, [b"\xff\xff\xff"]),
            (400, [request(1)[:-1]]),
            (400, [b"plain", zipped]),
            (400, [gzip.compress(request(1))[:-4], zipped]),
            (400, [b"{", JSON]),
            (400, [b"[" * 100_000, JSON]),
            (400, [b'{"resourceSpans": 7}', JSON]),
            (404, [b"{}", JSON, "/v1/metrics"]),
            (405, [None, PROTOBUF, "/v1/logs", "GET"]),
            (413, [bomb, zipped]),
            (413, [bytes(limits.REQUEST_BYTES + 1), PROTOBUF | {"connection": "close"}]),
            (413, [None, JSON | {"content-length": str(2**40)}]),
            (415, [request(1), PROTOBUF | {"content-encoding": "br"}]),
            (415, [b"{}", {"content-type": "text/plain"}]),
        ]:
            status, headers, reply = post(collector, *arguments)
            assert (status, headers["retry-after"]) == (expected, None)
            if (*arguments, PROTOBUF)[1]["content-type"] == PROTOBUF["content-type"]:
                said = status_pb2.Status.FromString(reply)
                assert said.message
                assert [each.TypeName() for each in said.details] == ["google.rpc.BadRequest"] * (
                    status == 400
                )
            else:
                assert json.loads(reply)["message"]
        assert call(collector, b"\xff\xff").code() == grpc.StatusCode.INVALID_ARGUMENT
        error = call(collector, bytes(2 * limits.REQUEST_BYTES), compression=grpc.Compression.Gzip)
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert not status_pb2.Status.FromString(
            dict(error.trailing_metadata())["grpc-status-details-bin"]
        ).details
        assert before is None or peak_bytes(collector) - before < limits.REQUEST_BYTES / 2
        assert call(collector, bytes(limits.REQUEST_BYTES + 1)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert post(collector, (bytes(MIB) for _ in range(65)))[0] == 413
        assert post(collector, request(2))[0] == 200
        eventually(lambda: metric(collector, "in_flight_bytes") == 0)
    assert spans_by_trace(project) == {2: 1}


def test_a_store_that_cannot_be_written_is_retryable_and_assembly_recovers(project, tmp_path):
    with open(tmp_path / "log", "w") as log, project.collector(stderr=log) as collector:
        shutil.rmtree(project.home / "inbox", ignore_errors=True)
        (project.home / "inbox").touch()
        status, headers, reply = post(collector, b'{"resourceSpans": []}', JSON)
        assert status == 200  # there is nothing to store
        span = {"traceId": "1" * 32, "spanId": "1" * 16}
        status, headers, reply = post(collector, json.dumps(document(span)), JSON)
        assert (status, headers["retry-after"], json.loads(reply)["code"]) == (503, "1", 14)
        error, advice = call(collector, request(1)), error_details_pb2.RetryInfo()
        assert error.code() == grpc.StatusCode.UNAVAILABLE
        [detail] = status_pb2.Status.FromString(
            dict(error.trailing_metadata())["grpc-status-details-bin"]
        ).details
        assert detail.Unpack(advice) and advice.retry_delay.seconds == 1
        (project.home / "inbox").unlink()

        catalog = project.home / "catalog.sqlite"
        intact = catalog.read_bytes()
        overwrite(catalog, b"not a database" * 99)
        assert post(collector, request(1))[0] == 200
        eventually(lambda: metric(collector, 'assembly_passes_total{outcome="error"}'))
        overwrite(catalog, intact)
        assert post(collector, request(2))[0] == 200
        eventually(lambda: not metric(collector, "inbox_bytes"))
    assert spans_by_trace(project) == {1: 1, 2: 1}
    said = (tmp_path / "log").read_text()
    assert "cannot write to its store" in said and "Traceback" not in said


def test_stalled_senders_fill_the_budget_but_do_not_shut_out_the_others(project):
    head = b"POST /v1/traces HTTP/1.1\r\nhost: [::1]\r\ncontent-type: application/json\r\ncontent-length: 60000000\r\n\r\n"
    with project.collector() as collector, ExitStack() as stalled:
        for _ in range(2):
            sender = socket.create_connection(("127.0.0.1", int(collector.url.rpartition(":")[2])))
            stalled.enter_context(sender).sendall(head + bytes(47 * MIB))
        eventually(lambda: metric(collector, "in_flight_bytes") == 94 * MIB)
        large = request(1, 5, "x" * MIB)
        status, headers, _ = post(collector, large)
        assert (status, headers["retry-after"]) == (503, "1")
        assert call(collector, large).code() == grpc.StatusCode.UNAVAILABLE

        channel = stalled.enter_context(grpc.insecure_channel(collector.grpc.removeprefix("http://")))
        stalled.callback((done := threading.Event()).set)
        silent = [channel.stream_unary(EXPORT).future(iter(done.wait, True)) for _ in range(2)]
        assert (post(collector, request(2))[0], call(collector, request(3))) == (200, b"")
        assert not any(each.done() for each in silent)
        stalled.close()
        eventually(lambda: not metric(collector, "in_flight_bytes"))
        with ThreadPoolExecutor(8) as senders:
            assert set(senders.map(lambda _: call(collector, large), range(8))) == {b""}
    assert spans_by_trace(project) == {1: 5, 2: 1, 3: 1}


def test_a_full_inbox_refuses_until_anyone_empties_it(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INBOX_BYTES", 10_000)
    monkeypatch.setattr("agent_replay_collector.load._RECOUNT_SECONDS", -1)
    inbox.put(layout := Layout(str(tmp_path)), "traces", bytes(10_000))
    backlog = Backlog(layout)
    with pytest.raises(Refusal) as refused:
        backlog.admit(1)
    assert refused.value.reason.http_status == 503
    shutil.rmtree(layout.inbox)
    backlog.admit(1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_stock_exporters_are_assembled_with_no_reader_and_a_signal_stops_it(project, tmp_path, stop):
    transport = "grpc" if stop == signal.SIGTERM else "http"
    project.write(
        "traced.py",
        f"""
        from opentelemetry.exporter.otlp.proto.{transport}._log_exporter import OTLPLogExporter
        from opentelemetry.exporter.otlp.proto.{transport}.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk._logs import LoggerProvider, export as logs
        from opentelemetry.sdk.trace import TracerProvider, export as traces
        tracing, logging = TracerProvider(), LoggerProvider()
        tracing.add_span_processor(traces.BatchSpanProcessor(OTLPSpanExporter()))
        logging.add_log_record_processor(logs.BatchLogRecordProcessor(OTLPLogExporter()))
        with tracing.get_tracer("app").start_as_current_span("work"):
            logging.get_logger("app").emit(body="said")
        """,
    )

    def stored():
        try:
            with duckdb.connect(project.home / "traces.duckdb", read_only=True) as views:
                return views.execute(
                    "select (select count(*) from spans), (select count(*) from logs), count(*) from runs"
                ).fetchone()
        except duckdb.IOException:
            return None

    with open(tmp_path / "log", "w") as log, project.collector(stderr=log) as collector:
        endpoint = collector.grpc if transport == "grpc" else collector.url
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
        assert project.shell("python", "-Wignore", "traced.py", env=exporting).stderr == ""
        eventually(lambda: stored() == (1, 1, 0))
        if stop == signal.SIGTERM:
            project.cli("run", "--", "python", "-c", "pass")
        else:
            assert post(collector, captured("otel-genai-chat")[0].read_bytes())[0] == 200
        collector.send_signal(stop)
        assert collector.wait(60) == 0
    said = (tmp_path / "log").read_text()
    assert f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}" in said and "Traceback" not in said
    assert "not assembled yet" in said or stored()[2] == 1


def test_a_port_in_use_is_refused(project):
    with project.collector() as collector:
        for flag, other, address in (
            ("--grpc-port", "--http-port", collector.grpc),
            ("--http-port", "--grpc-port", collector.url),
        ):
            port = address.rpartition(":")[2]
            message = project.refuses("serve", flag, port, other, free_port())
            assert f"Port {port} is in use" in message and flag in message
    assert "share a port" in project.refuses("serve", "--grpc-port", 4318)
    assert "not a port" in project.refuses("serve", "--http-port", 70_000)
