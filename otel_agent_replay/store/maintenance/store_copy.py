"""Copies what a store has committed into another store, under that one's key."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...errors import AgentReplayError
from ...wire import files
from ..catalog import encrypted_cells, shared_flags
from ..catalog.catalog import ONLY_MACHINE, Catalog, CatalogEntry, SegmentState
from ..catalog.connection import open_database
from ..catalog.database import Database
from ..errors import DamagedSegment
from ..layout import EMPTY_SEGMENT, TOKENS_FLAG, WEBHOOKS_FLAG, Layout
from ..segments import parquet, periods, tables
from . import ledger

Tables = dict[str, Counter[Any]]
"""The rows of each table of a catalog, which Postgres gives in no order."""


@dataclass(slots=True)
class CopyState:
    """What a copy's catalog holds."""

    tables: Tables
    current: dict[str, list[CatalogEntry]]  # the traces that count in each live segment
    known: set[str]  # segments in any state


def state_of(layout: Layout) -> CopyState:
    """Read in one transaction, and without the right to write."""
    with closing(open_database(layout, writable=False)) as database, database.snapshot():
        catalog, found = Catalog(database), _tables(database)
        current: dict[str, list[CatalogEntry]] = {
            segment: [] for segment in catalog.segments(SegmentState.LIVE)
        }
        for entry in sorted(catalog.everything()):
            current[entry.segment].append(entry)
    known = {row[0] for row in found["segments"]}
    # Replaced and erased rows stay behind, so there is nothing to say of them.
    live = Counter(row for row in found["segments"] if row[0] in current)
    return CopyState(found | {"segments": live, "superseded": Counter()}, current, known)


def copy_committed(source: Layout, destination: Layout, state: CopyState, machines: tuple[int, int]) -> None:
    """Files that an earlier attempt left are kept if they are right. Each is read back and compared.

    `machines` has this machine's number in each store.
    """
    for suffix in "-wal", "-shm", "":
        files.remove(destination.catalog + suffix)
    names = {
        segment: _new_name(source, destination, segment, held) for segment, held in state.current.items()
    }
    for table in tables.TABLES:
        wanted = {destination.file(table, name) for name in [*names.values(), EMPTY_SEGMENT]}
        found = destination.objects.listing(destination.folder(table))
        destination.objects.remove(each.path for each in found if each.path not in wanted)
    for segment, held in state.current.items():
        for table in tables.TABLES:
            _copy_file(source, destination, table, segment, names[segment], {e.trace_id for e in held})
    with closing(open_database(destination, writable=True, recovering=True)) as database:
        old, new = (Catalog(database, machine) for machine in machines)
        copied: dict[str, list[Any]] = {name: list(rows.elements()) for name, rows in state.tables.items()}
        copied |= {
            "segments": [(names[name], *rest) for name, *rest in state.tables["segments"]],
            "traces": [
                _moved(entry, old, new)._replace(segment=names[segment])
                for segment, held in state.current.items()
                for entry in held
            ],
        }
        _fill(database, encrypted_cells.resealed(copied, source.home, destination.home))
        for name in TOKENS_FLAG, WEBHOOKS_FLAG, shared_flags.SALT:
            content = shared_flags.content(source, name)
            if content is not None or (name == WEBHOOKS_FLAG and copied["webhooks"]):
                shared_flags.put(destination, database, name, content or b"")
            else:
                shared_flags.remove(destination, database, name)
    ledger.copy(source, destination)


def _new_name(source: Layout, destination: Layout, segment: str, held: list[CatalogEntry]) -> str:
    name = periods.without_ending(segment)
    if not destination.cluster:
        return name
    moments = (moment for both in parquet.times_in(source, [segment]).values() for moment in both)
    return name + periods.ending((entry.started_ns for entry in held if not entry.run), moments)


def _moved(entry: CatalogEntry, old: Catalog, new: Catalog) -> CatalogEntry:
    """An embedded store knows of no other machine."""
    is_kept = new.machine != ONLY_MACHINE
    if (file := entry.spool_file) and (not is_kept or file == old.spool_name(os.path.basename(file))):
        entry = entry._replace(spool_file=new.spool_name(os.path.basename(file)))
    return entry._replace(trusted=new.machine if old.trusts(entry) else entry.trusted * is_kept)


def _fill(database: Database, copied: dict[str, list[Any]]) -> None:
    with database.transaction():
        for name, rows in copied.items():
            database.change(f'DELETE FROM "{name}"')
            if rows:
                database.change_each(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(rows[0]))})', rows)
    if _tables(database) != {name: Counter(rows) for name, rows in copied.items()}:
        raise _differs(database.name)


def _tables(database: Database) -> Tables:
    return {name: Counter(database.rows(f'SELECT * FROM "{name}"')) for name in database.table_names()}


def _copy_file(
    source: Layout, destination: Layout, table: str, segment: str, name: str, traces: set[str]
) -> None:
    def is_right() -> bool:
        try:
            copied = parquet.read(destination, table, name)
        except DamagedSegment:
            return False
        at = 0
        for part in _current_rows(source, table, segment, traces):
            if not _same(part, copied.slice(at, part.num_rows)):
                return False
            at += part.num_rows
        return bool(at == copied.num_rows)

    if not is_right():
        parquet.write(destination, table, name, _current_rows(source, table, segment, traces), lasting=True)
        if not is_right():
            raise _differs(destination.file(table, name))
    pa.default_memory_pool().release_unused()


def _current_rows(layout: Layout, table: str, segment: str, traces: set[str]) -> Iterator[parquet.Table]:
    schema = parquet.table_of(table, []).schema
    for number in range(len(parquet.group_sizes(layout, table, segment))):
        rows = parquet.read_group(layout, table, segment, number).cast(schema)
        yield rows.filter(pa.array([key in traces for key in rows["trace_id"].to_pylist()], pa.bool_()))


def _same(these: parquet.Table, those: parquet.Table) -> bool:
    # NaN does not equal itself, but its spelling does.
    return bool(these.equals(those)) or repr(these.to_pylist()) == repr(those.to_pylist())


def _differs(path: str) -> AgentReplayError:
    return AgentReplayError(
        f"{path} does not read back as it was written. Check that storage, and copy again."
    )
