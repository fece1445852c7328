"""A table's current rows, as an Arrow dataset that is read only as fast as DuckDB takes it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from ...config.limits import MIB
from ..catalog.catalog import CatalogSnapshot
from ..errors import DamagedSegment, Unavailable
from ..segments import parquet, tables
from ..store import Store
from . import segment_filter, views

_BATCH_BYTES = 1 * MIB
_STEPS_AT_ONCE = 512
_SCHEMAS = {table: parquet.table_of(table, []).schema for table in tables.TABLES}
_BODIES = pa.schema([("input_bodies", pa.list_(pa.string())), ("output_body", pa.string())])
_STARTED = pa.field("started_at", _SCHEMAS["runs"].field("started_at").type)
_NUMBERS = {"input_bodies": "input_messages", "output_body": "output_message"}

_Bodies = dict[tuple[str, int], bytes]
"""Messages, by trace and number."""


@contextmanager
def fed(connection: Any, store: Store, snapshot: CatalogSnapshot) -> Iterator[views.Source]:
    """Gives a DuckDB connection the rows. A query that a file makes fail raises as the file did."""
    feeds = {table: Feed(store, snapshot, table) for table in tables.TABLES}
    feeds |= dict.fromkeys([views.ANSWERED_STEPS, views.WHOLE_STEPS], StepFeed(store, snapshot))
    feeds[views.TIMED_SPANS] = SpanFeed(store, snapshot)
    for table, feed in feeds.items():
        connection.register(f"_{table}", feed)
    try:
        yield lambda table: f"(SELECT * FROM _{table})"
    except Exception:
        for feed in feeds.values():
            if feed.failure:
                raise feed.failure from None
        raise


class Feed(ds.InMemoryDataset):  # type: ignore[misc]
    """Arrow's own scanner reads ahead without bound, and so runs out of memory under a slow query."""

    def __init__(
        self, store: Store, snapshot: CatalogSnapshot, table: str, added: Iterable[Any] = ()
    ) -> None:
        super().__init__([], pa.schema([*_SCHEMAS[table], *added]))
        self._store, self._layout, self._table = store, store.layout, table
        self.failure: DamagedSegment | Unavailable | None = None  # DuckDB passes on only an error's text
        self._superseded: dict[str, list[str]] = {segment: [] for segment in snapshot.segments}
        for segment, trace_id in snapshot.superseded:
            self._superseded[segment].append(trace_id)

    def scanner(self, columns: list[str] | None = None, filter: Any = None, **_: Any) -> Any:
        """DuckDB calls this with what a query needs, and trusts the filter to be applied."""
        names = columns or self.schema.names
        schema = pa.schema([self.schema.field(name) for name in names])
        wanted = ds.scalar(True) if filter is None else filter
        batches = self._scan(names, wanted)
        return SimpleNamespace(to_reader=lambda: pa.RecordBatchReader.from_batches(schema, batches))

    def _scan(self, columns: list[str], wanted: Any) -> Iterator[Any]:
        try:
            names = list(self._superseded)
            if self._layout.cluster:
                names = segment_filter.worth_reading(self._store.catalog, names, self.schema, wanted)
            for segment in parquet.fetched(self._layout, self._table, names):
                yield from self._batches(segment, columns, wanted)
        except (DamagedSegment, Unavailable) as error:
            self.failure = error
            raise

    def _batches(self, segment: str, columns: list[str], wanted: Any) -> Iterator[Any]:
        for rows in self._groups(self._table, segment, columns, wanted):
            yield from rows.to_batches(max(1, rows.num_rows * _BATCH_BYTES // max(rows.nbytes, 1)))

    def _groups(self, table: str, segment: str, columns: list[str], wanted: Any) -> Iterator[Any]:
        schema, replaced = _SCHEMAS[table], self._superseded[segment]
        current = wanted & ~ds.field("trace_id").isin(replaced) if replaced else wanted
        path = self._layout.file(table, segment)
        options = ds.ParquetFragmentScanOptions(**parquet.reading_options(self._layout, table, segment))
        form = ds.ParquetFileFormat(default_fragment_scan_options=options)
        with parquet.blaming(path, table), self._fragment(form, path) as fragment:
            for group in fragment.split_by_row_group(wanted, schema):
                yield group.to_table(schema=schema, columns=columns, filter=current, use_threads=False)

    @contextmanager
    def _fragment(self, form: Any, path: str) -> Iterator[Any]:
        if self._layout.cluster:
            with self._layout.objects.reading(path) as file:
                yield form.make_fragment(file)
        else:
            yield form.make_fragment(path, LocalFileSystem())


class SpanFeed(Feed):
    """Spans with `started_at`, which is not stored."""

    def __init__(self, store: Store, snapshot: CatalogSnapshot) -> None:
        super().__init__(store, snapshot, "spans", [_STARTED])

    def _groups(self, table: str, segment: str, columns: list[str], wanted: Any) -> Iterator[Any]:
        filtered = str(wanted)  # a name that is only quoted in it costs time, and changes no row
        early, late = (ds.scalar(True), wanted) if _STARTED.name in filtered else (wanted, None)
        needed = {"start_ns", *columns, *(name for name in self.schema.names if name in filtered)}
        stored = [name for name in _SCHEMAS[table].names if name in needed]
        for rows in super()._groups(table, segment, stored, early):
            timed = rows.append_column(_STARTED, pc.divide(rows["start_ns"], 1000).cast(_STARTED.type))
            if late is not None:
                timed = ds.dataset(timed).to_table(filter=late, use_threads=False)
            yield timed.select(columns)


class StepFeed(Feed):
    """Steps with their messages, which lie in the same segment. A join would hold those of the whole store.

    The views use an added column only together with a stored one, so no filter on it arrives here.
    """

    def __init__(self, store: Store, snapshot: CatalogSnapshot) -> None:
        super().__init__(store, snapshot, "steps", _BODIES)

    def _batches(self, segment: str, columns: list[str], wanted: Any) -> Iterator[Any]:
        if _NUMBERS.keys().isdisjoint(columns):
            yield from super()._batches(segment, columns, wanted)
            return
        stored = list(dict.fromkeys(["trace_id", *(_NUMBERS.get(name, name) for name in columns)]))
        for group in self._groups("steps", segment, stored, wanted):
            for start in range(0, group.num_rows, _STEPS_AT_ONCE):
                steps = group.slice(start, _STEPS_AT_ONCE)
                for whole in _with_bodies(steps, self._bodies(segment, steps)):
                    yield from whole.select(columns).to_batches()

    def _bodies(self, segment: str, steps: Any) -> _Bodies:
        traces = steps["trace_id"].unique()
        trace_id = ds.field("trace_id")
        wanted = (trace_id >= traces[0]) & (trace_id <= traces[-1]) & trace_id.isin(traces)
        bodies: _Bodies = {}
        for rows in self._groups("messages", segment, ["trace_id", "message", "body"], wanted):
            places = zip(rows["trace_id"].to_pylist(), rows["message"].to_pylist(), strict=True)
            bodies.update(zip(places, rows["body"].cast(pa.binary()).to_pylist(), strict=True))
        return bodies


def _with_bodies(steps: Any, bodies: _Bodies) -> Iterator[Any]:
    """A few rows at a time, since each model step repeats its conversation."""
    numbered = steps.select([name for name in ("trace_id", *_NUMBERS.values()) if name in steps.schema.names])
    added: list[dict[str, Any]] = []
    size = 0
    for end, step in enumerate(numbered.to_pylist(), 1):
        trace_id, numbers = step["trace_id"], step.get("input_messages")
        said = numbers and [bodies[trace_id, number] for number in numbers]
        sent = bodies.get((trace_id, step.get("output_message")))
        added.append({"input_bodies": said, "output_body": sent})
        size += sum(map(len, said or ())) + len(sent or b"")
        if size >= _BATCH_BYTES or end == steps.num_rows:
            rows = steps.slice(end - len(added), len(added))
            columns = [*rows.columns, *pa.Table.from_pylist(added, _BODIES).columns]
            yield pa.table(columns, [*rows.schema.names, *_BODIES.names])
            added, size = [], 0
