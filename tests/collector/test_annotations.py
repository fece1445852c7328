"""Only an admin can annotate a run, since annotations decide what passes."""

import asyncio
from dataclasses import replace

import pytest
from support.recordings import Recording

from agent_replay_collector.metrics import Metrics
from agent_replay_collector.receiver import Receiver
from otel_agent_replay.backend.loader import load_run
from otel_agent_replay.backend.local_backend import LocalBackend
from otel_agent_replay.model.run import Status
from otel_agent_replay.model.span import SpanKind
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.wire import annotations, spool
from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire.annotations import AnnotationKind
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf
from otel_agent_replay.wire.otlp.signals import OtlpSignal
from otel_agent_replay.wire.spool import reader as spool_reader


@pytest.fixture
def home(tmp_path):
    return str(tmp_path / "store")


def rejected(home, spans, *, is_admin):
    receiver = Receiver(Layout(home), Metrics(), lambda _: None)
    sending = receiver.export(OtlpSignal.TRACES, otlp_protobuf.encode(spans), None, lambda: is_admin)
    return asyncio.run(sending).partial_success.rejected_spans


def test_a_sender_cannot_turn_a_failed_run_green(home, tmp_path):
    def expectation(span_id, broken):
        content = {"expectations": [], "sentences": [], "broken": broken}
        return annotations.make(AnnotationKind.EXPECTATIONS, run.trace_id, span_id, content)

    run = Recording(tmp_path / "elsewhere").chat("a", "b").end()
    assert rejected(home, spool_reader.read(run.path), is_admin=False) == 0
    assert rejected(home, [expectation("1" * 16, {"message": "It is wrong.", "step": 1})], is_admin=True) == 0

    every_kind = [annotations.make(kind, run.trace_id, "2" * 16, {}) for kind in AnnotationKind]
    assert rejected(home, every_kind, is_admin=False) == len(every_kind)
    rejected(home, [replace(expectation("3" * 16, None), name="disguised")], is_admin=False)
    assert load_run(run.id, home).status == Status.FAILED

    rejected(home, [expectation("4" * 16, None)], is_admin=True)
    assert load_run(run.id, home).status == Status.OK


def test_a_log_record_with_an_annotations_name_is_in_no_view(home):
    content = {"verdict": "passed", "experiment": {"id": "exp_1"}, "pair": {"outcome": "better"}}
    spans = [
        annotations.make(kind, "f" * 32, f"{number:016}", content)
        for number, kind in enumerate(AnnotationKind, 1)
    ]
    backend = LocalBackend(home)
    backend.add_spans(
        [replace(span, kind=SpanKind.LOG, attributes=span.attributes | {names.KIND: "log"}) for span in spans]
    )
    assert len(backend.query("from logs").rows) == len(spans)
    for view in "attempts", "blames", "experiments", "experiment_runs":
        assert backend.query(f"from {view}").rows == []


def test_an_annotation_for_the_local_store_is_not_shipped(home, monkeypatch):
    monkeypatch.setattr(spool, "is_shipping", lambda: True)
    LocalBackend(home).add_annotation(annotations.make(AnnotationKind.CONTINUATION, "a" * 32, "1" * 16, {}))
    assert list(map(spool.shipping_name, spool.list_files(home))) == [None]
