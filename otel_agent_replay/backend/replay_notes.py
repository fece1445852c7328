"""Annotations on replays. It is apart from `annotating`, which `replay` has no time to import."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from .. import config
from ..errors import AgentReplayError
from ..model.run import Run
from ..model.span import Span
from ..model.verdict import Verdict
from ..record.ids import new_span_id, new_trace_id
from ..wire import annotations, spool
from ..wire import attributes as names


def keep_verdict(origin: Run, verdict: Verdict, *, is_file: bool) -> None:
    """For the pass rate. A store or collector that takes nothing can still be replayed from."""
    if not (trace_id := verdict.replay_trace_id):
        return
    content = {"verdict": verdict.verdict}
    with suppress(OSError, AgentReplayError):
        if not config.server():
            note(spool.path_for(config.home(), trace_id, replay=True), annotations.REPLAY, trace_id, content)
        elif not is_file:
            # In a trace of its own, since a collector on this machine may have taken the replay's in.
            _send_count(origin, annotations.make(annotations.REPLAY, new_trace_id(), new_span_id(), content))


def _send_count(origin: Run, said: Span) -> None:
    """A collector gets no replay, only what counts one as it counts a discarded run."""
    from ..shipper.address import configured
    from ..wire.otlp import protobuf as otlp_protobuf
    from .collector_client import CollectorClient

    attributes = {
        names.KIND: "run",
        names.FORMAT: names.VERSION,
        names.DISCARDED: True,
        names.ORIGIN: origin.trace_id,
        "gen_ai.agent.name": origin.agent,
    }
    count = replace(said, span_id=new_span_id(), name="discarded", attributes=attributes)
    CollectorClient(configured()).send(otlp_protobuf.encode([count, said]))


def note(path: str, kind: str, trace_id: str, content: dict[str, Any]) -> None:
    append(path, annotations.make(kind, trace_id, new_span_id(), content))


def append(path: str, span: Span) -> None:
    writer = spool.SpoolWriter(path)
    record = {"trace": span.trace_id, "span": span.span_id, "name": span.name, "attributes": span.attributes}
    try:
        writer.write(record | {"start": span.start_ns, "end": span.end_ns})
    finally:
        writer.close()
