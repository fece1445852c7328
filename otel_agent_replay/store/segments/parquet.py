"""Reads and writes a segment's Parquet files, whose rows are sorted by trace.

Replay reads through this module, so it stays clear of `pyarrow.compute` and `pyarrow.dataset`,
which are slow to import.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...config.limits import MIB
from ...errors import AgentReplayError
from ...model.span import Span
from ...wire.store_key import key_of
from ..errors import DamagedSegment, TooNew, Unavailable
from ..layout import Layout
from . import tables
from .rows import Row, span_from

Table = Any  # a pyarrow.Table

_FINDING = pa.struct(
    [("label", pa.string()), ("step", pa.int64()), ("confidence", pa.float64())]
    + [(name, pa.string()) for name in ("evidence", "action", "source")]
)
_TYPES = {
    tables.TEXT: pa.string(),
    tables.JSON: pa.string(),
    tables.INTEGER: pa.int64(),
    tables.REAL: pa.float64(),
    tables.TIME: pa.timestamp("us", "UTC"),
    tables.TEXTS: pa.list_(pa.string()),
    tables.NUMBERS: pa.list_(pa.int32()),
    tables.FINDING: _FINDING,
    tables.FINDINGS: pa.list_(_FINDING),
    tables.FAILURE: pa.struct(
        [("type", pa.string()), ("message", pa.string()), ("step", pa.int64()), ("traceback", pa.string())]
    ),
}
_INDEXED = {"trace_id", "segment", "started_at", "start_ns", "kind", "status"}

# Small groups of spans make one trace quick to fetch. Steps repeat each other, and ZSTD only sees
# that within a page.
_SPAN_GROUP_BYTES = 2 * MIB
_GROUP_BYTES = 16 * MIB
_QUICK_LEVEL, _LASTING_LEVEL = 3, 7
_AHEAD = 4
_TIMES = {"spans": ("start_ns", 1), "runs": ("started_at", 1000), "steps": ("started_at", 1000)}


def table_of(table: str, rows: list[Row]) -> Table:
    schema = pa.schema([(name, _TYPES[kind]) for name, kind in tables.TABLES[table].items()])
    return pa.Table.from_pylist(rows, schema)


def parts_of(table: str, rows: list[Row]) -> Iterator[Table]:
    """Spans come a row group at a time, so that Arrow never holds a second copy of them all."""
    start = size = 0
    for at, row in enumerate(rows if table == "spans" else ()):
        # A trace's spans repeat each other, so they compress best together.
        if size >= _SPAN_GROUP_BYTES and row["trace_id"] != rows[at - 1]["trace_id"]:
            yield table_of(table, rows[start:at])
            start, size = at, 0
        size += len(row["attributes"]) + len(row["resource"])
    yield table_of(table, rows[start:])


def write(layout: Layout, table: str, segment: str, parts: Iterable[Table], *, lasting: bool = False) -> int:
    """Gives the size before compression. A `lasting` segment is worth compressing harder."""
    group_bytes = _SPAN_GROUP_BYTES if table == "spans" else _GROUP_BYTES
    schema = table_of(table, []).schema.append(pa.field("segment", pa.string()))
    size = 0
    with (
        layout.objects.replacing(layout.file(table, segment)) as file,
        pq.ParquetWriter(
            file,
            schema.with_metadata({tables.VERSION_KEY: str(tables.VERSION)}),
            data_page_size=group_bytes,
            compression="zstd",
            compression_level=_LASTING_LEVEL if lasting else _QUICK_LEVEL,
            use_dictionary=False,
            write_statistics=[name for name in schema.names if name in _INDEXED],
            write_page_checksum=True,
            encryption_properties=_properties("create_encryption_properties", layout, table, segment),
        ) as writer,
    ):
        for part in parts:
            size += part.nbytes
            group_rows = -(-part.num_rows // max(round(part.nbytes / group_bytes), 1))
            named = part.append_column("segment", pa.repeat(segment, part.num_rows))
            writer.write_table(named, row_group_size=max(1, min(group_rows, 100_000)))
    return size


def read(layout: Layout, table: str, segment: str, columns: list[str] | None = None) -> Table:
    with _opened(layout, table, segment) as file:
        return file.read(columns or list(tables.TABLES[table]), use_threads=False)


def group_sizes(layout: Layout, table: str, segment: str) -> list[int]:
    """Of each row group, before compression."""
    with _opened(layout, table, segment) as file:
        return [file.metadata.row_group(number).total_byte_size for number in range(file.num_row_groups)]


def read_group(layout: Layout, table: str, segment: str, number: int) -> Table:
    with _opened(layout, table, segment) as file:
        return file.read_row_group(number, list(tables.TABLES[table]), use_threads=False)


def trace_ids(layout: Layout, segment: str) -> set[str]:
    with _opened(layout, "spans", segment) as file:
        return set(file.read(["trace_id"], use_threads=False).column(0).to_pylist())


def fetched(layout: Layout, table: str, names: list[str]) -> Iterator[str]:
    """These segments in turn, while a bucket is asked for the files of the next."""
    for at, name in enumerate(names):
        layout.objects.expect(layout.file(table, soon) for soon in names[at : at + _AHEAD])
        yield name


def times_in(layout: Layout, names: list[str]) -> dict[tuple[str, str], tuple[int, int]]:
    """By segment and trace, the nanoseconds at which its first and last rows began."""
    found: dict[tuple[str, str], tuple[int, int]] = {}
    for table, (column, unit) in _TIMES.items():
        for name in fetched(layout, table, names):
            rows = read(layout, table, name, ["trace_id", column])
            for key, moment in zip(rows[0].to_pylist(), rows[1].cast(pa.int64()).to_pylist(), strict=True):
                first, last = found.get((name, key), (moment * unit, moment * unit))
                found[name, key] = min(first, moment * unit), max(last, moment * unit)
    return found


def read_spans(layout: Layout, segment: str, wanted: Collection[str]) -> dict[str, list[Span]]:
    """The spans of some traces, from only the row groups that can hold them."""
    found: dict[str, list[Span]] = {trace_id: [] for trace_id in wanted}
    ordered = sorted(wanted)
    with _opened(layout, "spans", segment, little=True) as file:
        for number in range(file.num_row_groups):
            bounds = file.metadata.row_group(number).column(0).statistics
            inside = ordered
            if bounds is not None and bounds.has_min_max:
                inside = ordered[bisect_left(ordered, bounds.min) : bisect_right(ordered, bounds.max)]
            if not inside:
                continue
            group = file.read_row_group(number, list(tables.TABLES["spans"]), use_threads=False)
            ids = group.column("trace_id").to_pylist()
            for trace_id in inside:
                first, end = bisect_left(ids, trace_id), bisect_right(ids, trace_id)
                found[trace_id] += map(span_from, group.slice(first, end - first).to_pylist())
        if not all(found.values()):
            raise ValueError("it lacks a trace that the catalog places in it")
    return found


def reading_options(layout: Layout, table: str, segment: str) -> dict[str, Any]:
    decryption = _properties("create_decryption_properties", layout, table, segment)
    options = {"pre_buffer": False, "page_checksum_verification": True}
    return options | ({"decryption_properties": decryption} if decryption else {})


def _properties(maker: str, layout: Layout, table: str, segment: str) -> Any:
    """For Parquet's modular encryption, with a key for this file alone. None in a clear store."""
    if not (key := key_of(layout.home)):
        return None
    try:
        make = getattr(import_module("pyarrow.parquet.encryption"), maker)
    except (ImportError, AttributeError):
        raise AgentReplayError(
            f"pyarrow {pa.__version__} is too old for an encrypted store. Run: pip install --upgrade pyarrow"
        ) from None
    return make(key.derived(f"segments/{table}/{segment}"))


@contextmanager
def _opened(layout: Layout, table: str, segment: str, *, little: bool = False) -> Iterator[Any]:
    path = layout.file(table, segment)
    with blaming(path, table), layout.objects.reading(path, little=little) as raw:
        file = pq.ParquetFile(raw, **reading_options(layout, table, segment))
        version = int((file.metadata.metadata or {}).get(tables.VERSION_KEY, tables.VERSION))
        if version > tables.VERSION:
            raise TooNew(path, version)
        yield file


@contextmanager
def blaming(path: str, table: str) -> Iterator[None]:
    """Whatever goes wrong in reading a file raises `Damaged`."""
    try:
        yield
    except (MemoryError, Unavailable):
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise DamagedSegment(path, table, cause.rstrip(".")) from None
