"""Which segments a query's filter can match, told without reading any. Each costs a request to the bucket.

Arrow drops a fragment whose guarantee contradicts the filter, so no filter is ever taken apart here.
"""

import re
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from ..catalog.catalog import Catalog
from ..segments import periods

_TRACE_ID = re.compile(r'"([0-9a-f]{32})"')
_PER_SECOND = {"started_at": 10**6, "start_ns": 10**9}
_LAST_SECOND = (2**63 - 1) // 10**9


def worth_reading(catalog: Catalog, segments: list[str], schema: Any, wanted: Any) -> list[str]:
    if (holding := _holding(catalog, schema, wanted)) is not None and holding <= set(segments):
        # If one is not among these, traces have moved since, and the catalog cannot say from where.
        segments = [segment for segment in segments if segment in holding]
    return _possible({segment: _times(segment, schema) for segment in segments}, schema, wanted)


def _holding(catalog: Catalog, schema: Any, wanted: Any) -> set[str] | None:
    """Where the rows lie, if the filter asks for some traces alone, or for replays alone."""
    key = ds.field("trace_id")
    # Its text only suggests the ids. That it matches no other is then proved.
    if ids := sorted(set(_TRACE_ID.findall(str(wanted)))):
        gaps = [key < ids[0], *((key > low) & (key < high) for low, high in pairwise(ids)), key > ids[-1]]
        if not _possible({str(number): gap for number, gap in enumerate(gaps)}, schema, wanted):
            return {entry.segment for entry in catalog.entries(ids)}
    if "origin" in schema.names and not _possible(
        {"first-hand": ds.field("origin").is_null()}, schema, wanted
    ):
        return set(catalog.segments_with_replays())
    return None


def _times(segment: str, schema: Any) -> Any:
    known = ds.scalar(True)
    if (period := periods.of(segment)) and period.end <= _LAST_SECOND:
        for name in _PER_SECOND.keys() & schema.names:
            first, end = (pa.scalar(time * _PER_SECOND[name], schema.field(name).type) for time in period[1:])
            known &= (
                (ds.field(name) >= first) & (ds.field(name) < end) if period.first else ds.field(name) < end
            )
    return known


def _possible(guarantees: dict[str, Any], schema: Any, wanted: Any) -> list[str]:
    """Those under which the filter may hold. No file is opened."""
    named = ds.FileSystemDataset.from_paths(
        list(guarantees), schema, ds.ParquetFileFormat(), LocalFileSystem(), list(guarantees.values())
    )
    left = {fragment.path for fragment in named.get_fragments(wanted)}
    return [name for name in guarantees if name in left]
