"""Brings the files around the catalog up to date with it: the manifest, the views, and leftover segments.

Every step can be repeated, so the next process finishes the work of one that was killed.
"""

import json
import os
import time
import zlib
from collections.abc import Collection
from itertools import product

from ...wire import files
from ...wire.lossless_json import escape_surrogates
from ...wire.store_key import key_of
from ..catalog.catalog import CatalogSnapshot, SegmentState
from ..layout import EMPTY_SEGMENT, Layout
from ..query import views
from ..segments import periods, tables
from ..store import Store

ERASURE_LOCK = "erasure"
"""Every writer of traces shares this lock. Holds and erasures are decided while holding it exclusively."""

WRITERS_LOCK = "writers"
"""Every process with an uncommitted segment shares this lock."""

_PUBLISHER_LOCK = "publisher"

# With more segments than this, a collector lets the manifest age by a second for each of these many bytes.
# That is about a thousand lines, which take a hundredth of a second to write.
_PROMPT_SEGMENTS = 1000
_BYTES_PER_SECOND = 100_000


def is_large(store: Store) -> bool:
    """True if the store has too many segments to list them all for each commit."""
    return store.catalog.has_more_segments_than(_PROMPT_SEGMENTS)


def publish_if_due(store: Store) -> None:
    """Publish, unless this is a collector and a large store's manifest was written a moment ago.

    Many commits then share one rewrite, so that a commit's cost does not grow with the store. Only other
    engines read the manifest, and the segments that it lists stay until it is replaced.
    """
    if not (store.in_collector and is_large(store) and _is_recent(store.layout)):
        publish(store)


def publish_deferred(store: Store) -> None:
    """Publish what `publish_if_due` may have left out, if it is due now. A collector calls this regularly."""
    if is_large(store) and not _is_recent(store.layout):
        publish(store)


def publish(store: Store) -> None:
    """Update the manifest, then delete the segments that are retired or were never committed."""
    layout = store.layout
    # Read these first. A segment retired later may still be in the manifest that is written below.
    retired = store.catalog.segments(SegmentState.RETIRED)
    content = _manifest_content(snapshot := store.catalog.snapshot())
    if (published := layout.objects.content(layout.manifest)) != content:
        if layout.cluster and published is None:
            _write_empty_segment(layout)
        with store.locked(_PUBLISHER_LOCK), layout.objects.replacing(layout.manifest) as file:
            latest = store.catalog.snapshot()
            file.write(content if latest == snapshot else _manifest_content(latest))
    _delete_segments(store, retired)
    if store.catalog.segments(SegmentState.WRITING):
        with store.locked(WRITERS_LOCK, wait=False) as no_writers:
            if no_writers:
                clear_uncommitted(store)


def clear_uncommitted(store: Store) -> None:
    """Delete the segments that were never committed. The caller must hold `WRITERS_LOCK` exclusively.

    Each is retired first, so a writer that is alive but has lost its lock cannot commit it afterwards.
    """
    _delete_segments(
        store, [name for name in store.catalog.segments(SegmentState.WRITING) if store.catalog.abandon(name)]
    )


def refresh_views(layout: Layout) -> None:
    """Write `traces.duckdb` if it is missing, or was made for another path or other views."""
    if "\\" in layout.home or escape_surrogates(layout.home) != layout.home:
        return  # DuckDB cannot glob such a folder
    if not views_are_current(layout):
        with files.locked(layout.lock(_PUBLISHER_LOCK)):
            if not views_are_current(layout):
                _write_views(layout)


def unknown_segments(store: Store) -> list[str]:
    """Return the stored segments that the catalog does not know, as after it was lost or restored."""
    on_disk = store.layout.segments_on_disk()
    known = store.catalog.segments(SegmentState.WRITING, SegmentState.LIVE, SegmentState.RETIRED)
    exists = store.layout.objects.exists
    return [name for name in on_disk if name not in known and exists(store.layout.file("spans", name))]


def remove_files(layout: Layout, *segments: str) -> None:
    """Delete the files of some segments, including half-written ones."""
    suffixes = [""] if layout.cluster else [files.PARTIAL, ""]
    # The `spans` files go last, since they are how a leftover segment is found after a crash.
    for table_group in tables.TABLES.keys() - {"spans"}, ["spans"]:
        layout.objects.remove(
            layout.file(table, segment) + suffix
            for table, segment, suffix in product(table_group, segments, suffixes)
        )


def _is_recent(layout: Layout) -> bool:
    """True if the manifest is young for its size."""
    return any(
        abs(time.time_ns() - file.changed_ns) / 10**9 < file.size / _BYTES_PER_SECOND
        for file in layout.objects.listing(os.path.dirname(layout.manifest))
        if file.path == layout.manifest
    )


def _delete_segments(store: Store, names: Collection[str]) -> None:
    remove_files(store.layout, *names)
    for segment in names:
        store.catalog.forget(segment)


def _manifest_content(snapshot: CatalogSnapshot) -> bytes:
    lines = [
        {"segment": name} | periods.manifest_fields(name) for name in [EMPTY_SEGMENT, *snapshot.segments]
    ]
    lines += [{"segment": segment, "superseded": trace_id} for segment, trace_id in snapshot.superseded]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _stamp(layout: Layout) -> bytes:
    """Return a checksum of the views' SQL, which includes the store's path."""
    return b"%08x\n" % zlib.crc32(os.fsencode(";".join(views.for_views_file(layout))))


def views_are_current(layout: Layout) -> bool:
    """True unless `traces.duckdb`, or the empty segment that it needs, has to be written."""
    # A shared store has no such file, since DuckDB would need an extension and the bucket's keys.
    if layout.cluster:
        return True
    needed = [layout.file(table, EMPTY_SEGMENT) for table in tables.TABLES]
    needed += [] if key_of(layout.home) else [layout.views]
    return files.read_if_exists(layout.views_stamp) == _stamp(layout) and all(map(os.path.exists, needed))


def _write_empty_segment(layout: Layout) -> None:
    from ..segments import parquet

    for table in tables.TABLES:
        parquet.write(layout, table, EMPTY_SEGMENT, [parquet.table_of(table, [])])


def _write_views(layout: Layout) -> None:
    from ..query import engine

    _write_empty_segment(layout)
    if not key_of(layout.home):  # other programs could not read an encrypted store's segments anyway
        engine.write_views_file(layout)
    with files.replacing(layout.views_stamp) as file:
        file.write(_stamp(layout))
