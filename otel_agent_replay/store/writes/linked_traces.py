"""Keeps stitched runs consistent.

Third-party tracing can spread one run over several traces, which are linked by *ties*: hashes and times
of their model calls. A change to one trace rewrites every trace that it is, or was, linked to.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from ... import config
from ...ingest import dialects, trace_links
from ...ingest.dialects.parsed_span import ParsedSpan
from ...ingest.trace_links import TraceLink
from ..segments.trace_version import TraceVersion
from ..store import Store, StoredTrace

LOCK = "stitching"


@contextmanager
def stitching_lock(
    store: Store, trace_ids: list[str], versions: dict[str, TraceVersion], current: dict[str, StoredTrace]
) -> Iterator[None]:
    """Hold the stitching lock, if these traces need it, from before regrouping until the commit.

    Without it, two processes could each miss the trace that the other is adding. Writers whose traces
    cannot be linked to anything, which is true of most frameworks, share the lock.
    """
    new = {tie for trace_id in trace_ids for tie in versions[trace_id].ties}
    stored_ids = [trace_id for trace_id in trace_ids if trace_id in current]
    old = {TraceLink(*row) for row in store.catalog.ties_of(stored_ids)}
    # Unchanged ties need no lock, since other writers can already find them. One that links to them
    # rewrites their trace, which makes one of the two commits conflict.
    if new == old:
        yield
        return
    if trace_links.cannot_pair(new | old):
        with store.locked(LOCK, shared=True):
            if trace_links.cannot_pair(chain(*_stored_near(store, new | old).values())):
                yield
                return
    with store.locked(LOCK):
        yield


def regroup(
    store: Store,
    parsed: dict[str, list[ParsedSpan]],
    versions: dict[str, TraceVersion],
    current: dict[str, StoredTrace],
) -> None:
    """Work out which traces form each run, and record that in `versions`.

    `parsed` has the parsed spans of the changed traces. Any other trace that has to be rewritten is added
    to `versions`, `current` and `parsed`.
    """
    catalog, changed = store.catalog, list(parsed)
    new_ties: dict[int, list[TraceLink]] = {}
    for tie in (tie for trace_id in changed for tie in versions[trace_id].ties):
        new_ties.setdefault(tie.key, []).append(tie)
    # Read what the changed traces need in a few bulk queries, since a shared catalog is across a network.
    nearby = _stored_near(store, (tie for ties in new_ties.values() for tie in ties))
    members_by_run: dict[str, list[str]] = {}
    for run, member in catalog.stitched_to_any([trace_id for trace_id in changed if trace_id in current]):
        members_by_run.setdefault(run, []).append(member)

    def ties_in(trace_id: str) -> list[TraceLink]:
        if trace_id in parsed:
            return list(versions[trace_id].ties)
        return [TraceLink(*row) for row in catalog.ties_of([trace_id])]

    def ties_with_hash(tie_hash: int, start: int, end: int) -> list[TraceLink]:
        """Return the ties with this hash in a period, using the new ties of the changed traces."""
        if (stored := nearby.get((tie_hash, start, end))) is None:
            stored = [TraceLink(*row) for row in catalog.ties_with([tie_hash], start, end)]
        unchanged = [tie for tie in stored if tie.trace_id not in parsed]
        return unchanged + [tie for tie in new_ties.get(tie_hash, ()) if start <= tie.start_ns < end]

    def previously_linked(trace_id: str) -> list[str]:
        """Return the traces that were stitched to this one before the change."""
        if trace_id in parsed:
            run = current[trace_id].entry.run if trace_id in current else None
            return [run] if run else members_by_run.get(trace_id, [])
        if (entry := catalog.entry(trace_id)) is None:
            return []
        return [entry.run] if entry.run else [member.trace_id for member in catalog.stitched_to(trace_id)]

    def leader_first(trace_id: str) -> tuple[bool, int, str]:
        # A run keeps the id that it was first given, since people may have noted it down.
        is_existing_run = trace_id in current and current[trace_id].entry.is_run
        return not is_existing_run, min(span.start_ns for span in versions[trace_id].spans), trace_id

    groups = trace_links.group_traces(changed, ties_in, ties_with_hash, previously_linked)
    erased = catalog.tombstones.among(
        trace_id for group in groups for trace_id in group if trace_id not in parsed
    )
    groups = [
        kept
        for group in groups
        if (kept := _without_erased(store, group, erased.intersection(group), versions, current, parsed))
    ]
    current |= store.read(trace_id for group in groups for trace_id in group if trace_id not in parsed)
    for group in groups:
        for trace_id in group:
            if trace_id not in parsed:
                versions[trace_id] = TraceVersion(current[trace_id].spans, trusted=0)
                parsed[trace_id] = parse_and_tie(versions[trace_id])
        group.sort(key=leader_first)
        leader, *members = group
        versions[leader].members = members
        versions[leader].parsed_spans = [span for trace_id in group for span in parsed[trace_id]]
        for trace_id in members:
            versions[trace_id].run = leader


def _stored_near(store: Store, ties: Iterable[TraceLink]) -> dict[tuple[int, int, int], list[TraceLink]]:
    """Return the stored ties that could pair with these, by hash, start and end of the period searched."""
    hashes_by_period: dict[tuple[int, int], set[int]] = {}
    for tie in ties:
        hashes_by_period.setdefault(trace_links.pairing_window(tie), set()).add(tie.key)
    stored: dict[tuple[int, int, int], list[TraceLink]] = {}
    for (start, end), hashes in hashes_by_period.items():
        stored |= {(tie_hash, start, end): [] for tie_hash in hashes}
        for row in store.catalog.ties_with(hashes, start, end):
            stored[row[0], start, end].append(TraceLink(*row))
    return stored


def _without_erased(
    store: Store,
    group: list[str],
    erased: set[str],
    versions: dict[str, TraceVersion],
    current: dict[str, StoredTrace],
    parsed: dict[str, list[ParsedSpan]],
) -> list[str]:
    """Return a group without its erased traces.

    A new trace of an erased conversation repeats its content, so it is erased too. Traces that were
    already stored stay.
    """
    if not erased:
        return group
    late = {
        trace_id: versions.pop(trace_id)
        for trace_id in group
        if trace_id in parsed and trace_id not in current
    }
    kept = [trace_id for trace_id in group if trace_id not in erased and trace_id not in late]
    # If part of the run stays, their ties are dropped. Those would link it to the erased run, and it could
    # never be changed again.
    ties = [] if kept else [tie for version in late.values() for tie in version.ties]
    store.catalog.erase(late, ties=ties)
    for trace_id in kept:
        parsed.pop(trace_id, None)
    return kept


def parse_and_tie(version: TraceVersion) -> list[ParsedSpan]:
    """Parse a version's spans and return them. This also sets the version's `ties`."""
    parsed = dialects.parse_spans(version.spans)
    try:
        version.ties = trace_links.links_of(parsed)
    except Exception:  # without ties, the trace is a run of its own
        if config.strict():
            raise
    return parsed
