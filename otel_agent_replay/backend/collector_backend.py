"""The backend that goes through a collector's HTTP API."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from .. import config
from ..errors import warn
from ..model.run import Run
from ..model.span import Span
from ..model.verdict import VerdictKind
from ..record.ids import new_span_id, new_trace_id
from ..shipper import spool_cleanup
from ..shipper.address import configured
from ..shipper.shipper import Shipper, files_to_ship
from ..store.query.results import Parameters, QueryResult
from ..wire import annotations
from ..wire import attributes as names
from ..wire.manifests import arrival
from ..wire.spool import reader as spool_reader
from .collector_client import CollectorClient
from .errors import NoSuchRun
from .import_batches import ImportResult, SizedSpans
from .loaded_run import LoadedRun
from .protocol import Backend

if TYPE_CHECKING:
    from ..store.query.search import Conditions

_FLUSH_SECONDS = 10


class CollectorBackend(Backend):
    """A `Backend` on the collector that AGENT_REPLAY_SERVER names.

    Reading needs a `read` token, and the methods that add runs need `admin`. Those methods import the
    protobuf code themselves, so that reading starts faster.
    """

    home = None

    @property
    def location(self) -> str:
        return config.server()

    def find_run(self, name: str) -> LoadedRun | None:
        """Fetch the run. It is never trusted, since anyone who can send to a collector can forge a run."""
        client = connect()
        try:
            response = client.bundle(name, with_hosted=False)
        except NoSuchRun:
            return None
        loaded = LoadedRun.from_bundle(response.bundle)
        loaded.live = response.is_live or not arrival(loaded.spans).finished

        def read_hosted() -> list[list[Span]]:
            return LoadedRun.from_bundle(client.bundle(loaded.trace_id, with_earlier=True).bundle).hosted()

        loaded.read_hosted = read_hosted
        return loaded

    def find_fresh_run(self, name: str) -> LoadedRun | None:
        return None

    def list_runs(self, conditions: "Conditions") -> list[Run]:
        return connect().runs(conditions)

    def query(self, sql: str, parameters: Parameters = None) -> QueryResult:
        return connect().query(sql, parameters)

    def ids_to_complete(self, limit: int) -> list[str]:
        return []

    def has_history(self, *, for_file: bool) -> bool:
        return not for_file

    def erased_among(self, trace_ids: list[str]) -> set[str]:
        return connect().erased_among(trace_ids)

    def import_spans(self, chunks: Iterable[SizedSpans], trace_ids: Collection[str]) -> ImportResult:
        from .upload import upload_import

        return upload_import(connect(), chunks, trace_ids)

    def add_spans(self, spans: list[Span]) -> None:
        from .upload import upload

        upload(connect(), spans)

    def add_attempt(self, path: str, trace_id: str) -> None:
        self.add_spans(spool_reader.read(path))

    def add_annotation(self, span: Span) -> bool:
        from .upload import upload

        upload(connect(), [span])
        # The collector acknowledges a span before it decides whether to keep it, so read the run back.
        stored = self.find_run(span.trace_id)
        return stored is not None and any(each.span_id == span.span_id for each in stored.spans)

    def record_verdict(
        self, origin: Run, replay_trace_id: str, verdict: VerdictKind, *, for_file: bool
    ) -> None:
        """Send only the verdict, on a stub that the collector counts as it counts a discarded run."""
        if for_file:
            return
        from ..wire.otlp import protobuf as otlp_protobuf

        # A new trace id, since a collector on this machine may have stored the replay's own trace already.
        annotation = annotations.make(
            annotations.AnnotationKind.REPLAY, new_trace_id(), new_span_id(), {"verdict": verdict}
        )
        attributes = {
            names.KIND: names.DataKind.RUN,
            names.FORMAT: names.VERSION,
            names.DISCARDED: True,
            names.ORIGIN: origin.trace_id,
            "gen_ai.agent.name": origin.agent,
        }
        stub = replace(annotation, span_id=new_span_id(), name="discarded", attributes=attributes)
        CollectorClient(configured()).send(otlp_protobuf.encode([stub, annotation]))


def connect() -> CollectorClient:
    """Send the recordings that wait on this machine, so that answers include them, and return a client."""
    address, home = configured(), config.home()
    with suppress(OSError):
        spool_cleanup.tidy(home)
        if any(spool_cleanup.has_unsent_data(home, path) for path in files_to_ship(home)):
            shipper = Shipper(home)
            outcome = shipper.flush(_FLUSH_SECONDS)
            shipper.close()
            if outcome.problem:
                warn(f"Recordings in {home} are not sent yet: {outcome.problem}.")
            if dropped := outcome.dropped_sentence():
                warn(dropped)
    return CollectorClient(address)
