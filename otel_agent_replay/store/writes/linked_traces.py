"""Keeps stitched runs whole: a change to one trace makes new versions of all that it is, or was, tied to."""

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
def turn(
    store: Store, keys: list[str], versions: dict[str, TraceVersion], current: dict[str, StoredTrace]
) -> Iterator[None]:
    """Held until the commit, or two processes could each miss the trace that the other is adding.

    Writers whose traces can pair with nothing, as those of most frameworks, share their turn.
    """
    new = {tie for key in keys for tie in versions[key].ties}
    old = {TraceLink(*row) for row in store.catalog.ties_of([key for key in keys if key in current])}
    if new == old:  # others can already find these. Whoever ties to one rewrites it, which a commit notices
        yield
        return
    if trace_links.are_passive(new | old):
        with store.locked(LOCK, shared=True):
            if trace_links.are_passive(chain(*_stored_near(store, new | old).values())):
                yield
                return
    with store.locked(LOCK):
        yield


def regroup(
    store: Store,
    seen: dict[str, list[ParsedSpan]],
    versions: dict[str, TraceVersion],
    current: dict[str, StoredTrace],
) -> None:
    """`seen` has the changed traces. Adds the others to write to `versions`, and to `current`."""
    catalog, changed = store.catalog, list(seen)
    fresh: dict[int, list[TraceLink]] = {}
    for tie in (tie for key in changed for tie in versions[key].ties):
        fresh.setdefault(tie.key, []).append(tie)
    # What the changed traces need is read in a few queries, since a shared catalog is across a network.
    near = _stored_near(store, (tie for ties in fresh.values() for tie in ties))
    followers: dict[str, list[str]] = {}
    for run, member in catalog.stitched_to_any([key for key in changed if key in current]):
        followers.setdefault(run, []).append(member)

    def ties_in(key: str) -> list[TraceLink]:
        return (
            list(versions[key].ties) if key in seen else [TraceLink(*row) for row in catalog.ties_of([key])]
        )

    def sharing(key: int, start: int, end: int) -> list[TraceLink]:
        if (stored := near.get((key, start, end))) is None:
            stored = [TraceLink(*row) for row in catalog.ties_with([key], start, end)]
        return [tie for tie in stored if tie.trace_id not in seen] + [
            tie for tie in fresh.get(key, ()) if start <= tie.start_ns < end
        ]

    def formerly(key: str) -> list[str]:
        if key in seen:
            run = current[key].entry.run if key in current else None
            return [run] if run else followers.get(key, [])
        if (entry := catalog.entry(key)) is None:
            return []
        return [entry.run] if entry.run else [member.trace_id for member in catalog.stitched_to(key)]

    groups = trace_links.groups(changed, ties_in, sharing, formerly)
    erased = catalog.tombstones.among(key for group in groups for key in group if key not in seen)
    groups = [
        kept
        for group in groups
        if (kept := _without_erased(store, group, erased.intersection(group), versions, current, seen))
    ]
    current |= store.read(key for group in groups for key in group if key not in seen)
    for group in groups:
        for key in group:
            if key not in seen:
                versions[key] = TraceVersion(current[key].spans, False)
                seen[key] = sighted(versions[key])
        # A run keeps the id that it was first given, since people may have noted it down.
        named = {key for key in group if key in current and current[key].entry.is_run}
        group.sort(
            key=lambda key: (key not in named, min(span.start_ns for span in versions[key].spans), key)
        )
        leader, *members = group
        versions[leader].members = members
        versions[leader].sightings = [sighting for key in group for sighting in seen[key]]
        for key in members:
            versions[key].run = leader


def _stored_near(store: Store, ties: Iterable[TraceLink]) -> dict[tuple[int, int, int], list[TraceLink]]:
    """By key, start and end."""
    wanted: dict[tuple[int, int], set[int]] = {}
    for tie in ties:
        wanted.setdefault(trace_links.around(tie), set()).add(tie.key)
    found: dict[tuple[int, int, int], list[TraceLink]] = {}
    for (start, end), keys in wanted.items():
        found |= {(key, start, end): [] for key in keys}
        for row in store.catalog.ties_with(keys, start, end):
            found[row[0], start, end].append(TraceLink(*row))
    return found


def _without_erased(
    store: Store,
    group: list[str],
    erased: set[str],
    versions: dict[str, TraceVersion],
    current: dict[str, StoredTrace],
    seen: dict[str, list[ParsedSpan]],
) -> list[str]:
    """What arrives for an erased conversation repeats it, and so is dropped. What was stored stays."""
    if not erased:
        return group
    late = {key: versions.pop(key) for key in group if key in seen and key not in current}
    kept = [key for key in group if key not in erased and key not in late]
    # Their ties would tie a run that stays to the erased one, and it could never change again.
    store.catalog.bury(late, () if kept else [tie for version in late.values() for tie in version.ties])
    for key in kept:
        seen.pop(key, None)
    return kept


def sighted(version: TraceVersion) -> list[ParsedSpan]:
    """Also gives the version its ties."""
    found = dialects.sightings(version.spans)
    try:
        version.ties = trace_links.ties_of(found)
    except Exception:  # the trace then stands alone
        if config.strict():
            raise
    return found
