"""Writes new versions of traces into a segment, and commits it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from ...ingest.assemble import is_ours
from ...model.run import replay_id
from ...model.span import Span
from ...wire.annotations import ATTEMPT, contents, is_annotation
from ...wire.attributes import KIND, ORIGIN
from ..alerts.alert_events import AlertEvents
from ..audit.auditor import Auditor
from ..catalog.catalog import CatalogEntry
from ..errors import Conflict
from ..layout import new_segment_name
from ..segments import derive, parquet, periods, rows, tables
from ..segments.trace_version import TraceVersion as TraceVersion
from ..store import Store, StoredTrace
from . import manifest

Reviser = Callable[[str, StoredTrace | None], TraceVersion | None]
"""Given a trace id and what the store has of it, gives its next version, or None to leave it."""


def revise(
    store: Store, trace_ids: Collection[str], reviser: Reviser, news: Collection[str] = ()
) -> list[str]:
    """Put the next versions of some traces into one new segment. Gives the ids of those that changed.

    `news` has the traces that have just happened, which webhooks may hear of.
    """

    def attempt() -> list[str]:
        current = store.read(trace_ids)
        proposed = {trace_id: reviser(trace_id, current.get(trace_id)) for trace_id in sorted(trace_ids)}
        versions = {trace_id: version for trace_id, version in proposed.items() if version}
        _drop_erased(store, versions, current)
        with ExitStack() as held:
            if foreign := [key for key, version in versions.items() if not is_ours(version.spans)]:
                from .linked_traces import regroup, sighted, turn

                seen = {key: sighted(versions[key]) for key in foreign}
                held.enter_context(turn(store, foreign, versions, current))
                regroup(store, seen, versions, current)
            if versions:
                inputs = {key: stored.entry.segment for key, stored in current.items() if key in versions}
                _write(store, versions, inputs, AlertEvents(store, news, current), Auditor(store, current))
        return list(versions)

    with store.locked(manifest.ERASURE_LOCK, shared=True):
        changed = store.retrying(attempt)
    manifest.publish(store)
    return changed


@contextmanager
def new_segment(store: Store, ending: str = "") -> Iterator[str]:
    """Names a segment for the block to write and commit. If it does not, the next sweep clears it."""
    with store.locked(manifest.WRITERS, shared=True):
        segment = new_segment_name() + ending
        store.catalog.announce(segment)
        try:
            yield segment
        except Conflict:  # it may have been swept already, and nobody would know of what was written since
            manifest.remove_files(store.layout, segment)
            raise


def from_spool(
    spans: list[Span], stored: StoredTrace | None, live: tuple[str, int] | None, machine: int
) -> TraceVersion | None:
    """Spans from this machine's spool. `live` is their file's name and size, if it still has a writer."""
    file, size = live or (None, None)
    is_recording = not all(map(is_annotation, spans))  # those alone may be about anybody's run
    if stored is None:
        return TraceVersion(spans, machine if is_recording else 0, file, size)
    trusted = machine if stored.entry.trusted == machine else 0
    # The same file may have been shipped here too, which adds spans of its own.
    recorded = {s.span_id for s in stored.spans if s.attributes.get(KIND) not in ("manifest", "part")}
    if is_recording and not trusted and {span.span_id for span in spans} >= recorded:
        return TraceVersion(spans, machine, file, size)
    merged = _merged(stored.spans, spans, lambda old, new: old.end_ns is None or new.end_ns is not None)
    if (file, size) == (stored.entry.spool_file, stored.entry.spool_bytes) and _same(merged, stored.spans):
        return None
    return TraceVersion(merged, trusted, file, size)


def from_outside(spans: list[Span], stored: StoredTrace | None) -> TraceVersion | None:
    """Spans that anyone may have written. They never touch a trusted trace or a finished span."""
    if stored is None:
        return TraceVersion(_merged([], spans, _goes_further), False)
    if stored.entry.trusted:
        return None
    merged = _merged(stored.spans, spans, _goes_further)
    if _same(merged, stored.spans):
        return None
    return TraceVersion(merged, False, stored.entry.spool_file, stored.entry.spool_bytes)


def unchanged(_: str, stored: StoredTrace | None) -> TraceVersion | None:
    if stored is None:
        return None
    return TraceVersion(stored.spans, stored.entry.trusted, stored.entry.spool_file, stored.entry.spool_bytes)


def _drop_erased(store: Store, versions: dict[str, TraceVersion], current: dict[str, StoredTrace]) -> None:
    """Nothing brings an erased trace back: not its late spans, nor a replay that repeats them."""
    tombstones = store.catalog.tombstones
    for key in tombstones.among(versions):
        del versions[key]
    origins = {key: _origin_in(version.spans) for key, version in versions.items() if key not in current}
    erased = tombstones.among(filter(None, origins.values()))
    store.catalog.bury(repeats := [key for key, origin in origins.items() if origin in erased])
    for key in repeats:
        del versions[key]


def _origin_in(spans: list[Span]) -> str | None:
    """Also of a trace that is no run: a replay's process, or an attempt that never reached its request."""
    found = next((span.attributes[ORIGIN] for span in spans if ORIGIN in span.attributes), None)
    if found is None:
        with suppress(ValueError, RecursionError):
            found = next((said.get("trace_id") for said in contents(spans, ATTEMPT)), None)
    return found if isinstance(found, str) and found.isascii() else None


def _goes_further(old: Span, new: Span) -> bool:
    return old.end_ns is None and (new.end_ns is not None or len(new.attributes) > len(old.attributes))


def _merged(old: list[Span], new: list[Span], replaces: Callable[[Span, Span], bool]) -> list[Span]:
    spans = {span.span_id: span for span in old}
    for span in new:
        if span.span_id not in spans or replaces(spans[span.span_id], span):
            spans[span.span_id] = span
    return list(spans.values())


def _same(these: list[Span], those: list[Span]) -> bool:
    # Rows are compared, since a span that holds NaN does not equal itself.
    return len(these) == len(those) and all(
        this is that or rows.span_rows([this]) == rows.span_rows([that])
        for this, that in zip(these, those, strict=True)
    )


def _write(
    store: Store,
    versions: dict[str, TraceVersion],
    inputs: dict[str, str],
    announcer: AlertEvents,
    auditor: Auditor,
) -> None:
    content: dict[str, list[rows.Row]] = {table: [] for table in tables.TABLES}
    entries = []
    span_rows = {key: rows.span_rows(versions[key].spans) for key in sorted(versions)}
    for trace_id, own in span_rows.items():
        version = versions[trace_id]
        every = [row for key in (trace_id, *version.members) for row in span_rows[key]]
        spans = [span for key in (trace_id, *version.members) for span in versions[key].spans]
        live = version.spool_file is not None
        run, derived = (
            (None, {})
            if version.run
            else derive.rows_of(spans, every, live=live, sightings=version.sightings)
        )
        version.sightings = None
        if run:
            announcer.see(run, [trace_id, *version.members], spans)
        auditor.see(trace_id, version, run, spans, written := derived | {"spans": own})
        for table, added in written.items():
            content[table] += added
        row = derived["runs"][0] if run else {}
        entry = CatalogEntry(
            trace_id=trace_id,
            segment="",
            started_ns=min(span["start_ns"] for span in every),
            is_run=int(run is not None),
            origin=row["origin"] if run else _origin_in(version.spans),
            host=row.get("host"),
            trusted=int(version.trusted),
            spool_file=version.spool_file,
            spool_bytes=version.spool_bytes,
            run=version.run,
        )
        names = [trace_id, row["id"], *row["aliases"], *map(replay_id, version.members)] if run else []
        entries.append((entry, [name.lower() for name in names if name], version.ties))
    del span_rows, own, every, written
    ending = _ending(content, [entry for entry, *_ in entries]) if store.layout.cluster else ""
    with new_segment(store, ending) as segment:
        entries = [(entry._replace(segment=segment), names, ties) for entry, names, ties in entries]
        size = 0
        for table in tables.TABLES:
            size += parquet.write(store.layout, table, segment, parquet.parts_of(table, content.pop(table)))
        announcer.prepare()

        def alongside() -> None:
            auditor.append()
            announcer.enqueue()

        store.catalog.commit(segment, size, entries, inputs, alongside)


def _ending(content: dict[str, list[rows.Row]], entries: list[CatalogEntry]) -> str:
    moments = [row["start_ns"] for row in content["spans"]]
    moments += [periods.nanoseconds(row["started_at"]) for row in content["runs"] + content["steps"]]
    return periods.ending((entry.started_ns for entry in entries if not entry.run), moments)
