"""Stores the long cells of a `spans` file as numbered pieces, each of them once, and joins them again.

This is only how a file is encoded: everything else works with whole rows. A pool of pieces belongs to one
trace and lies within one row group, so a group can be read alone.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import pyarrow as pa

from ...config.limits import MIB
from . import tables
from .pieced_text import MIN_PIECED_LENGTH, Cutter

Table = Any  # a pyarrow.Table

# A row group ends once its pools are far larger than any one row needs. That bounds memory, and the time of
# a query, where spans repeat little.
_MIN_FULL_BYTES, _MIN_FULL_PIECES, _FULL_FACTOR = 16 * MIB, 4096, 8
_JOINED_BYTES = 2 * MIB


class PieceEncoder:
    """Adds the columns of pieces to the rows of one file, and decides where its row groups end."""

    def __init__(self, columns: Any) -> None:
        self._columns = columns  # the Arrow schema of `tables.PIECE_COLUMNS`
        self._pool, self._last_trace_id = 0, ""
        self._start_group()

    def groups(self, parts: Iterable[Table]) -> Iterator[Table]:
        """Yield the row groups. A part that continues the previous one's trace joins its group."""
        for part in parts:
            # Only the rows of that trace join it, so that a query never has to join many long traces at once.
            continued = bisect_right(part["trace_id"].to_pylist(), self._last_trace_id) if self._parts else 0
            for rows, starts_trace in (part.slice(0, continued), False), (part.slice(continued), True):
                if not rows.num_rows:
                    continue
                if self._parts and (starts_trace or self._is_full()):
                    yield pa.concat_tables(self._parts)
                    self._start_group()
                self._parts.append(self._encoded(rows))
                self._bytes += self._parts[-1].nbytes
                self._last_trace_id = rows["trace_id"][-1].as_py()
        if self._parts:
            yield pa.concat_tables(self._parts)

    def _start_group(self) -> None:
        self._parts: list[Table] = []
        self._pool_trace_id: str | None = None
        self._numbers: dict[bytes, int] = {}
        self._cutter = Cutter()
        self._bytes = self._most_bytes = self._most_pieces = 0

    def _is_full(self) -> bool:
        too_large = self._bytes > max(_MIN_FULL_BYTES, _FULL_FACTOR * self._most_bytes)
        return too_large or len(self._numbers) > max(_MIN_FULL_PIECES, _FULL_FACTOR * self._most_pieces)

    def _encoded(self, part: Table) -> Table:
        if not any(_has_long_cell(part[name]) for name in tables.PIECED):
            added = [pa.nulls(part.num_rows, field.type) for field in self._columns]
        else:
            rows: list[dict[str, Any]] = [{} for _ in range(part.num_rows)]
            cells = {name: _cells(part[name]) for name in tables.PIECED}
            for index, (trace_id, row) in enumerate(zip(part["trace_id"].to_pylist(), rows, strict=True)):
                for name, texts in cells.items():
                    if (text := texts[index]) and len(text) >= MIN_PIECED_LENGTH:
                        self._add_pieces(row, trace_id, tables.PIECED[name], text)
                        texts[index] = None
            added = pa.Table.from_pylist(rows, self._columns).columns
            part = _with_cells(part, cells)
        return pa.table([*part.columns, *added], pa.schema([*part.schema, *self._columns]))

    def _add_pieces(self, row: dict[str, Any], trace_id: str, column: str, text: bytes) -> None:
        if trace_id != self._pool_trace_id:
            self._pool_trace_id, self._numbers, self._pool = trace_id, {}, self._pool + 1
            self._cutter = Cutter()
        pieces, numbers = self._cutter.cut(text), self._numbers
        new = [piece for piece in dict.fromkeys(pieces) if piece not in numbers]
        numbers.update((piece, number) for number, piece in enumerate(new, len(numbers) + 1))
        row["piece_pool"], row[column] = self._pool, list(map(numbers.__getitem__, pieces))
        row["new_pieces"] = row.get("new_pieces", []) + new
        self._most_bytes = max(self._most_bytes, len(text))
        self._most_pieces = max(self._most_pieces, len(pieces))


def whole_rows(group: Table) -> Iterator[Table]:
    """Yield a row group without its columns of pieces, a few megabytes at a time.

    `group` has all of those columns or none, and any of the others.
    """
    if "piece_pool" not in group.schema.names:
        yield group
        return
    rows = group.drop_columns(list(tables.PIECE_COLUMNS))
    names = [name for name in tables.PIECED if name in rows.schema.names]
    if not names or group["piece_pool"].null_count == group.num_rows:
        yield rows
        return
    pools: dict[int, dict[int, bytes]] = {}
    cells: dict[str, list[bytes | None]] = {name: [] for name in names}
    start = size = 0
    for index, pool_number in enumerate(group["piece_pool"].to_pylist()):
        pool = pools.setdefault(pool_number, {})
        new = group["new_pieces"][index].as_py() or ()
        pool.update(enumerate(map(str.encode, new), len(pool) + 1))
        for name in names:
            if (numbers := group[tables.PIECED[name]][index].as_py()) is not None:
                text = b"".join(map(pool.__getitem__, numbers))
            else:
                text = (cell := rows[name][index].as_py()) and cell.encode()
            cells[name].append(text)
            size += len(text or b"")
        if size >= _JOINED_BYTES or index + 1 == group.num_rows:
            yield _with_cells(rows.slice(start, index + 1 - start), cells)
            cells, start, size = {name: [] for name in names}, index + 1, 0


def _has_long_cell(column: Any) -> bool:
    """True if a column of text has a long cell. Its offsets are read, as `pyarrow.compute` imports slowly."""
    for chunk in column.chunks:
        if len(chunk) and chunk.nbytes >= MIN_PIECED_LENGTH:
            offsets = memoryview(chunk.buffers()[1])[4 * chunk.offset : 4 * (chunk.offset + len(chunk) + 1)]
            ends = offsets.cast("i")
            if max(map(int.__sub__, ends[1:], ends)) >= MIN_PIECED_LENGTH:
                return True
    return False


def _cells(column: Any) -> list[bytes | None]:
    return [cell for chunk in column.chunks for cell in chunk.view(pa.binary()).to_pylist()]


def _with_cells(rows: Table, cells: dict[str, list[bytes | None]]) -> Table:
    for name, texts in cells.items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, text_array(texts))
    return rows


def text_array(cells: list[Any]) -> Any:
    """Return cells that are known to be UTF-8 as Arrow's text, without checking them again."""
    if set(map(type, cells)) != {bytes} or sum(map(len, cells)) >= 2**31:
        return pa.chunked_array([chunk.view(pa.string()) for chunk in _binary_chunks(cells)], pa.string())
    # Joining copies each cell once, while Arrow's builder copies everything each time that it grows.
    offsets = array("i", accumulate(map(len, cells), initial=0))
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(cells)))


def _binary_chunks(cells: list[Any]) -> list[Any]:
    built = pa.array(cells, pa.binary())
    return list(built.chunks) if isinstance(built, pa.ChunkedArray) else [built]  # it has chunks past 2 GB
