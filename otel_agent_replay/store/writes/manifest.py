"""Brings the files around the catalog into line with it: the manifest, the views, and leftovers.

Each step can be repeated, so whoever comes next finishes the work of a process that was killed.
"""

import json
import os
import zlib
from collections.abc import Collection
from itertools import product

from ...wire import files
from ...wire.jsontext import printable
from ...wire.store_key import key_of
from ..catalog.catalog import CatalogSnapshot, SegmentState
from ..layout import EMPTY_SEGMENT, Layout
from ..query import views
from ..segments import periods, tables
from ..store import Store

ERASURE_LOCK = "erasure"
"""Every writer of traces shares this lock. Holds and erasures are decided while holding it exclusively."""

WRITERS = "writers"
"""The lock that is shared by every process with an uncommitted segment."""

_PUBLISHER = "publisher"


def publish(store: Store) -> None:
    """Update the manifest, then erase the segments that are retired or were never committed."""
    layout = store.layout
    retired = store.catalog.segments(
        SegmentState.RETIRED
    )  # read first: only these are sure to leave the manifest
    if (published := layout.objects.content(layout.manifest)) != _manifest(store.catalog.snapshot()):
        if layout.cluster and published is None:
            _write_empty_segment(layout)
        with store.locked(_PUBLISHER), layout.objects.replacing(layout.manifest) as file:
            file.write(_manifest(store.catalog.snapshot()))
    _erase(store, retired)
    if store.catalog.segments(SegmentState.WRITING):
        with store.locked(WRITERS, wait=False) as alone:
            if alone:
                clear_uncommitted(store)


def clear_uncommitted(store: Store) -> None:
    """For one who has `WRITERS` alone. A writer that only lost its lock can then no longer commit."""
    _erase(
        store, [name for name in store.catalog.segments(SegmentState.WRITING) if store.catalog.abandon(name)]
    )


def refresh_views(layout: Layout) -> None:
    """Write `traces.duckdb` if it is missing, or was made for another path or other views."""
    if "\\" in layout.home or printable(layout.home) != layout.home:  # DuckDB cannot glob such a folder
        return
    if not views_are_current(layout):
        with files.locked(layout.lock(_PUBLISHER)):
            if not views_are_current(layout):
                _write_views(layout)


def strays(store: Store) -> list[str]:
    """Segments that the catalog has never heard of, as after it was lost or restored from a backup."""
    on_disk = store.layout.segments_on_disk()
    known = store.catalog.segments(SegmentState.WRITING, SegmentState.LIVE, SegmentState.RETIRED)
    exists = store.layout.objects.exists
    return [name for name in on_disk if name not in known and exists(store.layout.file("spans", name))]


def remove_files(layout: Layout, *names: str) -> None:
    endings = [""] if layout.cluster else [files.PARTIAL, ""]
    for group in tables.TABLES.keys() - {"spans"}, ["spans"]:  # last, since they are how a stray is found
        layout.objects.remove(
            layout.file(*file) + ending for file in product(group, names) for ending in endings
        )


def _erase(store: Store, names: Collection[str]) -> None:
    remove_files(store.layout, *names)
    for segment in names:
        store.catalog.forget(segment)


def _manifest(snapshot: CatalogSnapshot) -> bytes:
    lines = [{"segment": name} | periods.described(name) for name in [EMPTY_SEGMENT, *snapshot.segments]]
    lines += [{"segment": segment, "superseded": trace_id} for segment, trace_id in snapshot.superseded]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _stamp(layout: Layout) -> bytes:
    return b"%08x\n" % zlib.crc32(os.fsencode(";".join(views.for_any_client(layout))))


def views_are_current(layout: Layout) -> bool:
    if layout.cluster:  # it has no such file, since DuckDB would need an extension and the bucket's keys
        return True
    needed = [layout.file(table, EMPTY_SEGMENT) for table in tables.TABLES]
    needed += [] if key_of(layout.home) else [layout.views]
    return files.content(layout.views_stamp) == _stamp(layout) and all(map(os.path.exists, needed))


def _write_empty_segment(layout: Layout) -> None:
    from ..segments import parquet

    for table in tables.TABLES:
        parquet.write(layout, table, EMPTY_SEGMENT, [parquet.table_of(table, [])])


def _write_views(layout: Layout) -> None:
    from ..query import engine

    _write_empty_segment(layout)
    if not key_of(layout.home):  # no other program could read the segments
        engine.write_views_file(layout)
    with files.replacing(layout.views_stamp) as file:
        file.write(_stamp(layout))
