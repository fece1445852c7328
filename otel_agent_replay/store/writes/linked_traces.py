"""Keeps stitched runs consistent.

Third-party tracing can spread one run over several traces, which are linked by *ties*: hashes and times
of their model calls. A change to one trace rewrites every trace that it is, or was, linked to, and
those whose link it makes ambiguous.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from ... import config
from ...ingest import dialects, link_pairs, trace_links
from ...ingest.dialects.parsed_span import ParsedSpan
from ...ingest.link_pairs import TraceLink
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
    old = _stored_ties(store, stored_ids)
    # Unchanged ties need no lock, since other writers can already find them. One that links to them
    # rewrites their trace, which makes one of the two commits conflict.
    if new == old:
        yield
        return
    if link_pairs.cannot_pair(new | old):
        with store.locked(LOCK, shared=True):
            if link_pairs.cannot_pair(chain(new, *_stored_near(store, new | old).values())):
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
    catalog, neighbours = store.catalog, dict[str, tuple[TraceVersion, list[ParsedSpan]]]()

    def leader_first(trace_id: str) -> tuple[bool, int, str]:
        # A run keeps the id that it was first given, since people may have noted it down.
        is_existing_run = trace_id in current and current[trace_id].entry.is_run
        return not is_existing_run, min(span.start_ns for span in versions[trace_id].spans), trace_id

    while True:
        groups = _find_groups(store, {trace_id: versions[trace_id].ties for trace_id in parsed}, current)
        others = [trace_id for group in groups for trace_id in group if trace_id not in parsed]
        erased = catalog.tombstones.among(others)
        unread = [trace_id for trace_id in others if trace_id not in erased and trace_id not in neighbours]
        current |= store.read(unread)
        neighbours |= {trace_id: _as_stored(current[trace_id]) for trace_id in unread}
        # Ties that another release stored may differ from ours. Such a trace counts as changed too.
        fresh = {tie for trace_id in unread for tie in neighbours[trace_id][0].ties}
        if not (stale := {tie.trace_id for tie in fresh ^ _stored_ties(store, unread)}):
            break
        for trace_id in sorted(stale):
            versions[trace_id], parsed[trace_id] = neighbours[trace_id]
    for found in groups:
        if not (
            group := _without_erased(store, found, erased.intersection(found), versions, current, parsed)
        ):
            continue
        for trace_id in group:
            if trace_id not in parsed:
                versions[trace_id], parsed[trace_id] = neighbours.get(trace_id) or _as_stored(
                    current[trace_id]
                )
        group.sort(key=leader_first)
        leader, *members = group
        versions[leader].members = members
        versions[leader].parsed_spans = [span for trace_id in group for span in parsed[trace_id]]
        for trace_id in members:
            versions[trace_id].run = leader


def _find_groups(
    store: Store, changed: dict[str, Sequence[TraceLink]], current: dict[str, StoredTrace]
) -> list[list[str]]:
    """Return the traces of each run that may differ once the `changed` traces have these ties."""
    catalog, stored_ids = store.catalog, [trace_id for trace_id in changed if trace_id in current]
    old, new = _stored_ties(store, stored_ids), set(chain(*changed.values()))
    new_ties: dict[int, list[TraceLink]] = {}
    for tie in new:
        new_ties.setdefault(tie.key, []).append(tie)
    # Read what the changed traces need in a few bulk queries, since a shared catalog is across a network.
    nearby = _stored_near(store, old | new)
    members_by_run: dict[str, list[str]] = {}
    for run, member in catalog.stitched_to_any(stored_ids):
        members_by_run.setdefault(run, []).append(member)

    def ties_in(trace_id: str) -> list[TraceLink]:
        return list(changed[trace_id] if trace_id in changed else _stored_ties(store, [trace_id]))

    def ties_before(tie_hash: int, start: int, end: int) -> list[TraceLink]:
        """Return the stored ties with this hash in a period."""
        if (stored := nearby.get((tie_hash, start, end))) is None:
            stored = [TraceLink(*row) for row in catalog.ties_with([tie_hash], start, end)]
        return stored

    def ties_after(tie_hash: int, start: int, end: int) -> list[TraceLink]:
        """Return the same, but with the new ties of the changed traces."""
        unchanged = [tie for tie in ties_before(tie_hash, start, end) if tie.trace_id not in changed]
        return unchanged + [tie for tie in new_ties.get(tie_hash, ()) if start <= tie.start_ns < end]

    def previously_linked(trace_id: str) -> list[str]:
        """Return the traces that were stitched to this one before the change."""
        if trace_id in changed:
            run = current[trace_id].entry.run if trace_id in current else None
            return [run] if run else members_by_run.get(trace_id, [])
        if (entry := catalog.entry(trace_id)) is None:
            return []
        return [entry.run] if entry.run else [member.trace_id for member in catalog.stitched_to(trace_id)]

    # A new call can make a pair ambiguous that it is no part of.
    can_pair = not link_pairs.cannot_pair(chain(new, *nearby.values()))
    affected = link_pairs.traces_affected(old ^ new, ties_before, ties_after) if can_pair else []
    return trace_links.group_traces([*changed, *affected], ties_in, ties_after, previously_linked)


def _as_stored(trace: StoredTrace) -> tuple[TraceVersion, list[ParsedSpan]]:
    """Return a version that keeps a trace's spans, and those spans parsed."""
    version = TraceVersion(trace.spans, trusted=0)
    return version, parse_and_tie(version)


def _stored_ties(store: Store, trace_ids: list[str]) -> set[TraceLink]:
    return {TraceLink(*row) for row in store.catalog.ties_of(trace_ids)}


def _stored_near(store: Store, ties: Iterable[TraceLink]) -> dict[tuple[int, int, int], list[TraceLink]]:
    """Return the stored ties that could pair with these, by hash, start and end of the period searched."""
    hashes_by_period: dict[tuple[int, int], set[int]] = {}
    for tie in ties:
        hashes_by_period.setdefault(link_pairs.pairing_window(tie), set()).add(tie.key)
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
        version.ties = trace_links.links_of(version.spans, parsed)
    except Exception:  # without ties, the trace is a run of its own
        if config.strict():
            raise
    return parsed
