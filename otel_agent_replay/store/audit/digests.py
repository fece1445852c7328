"""Keyed hashes of a trace's rows. They are the same for rows that are about to be written and read back."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC
from itertools import groupby
from operator import itemgetter
from typing import Any

from ...ingest import quick_json
from ..layout import Layout
from ..segments import parquet, tables
from ..segments.rows import Row

DERIVED = ("runs", "steps", "messages")

_ROWS_AT_ONCE = 256
_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=repr).encode
_failure = itemgetter("type", "message", "step", "traceback")


def _finding(found: Row) -> list[Any]:
    sure = found["confidence"]
    return [
        None if sure is None else float(sure),
        *map(found.get, ("label", "step", "evidence", "action", "source")),
    ]


_PLAIN: dict[str, Callable[[Any], Any]] = {
    tables.TIME: lambda time: time.astimezone(UTC).isoformat(),
    tables.FAILURE: _failure,
    tables.FINDING: _finding,
    tables.FINDINGS: lambda found: list(map(_finding, found)),
}


def _getter(table: str, names: list[str]) -> Callable[[Row], Iterable[Any]]:
    """A span's row has every column, which is quicker to read."""
    return itemgetter(*names) if table == "spans" else lambda row: map(row.get, names)


_COLUMNS = {
    table: (
        _getter(
            table, [name for name, kind in columns.items() if kind != tables.JSON and kind not in _PLAIN]
        ),
        [(name, _PLAIN[kind]) for name, kind in columns.items() if kind in _PLAIN],
        [name for name, kind in columns.items() if kind == tables.JSON],
    )
    for table, columns in tables.TABLES.items()
}


def keyed(key: bytes, purpose: bytes, content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16, key=key, person=purpose).hexdigest()


def of_rows(table: str, rows: Iterable[Row]) -> bytes:
    """Empty if there are none. It is not keyed, and so is never stored."""
    (simple, converted, long), digest = _COLUMNS[table], hashlib.sha256()
    short: list[Any] = []  # all but the JSON, whose lengths say where each text ends
    for row in rows:
        short += simple(row)
        for name, plain in converted:
            short.append(None if (value := row.get(name)) is None else plain(value))
        for text in map(row.get, long):
            if text is None:
                short.append(None)
            else:
                digest.update(content := text.encode() if type(text) is str else text)
                short.append(len(content))
    return hashlib.sha256(digest.digest() + _spelled(short)).digest() if short else b""


def _spelled(short: list[Any]) -> bytes:
    """The quick encoder differs only in leaving the characters after `~` as they are."""
    quick = quick_json.encoded(short)
    return quick if quick and quick.isascii() and b"\x7f" not in quick else _ascii_json(short).encode()


def spans_hash(key: bytes, spans: bytes) -> str:
    return keyed(key, b"spans", spans)


def run_hash(key: bytes, spans: bytes, derived: Iterable[bytes]) -> str:
    """In two parts, since what is derived may be made again, while spans are only added to."""
    return f"{spans_hash(key, spans)}.{keyed(key, b'derived', b'|'.join(derived))}"


def in_file(layout: Layout, table: str, segment: str) -> Iterator[tuple[str, bytes]]:
    """Of each trace in turn. A trace whose rows do not lie together comes more than once."""

    def every_row() -> Iterator[Row]:
        for number in range(len(parquet.group_sizes(layout, table, segment))):
            for part in parquet.read_group(layout, table, segment, number).to_batches(_ROWS_AT_ONCE):
                yield from part.to_pylist()

    with parquet.blaming(layout.file(table, segment), table):
        if set(parquet.read(layout, table, segment, ["segment"]).column(0).unique().to_pylist()) - {segment}:
            raise ValueError("it has rows that name another segment, which hides them from SQL")
        for trace_id, rows in groupby(every_row(), itemgetter("trace_id")):
            yield str(trace_id), of_rows(table, rows)
