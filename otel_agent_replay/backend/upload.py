"""`import`, into a collector."""

from collections.abc import Iterable
from dataclasses import replace

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from ..errors import AgentReplayError
from ..model.run import Run
from ..model.span import Span
from ..shipper.errors import ADVICE
from ..store.query.search import Conditions
from ..store.query.views import literal
from ..wire import attributes as names
from ..wire import parts
from ..wire.otlp import protobuf as otlp_protobuf
from ..wire.otlp.batches import batches
from .collector_client import CollectorClient

_IDS_AT_ONCE = 200


def send(client: CollectorClient, spans: Iterable[Span], trace_ids: list[str]) -> tuple[list[Run], int, int]:
    """Gives the traces' runs, how many of those changed, and how many traces are part of none."""
    before = _runs_of(client, trace_ids)
    upload(client, (replace(span, resource=span.resource | {names.IMPORTED: True}) for span in spans))
    after = _runs_of(client, trace_ids)
    places = {key: at for at, key in enumerate(trace_ids)}
    runs = sorted(after.values(), key=lambda run: min(places.get(key, len(places)) for key in _ids(run)))
    used = {key for run in runs for key in [*_ids(run), run.host]}
    return runs, sum(run != before.get(run.trace_id) for run in runs), len(places.keys() - used)


def upload(client: CollectorClient, spans: Iterable[Span]) -> None:
    for batch in batches(part for span in spans for part in _in_parts(span)):
        try:
            partial = ExportTraceServiceResponse.FromString(
                client.send(otlp_protobuf.encode(batch))
            ).partial_success
        except DecodeError:
            raise AgentReplayError(f"The collector's answer is not OTLP. {ADVICE}") from None
        if partial.rejected_spans:
            raise AgentReplayError(
                f"The collector rejected {partial.rejected_spans:,} span(s) ({partial.error_message}). "
                "Unset AGENT_REPLAY_SERVER to import them here."
            )


def _in_parts(span: Span) -> list[Span]:
    is_recorded = span.scope_name == names.SCOPE and span.attributes.get(names.KIND) not in (
        None,
        "part",
        "manifest",
    )
    return parts.split(span) if is_recorded and names.PARTS not in span.attributes else [span]


def _ids(run: Run) -> list[str]:
    return [run.trace_id, *run.aliases]


def _runs_of(client: CollectorClient, trace_ids: list[str]) -> dict[str, Run]:
    found: dict[str, Run] = {}
    for at in range(0, len(trace_ids), _IDS_AT_ONCE):
        ids = ",".join(map(literal, trace_ids[at : at + _IDS_AT_ONCE]))
        where = f"list_has_any(list_append(if(fidelity = 'exact', [], aliases), trace_id), [{ids}])"
        found |= {run.trace_id: run for run in client.runs(Conditions(where=where, replays=True))}
    return found
