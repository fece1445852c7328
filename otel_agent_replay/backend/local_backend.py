"""The backend that opens a store directly. A collector serves its API through it too.

`replay` loads this module at start-up, so DuckDB, Arrow and other slow imports wait until they are needed.
"""

import os
import shutil
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ..model.run import Run, replay_id
from ..model.span import Span
from ..model.verdict import VerdictKind
from ..record.ids import new_span_id
from ..store.catalog import run_names
from ..store.catalog.catalog import CatalogEntry
from ..store.layout import Layout
from ..store.store import Store
from ..store.writes import held_back
from ..wire import annotations, files, spool, store_key
from ..wire.spool.lines import SpanRecord
from .catch_up import catch_up, current_store
from .fresh_run import read_from_spool
from .loaded_run import LoadedRun
from .protocol import Backend

if TYPE_CHECKING:
    from ..store.query.results import Parameters, QueryResult
    from ..store.query.search import Conditions
    from .import_batches import ImportResult, SizedSpans


class LocalBackend(Backend):
    """A `Backend` on the store in a folder, or on the shared store that the settings attach to it."""

    home = ""  # replaces the protocol's read-only property

    def __init__(self, home: str) -> None:
        self.home = home

    @property
    def location(self) -> str:
        return Layout(self.home).root

    def find_run(self, name: str) -> LoadedRun | None:
        with Store(self.home) as store:
            catch_up(store, quick=True)
            entry = run_names.find(store.catalog, name)
            if entry is None and store.writable:  # it may be a replay, which a quick catch-up skips
                catch_up(store)
                entry = run_names.find(store.catalog, name)
            return _read_run(store, entry) if entry else None

    def find_fresh_run(self, name: str) -> LoadedRun | None:
        return read_from_spool(self.home, name)

    def list_runs(self, conditions: "Conditions") -> list[Run]:
        from ..store.query import search

        with current_store(self.home, rationed=True) as store:
            return search.runs(store, conditions)

    def query(self, sql: str, parameters: "Parameters" = None) -> "QueryResult":
        from ..store.query import engine

        with current_store(self.home, rationed=True) as store:
            return engine.user_query(store, sql, parameters)

    def ids_to_complete(self, limit: int) -> list[str]:
        if Layout(self.home).cluster:
            return []
        with Store(self.home) as store:  # no catch-up, which a key press must not wait for
            return [replay_id(entry.trace_id) for entry in store.catalog.latest(limit)]

    def has_history(self, *, for_file: bool) -> bool:
        return os.path.isdir(self.home) or Layout(self.home).cluster is not None

    def erased_among(self, trace_ids: list[str]) -> set[str]:
        with Store(self.home) as store:
            return store.catalog.tombstones.among(trace_ids)

    def held_back_among(self, trace_ids: Collection[str]) -> set[str]:
        """Return those of the traces whose new spans cannot be stored for now."""
        return {file.trace_id for file in held_back.files(Layout(self.home))}.intersection(trace_ids)

    def import_spans(self, chunks: Iterable["SizedSpans"], trace_ids: Collection[str]) -> "ImportResult":
        from ..store.query import search
        from ..store.writes import intake
        from .import_batches import ImportResult, import_batches
        from .redaction import scrub_spans, scrubber_for

        with current_store(self.home, create=True) as store:
            scrubber = scrubber_for(store.layout)
            changed_traces: set[str] = set()
            for batch in import_batches(chunks):
                changed_traces.update(intake.store_spans(store, scrub_spans(scrubber, batch)))
            # Stitching can move a trace to another run until the last batch, so look the runs up afterwards.
            run_id_of = {
                trace_id: entry.run or trace_id
                for trace_id in trace_ids
                if (entry := store.catalog.entry(trace_id))
            }
            run_ids = list(dict.fromkeys(run_id_of.values()))
            listed = search.runs(store, search.Conditions(traces=run_ids, replays=True)) if run_ids else []
        runs = {run.trace_id: run for run in listed}
        hosts = {run.host for run in listed}
        missing = [trace_id for trace_id in trace_ids if trace_id not in run_id_of]
        return ImportResult(
            runs=[runs[run_id] for run_id in run_ids if run_id in runs],
            changed=len({run_id_of.get(trace_id) for trace_id in changed_traces} & runs.keys()),
            other_traces=sum(run_id not in runs and run_id not in hosts for run_id in run_id_of.values()),
            erased_traces=len(self.erased_among(missing)) if missing else 0,
            held_back_traces=len(self.held_back_among(trace_ids)),
        )

    def add_spans(self, spans: list[Span]) -> None:
        from ..store.writes import intake

        with current_store(self.home, create=True) as store:
            intake.store_spans(store, spans)

    def add_attempt(self, path: str, trace_id: str) -> None:
        store_key.key_of(self.home, create=True)  # a new store is marked as encrypted before it gets a file
        destination = spool.path_for(self.home, trace_id, replay=True)
        with open(path, "rb") as source, files.replacing(destination) as copy:
            shutil.copyfileobj(source, copy)

    def add_annotation(self, span: Span) -> bool:
        append_to_spool(spool.path_for(self.home, span.trace_id), span)
        return True

    def record_verdict(
        self, origin: Run, replay_trace_id: str, verdict: VerdictKind, *, for_file: bool
    ) -> None:
        span = annotations.make(
            annotations.AnnotationKind.REPLAY, replay_trace_id, new_span_id(), {"verdict": verdict}
        )
        append_to_spool(spool.path_for(self.home, replay_trace_id, replay=True), span)


def append_to_spool(path: str, span: Span) -> None:
    """Append a finished span that has no parent to a spool file. A new file is never sent to a collector."""
    writer = spool.SpoolWriter(path, is_local=True)
    record: SpanRecord = {
        "trace": span.trace_id,
        "span": span.span_id,
        "name": span.name,
        "attributes": span.attributes,
    }
    try:
        writer.write(record | {"start": span.start_ns, "end": span.end_ns})
    finally:
        writer.close()


def _read_run(store: Store, entry: CatalogEntry) -> LoadedRun:
    """Read a run with its host and the traces that were stitched to it."""
    traces = store.read(filter(None, [entry.trace_id, entry.host]))
    run, host = traces[entry.trace_id], traces.get(entry.host or "")
    trusted = all(store.catalog.trusts(trace.entry) for trace in traces.values())
    home = store.layout.home

    def read_hosted() -> list[list[Span]]:
        with Store(home) as reopened:
            entries = reopened.catalog.hosted_by(entry.host or entry.trace_id)
            # An imported trace can claim any host, and must not inherit that host's trust.
            trace_ids = [each.trace_id for each in entries if reopened.catalog.trusts(each) or not trusted]
            return [trace.spans for trace in reopened.read(trace_ids).values()]

    stitched = store.read(member.trace_id for member in store.catalog.stitched_to(entry.trace_id))
    return LoadedRun(
        entry.trace_id,
        run.spans + [span for trace in stitched.values() for span in trace.spans],
        trusted=trusted,
        live=run.entry.spool_file is not None,
        host=host.spans if host else [],
        read_hosted=read_hosted,
    )
