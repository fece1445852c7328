"""Writes new versions of traces into a segment, and commits it."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ...ingest.assemble import is_own_format
from ...model.run import Run, replay_id
from ...model.span import Span
from ...wire.annotations import AnnotationKind, contents, is_annotation
from ...wire.attributes import KIND, ORIGIN, DataKind
from ..alerts.alert_events import AlertCollector
from ..audit.auditor import Auditor
from ..catalog.catalog import CatalogEntry, TraceRecords
from ..errors import Conflict
from ..layout import new_segment_name
from ..segments import derive, parquet, periods, rows, tables
from ..segments.trace_version import TraceVersion
from ..store import Store, StoredTrace
from . import manifest, tails
from .borrowed_answers import lenders_of
from .late_redaction import without_early_secrets

Reviser = Callable[[str, StoredTrace | None], TraceVersion | None]
"""Takes a trace id and its stored version, and returns the next version, or None to leave it as it is."""


_ADDED_BY_SHIPPING = (DataKind.MANIFEST, DataKind.PART)


def rewrite_traces(
    store: Store, trace_ids: Collection[str], reviser: Reviser, alertable: Collection[str] = ()
) -> list[str]:
    """Write the next versions of some traces to one new segment. Return the ids of those that changed.

    `alertable` has the traces that have just happened, which may raise alerts. `reviser` is called again
    if another process changes one of the traces first.
    """

    def attempt() -> list[str]:
        current = store.read(trace_ids)
        proposed = {trace_id: reviser(trace_id, current.get(trace_id)) for trace_id in sorted(trace_ids)}
        versions = {trace_id: version for trace_id, version in proposed.items() if version}
        _drop_erased(store, versions, current)
        for version in versions.values():
            if version.spool_file is None:
                version.spans = without_early_secrets(version.spans)
        with ExitStack() as locks:
            if third_party := [
                trace_id for trace_id, version in versions.items() if not is_own_format(version.spans)
            ]:
                from .linked_traces import parse_and_tie, regroup, stitching_lock

                parsed = {trace_id: parse_and_tie(versions[trace_id]) for trace_id in third_party}
                locks.enter_context(stitching_lock(store, third_party, versions, current))
                regroup(store, parsed, versions, current)
            if versions:
                replaced = {
                    trace_id: stored.entry for trace_id, stored in current.items() if trace_id in versions
                }
                _write(
                    store,
                    versions,
                    replaced,
                    AlertCollector(store, alertable, current),
                    Auditor(store, current),
                )
        return list(versions)

    with store.locked(manifest.ERASURE_LOCK, shared=True):
        changed = store.with_retries(attempt)
    manifest.publish_if_due(store)
    return changed


@contextmanager
def new_segment(store: Store, suffix: str = "") -> Iterator[str]:
    """Register a new segment, and yield its name for the block to write and commit.

    If the block does not commit it, a later `manifest.publish` deletes it.
    """
    with store.locked(manifest.WRITERS_LOCK, shared=True):
        segment = new_segment_name() + suffix
        store.catalog.register(segment)
        try:
            yield segment
        # Another process may already have deleted the segment's row, and then nothing would ever clear the
        # files written since.
        except Conflict:
            manifest.remove_files(store.layout, segment)
            raise


def merge_trusted_spans(
    spans: list[Span], stored: StoredTrace | None, live: tuple[str, int] | None, machine: int
) -> TraceVersion | None:
    """Return a trace's next version, given spans from this machine's spool, or None if nothing changes.

    `live` has the name and size of their spool file, if it still has a writer.
    """
    file, size = live or (None, None)
    # Annotations alone earn no trust, since they may be about a run from anywhere.
    is_recording = not all(map(is_annotation, spans))
    if stored is None:
        return TraceVersion(spans, trusted=machine if is_recording else 0, spool_file=file, spool_bytes=size)
    trusted = machine if stored.entry.trusted == machine else 0
    # The same file may also have been shipped to this store, which adds spans of its own. If the spool
    # has all the others, it replaces that untrusted copy.
    recorded = {span.span_id for span in stored.spans if span.attributes.get(KIND) not in _ADDED_BY_SHIPPING}
    if is_recording and not trusted and {span.span_id for span in spans} >= recorded:
        return TraceVersion(spans, trusted=machine, spool_file=file, spool_bytes=size)
    merged = _merge_spans(stored.spans, spans, lambda old, new: old.end_ns is None or new.end_ns is not None)
    if (file, size) == (stored.entry.spool_file, stored.entry.spool_bytes) and _same_spans(
        merged, stored.spans
    ):
        return None
    return TraceVersion(merged, trusted=trusted, spool_file=file, spool_bytes=size)


def merge_untrusted_spans(spans: list[Span], stored: StoredTrace | None) -> TraceVersion | None:
    """Return a trace's next version, given untrusted spans, or None if nothing changes.

    Such spans never change a trusted trace, and never replace a finished span.
    """
    if stored is None:
        return TraceVersion(_merge_spans([], spans, _is_later_state), trusted=0)
    if stored.entry.trusted:
        return None
    merged = _merge_spans(stored.spans, spans, _is_later_state)
    if _same_spans(merged, stored.spans):
        return None
    return TraceVersion(
        merged, trusted=0, spool_file=stored.entry.spool_file, spool_bytes=stored.entry.spool_bytes
    )


def unchanged(_: str, stored: StoredTrace | None) -> TraceVersion | None:
    """A `Reviser` that keeps the spans, so that only what is derived from them is computed again."""
    if stored is None:
        return None
    entry = stored.entry
    return TraceVersion(
        stored.spans, trusted=entry.trusted, spool_file=entry.spool_file, spool_bytes=entry.spool_bytes
    )


def _drop_erased(store: Store, versions: dict[str, TraceVersion], current: dict[str, StoredTrace]) -> None:
    """Remove the versions that would bring an erased trace back: its late spans, and new replays of it."""
    tombstones = store.catalog.tombstones
    for trace_id in tombstones.among(versions):
        del versions[trace_id]
    origins = {
        trace_id: _origin_of(version.spans)
        for trace_id, version in versions.items()
        if trace_id not in current
    }
    erased = tombstones.among(filter(None, origins.values()))
    replays = [trace_id for trace_id, origin in origins.items() if origin in erased]
    store.catalog.erase(replays)
    for trace_id in replays:
        del versions[trace_id]


def _origin_of(spans: list[Span]) -> str | None:
    """Return the id of the trace that these spans replay, if any.

    This also works for a trace that is not a run: the host process of a replay, or an attempt that never
    reached its request.
    """
    origin = next((span.attributes[ORIGIN] for span in spans if ORIGIN in span.attributes), None)
    if origin is None:
        with suppress(ValueError, RecursionError):
            origin = next(
                (attempt.get("trace_id") for attempt in contents(spans, AnnotationKind.ATTEMPT)), None
            )
    return origin if isinstance(origin, str) and origin.isascii() else None


def _is_later_state(old: Span, new: Span) -> bool:
    """True if `old` is unfinished, and `new` is a later state of the same span."""
    return old.end_ns is None and (new.end_ns is not None or len(new.attributes) > len(old.attributes))


def _merge_spans(old: list[Span], new: list[Span], replaces: Callable[[Span, Span], bool]) -> list[Span]:
    """Return the union of two lists of spans.

    Where an id is in both, `replaces` says whether the new span wins.
    """
    spans = {span.span_id: span for span in old}
    for span in new:
        if span.span_id not in spans or replaces(spans[span.span_id], span):
            spans[span.span_id] = span
    return list(spans.values())


def _same_spans(first: list[Span], second: list[Span]) -> bool:
    # Rows are compared, since a span that holds NaN does not equal itself.
    return len(first) == len(second) and all(
        one is other or rows.span_rows([one]) == rows.span_rows([other])
        for one, other in zip(first, second, strict=True)
    )


def _write(
    store: Store,
    versions: dict[str, TraceVersion],
    replaced: dict[str, CatalogEntry],
    alerts: AlertCollector,
    auditor: Auditor,
) -> None:
    """Write the versions to a new segment, and commit it together with its audit rows and alerts."""
    content, traces = _build_rows(versions, replaced, alerts, auditor)
    sources = {trace_id: entry.segment for trace_id, entry in replaced.items()}
    suffix = _period_suffix(content, [trace.entry for trace in traces]) if store.layout.cluster else ""
    with new_segment(store, suffix) as segment:
        traces = [trace._replace(entry=trace.entry._replace(segment=segment)) for trace in traces]
        size = 0
        for table in tables.TABLES:  # popping frees each table's rows as soon as they are written
            size += parquet.write(store.layout, table, segment, parquet.parts_of(table, content.pop(table)))
        alerts.load_origins()

        def log_and_alert() -> None:
            auditor.append()
            alerts.enqueue()

        store.catalog.commit(segment, size, traces, sources=sources, before_commit=log_and_alert)


def _build_rows(
    versions: dict[str, TraceVersion],
    replaced: dict[str, CatalogEntry],
    alerts: AlertCollector,
    auditor: Auditor,
) -> tuple[dict[str, list[rows.Row]], list[TraceRecords]]:
    """Return the rows of each table, and the catalog's records, which do not name their segment yet."""
    content: dict[str, list[rows.Row]] = {table: [] for table in tables.TABLES}
    traces = []
    span_rows = {trace_id: rows.span_rows(versions[trace_id].spans) for trace_id in sorted(versions)}
    for trace_id, own_span_rows in span_rows.items():
        version = versions[trace_id]
        run_trace_ids = [trace_id, *version.members]
        run_span_rows = [row for member in run_trace_ids for row in span_rows[member]]
        run_spans = [span for member in run_trace_ids for span in versions[member].spans]
        run: Run | None = None
        derived: dict[str, list[rows.Row]] = {}
        if not version.run:  # a stitched run's rows are stored under its leading trace
            live = version.spool_file is not None
            run, derived = derive.rows_of(run_spans, run_span_rows, live=live, parsed=version.parsed_spans)
        version.parsed_spans = None  # free the memory
        if run:
            alerts.observe(run, run_trace_ids, run_spans)
        trace_rows = derived | {"spans": own_span_rows}
        auditor.observe(trace_id, version, run, run_spans, trace_rows)
        for table, table_rows in trace_rows.items():
            content[table] += table_rows
        run_row = derived["runs"][0] if run else {}
        entry = CatalogEntry(
            trace_id=trace_id,
            segment="",
            started_ns=_catalog_start(min(row["start_ns"] for row in run_span_rows), replaced.get(trace_id)),
            is_run=int(run is not None),
            origin=run_row["origin"] if run else _origin_of(version.spans),
            host=run_row.get("host"),
            trusted=int(version.trusted),
            spool_file=version.spool_file,
            spool_bytes=version.spool_bytes,
            run=version.run,
            weight=tails.weight_of(version.spans),
        )
        names = (
            [trace_id, run_row["id"], *run_row["aliases"], *map(replay_id, version.members)] if run else []
        )
        lowered = [name.lower() for name in names if name]
        traces.append(TraceRecords(entry, lowered, version.ties, lenders_of(version.spans)))
    return content, traces


def _catalog_start(start_ns: int, replaced: CatalogEntry | None) -> int:
    """Return a trace's start, or if that is far in the future, its arrival. Retention counts from this."""
    if start_ns <= periods.latest_plausible_ns():
        return start_ns
    return min(time.time_ns(), replaced.started_ns if replaced else start_ns)


def _period_suffix(content: dict[str, list[rows.Row]], entries: list[CatalogEntry]) -> str:
    """Return the suffix of a shared segment's name, which says when its rows started."""
    start_times = [row["start_ns"] for row in content["spans"]]
    start_times += [periods.nanoseconds(row["started_at"]) for row in content["runs"] + content["steps"]]
    return periods.name_suffix((entry.started_ns for entry in entries if not entry.run), start_times)
