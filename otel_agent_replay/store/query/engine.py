"""Runs SQL over the store in a private, in-memory DuckDB."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import duckdb

from ...errors import AgentReplayError, warn
from ...wire import files
from ...wire.jsontext import printable
from ..catalog.catalog import CatalogSnapshot
from ..errors import DamagedSegment, Unavailable
from ..layout import Layout
from ..segments import tables
from ..store import Store
from . import views
from .results import Parameters as Parameters
from .results import QueryResult as QueryResult

Connect = Callable[
    [Store, CatalogSnapshot], AbstractContextManager[tuple[duckdb.DuckDBPyConnection, views.Source]]
]
"""Opens a DuckDB, and says where it finds the rows of one state of the store."""

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
_MISTAKES = (duckdb.ProgrammingError, duckdb.DataError)


class BadQuery(AgentReplayError):
    """DuckDB refused a query. The message is DuckDB's own."""


def query(
    store: Store,
    sql: Callable[[views.Source], str],
    parameters: Parameters = None,
    connect: Connect | None = None,
    collect: Callable[[Iterator[list[Any]]], list[Any]] = list,
) -> QueryResult:
    """Run a query on one consistent state of the store. `sql` may use the views, or the source given.

    `collect` is given the rows as they come, and makes the result's.
    """
    if printable(store.layout.home) != store.layout.home:
        raise AgentReplayError(
            f"DuckDB cannot read {store.layout.home}, because that path is not UTF-8. Rename the folder."
        )

    opener = connect or (_through_arrow if store.is_encrypted or store.layout.cluster else _at_files)

    def attempt() -> QueryResult:
        whole = snapshot = store.catalog.snapshot()
        while True:
            try:
                return answer(snapshot)
            except DamagedSegment as error:
                if store.catalog.snapshot() != whole:  # it may only have been replaced
                    raise
                snapshot = _without(store.layout, snapshot, error)

    def answer(snapshot: CatalogSnapshot) -> QueryResult:
        with opener(store, snapshot) as (connection, source):
            ready = False
            try:
                connection.execute(";".join(views.statements(source)))
                ready = True
                columns, rows = _fetch(connection, printable(sql(source)), parameters)
                return QueryResult(columns, collect(rows))
            except duckdb.Error as error:
                suspect = not ready or not isinstance(error, _MISTAKES) or ".parquet" in str(error)
                if suspect and opener is _at_files:
                    _check_files(store.layout, snapshot)
                raise BadQuery(str(error).strip()) from None
            except RuntimeError as error:
                if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
                    raise KeyboardInterrupt from None
                raise

    return store.retrying(attempt)


def sql_error(error: BadQuery) -> AgentReplayError:
    """What to tell someone whose own query was refused."""
    return AgentReplayError(
        f"{error}\nThe views are {', '.join(views.NAMES)}. The query `describe runs` lists columns."
    )


def write_views_file(layout: Layout) -> None:
    """Replace `traces.duckdb`. It is built elsewhere, since DuckDB picks its own permissions."""
    with tempfile.TemporaryDirectory(prefix="agent-replay-") as workshop:
        built = os.path.join(workshop, "traces.duckdb")
        try:
            with _connected() as connection:
                options = "STORAGE_VERSION 'v1.0.0', BLOCK_SIZE 16384"
                connection.execute(f"ATTACH {views.literal(built)} AS traces ({options}); USE traces")
                connection.execute(";".join(views.for_any_client(layout)))
                connection.execute("CHECKPOINT")
        except duckdb.Error as error:
            raise Unavailable(f"{layout.views} could not be written ({error}).") from None
        with open(built, "rb") as source, files.replacing(layout.views) as file:
            shutil.copyfileobj(source, file)


@contextmanager
def _connected(*, spills: bool = True, **settings: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    with (
        tempfile.TemporaryDirectory(prefix="agent-replay-") if spills else nullcontext("") as spill,
        duckdb.connect(config=_SETTINGS | settings | {"temp_directory": spill}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield connection


@contextmanager
def _at_files(
    store: Store, snapshot: CatalogSnapshot
) -> Iterator[tuple[duckdb.DuckDBPyConnection, views.Source]]:
    with _connected() as connection:
        yield connection, views.source_at(store.layout, snapshot)


@contextmanager
def _through_arrow(
    store: Store, snapshot: CatalogSnapshot
) -> Iterator[tuple[duckdb.DuckDBPyConnection, views.Source]]:
    """Arrow decrypts, and reads from a bucket. An encrypted store has no temporary folder, so a query that
    outgrows memory fails and spills nothing.
    """
    from .arrow_dataset import fed

    with (
        _connected(threads=1, spills=not store.is_encrypted) as connection,
        fed(connection, store, snapshot) as source,
    ):
        yield connection, source


def _without(layout: Layout, snapshot: CatalogSnapshot, damage: DamagedSegment) -> CatalogSnapshot:
    """Leaves out the segment of a damaged file, with a warning, unless it is the only one."""
    sound = [segment for segment in snapshot.segments if layout.file(damage.table, segment) != damage.path]
    if not sound or sound == snapshot.segments:
        raise damage
    warn(f"The runs of one file are left out. {damage}")
    return CatalogSnapshot(sound, [pair for pair in snapshot.superseded if pair[0] in sound])


def _fetch(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters
) -> tuple[list[str], Iterator[list[Any]]]:
    if not connection.extract_statements(sql):
        raise BadQuery("The query is empty.")
    connection.execute(sql, parameters)
    description = connection.description or []
    readers = [_reader(column[1]) for column in description]
    fetched = (row for batch in iter(lambda: connection.fetchmany(256), []) for row in batch)
    rows = ([read(cell) for read, cell in zip(readers, row, strict=True)] for row in fetched)
    columns: list[str] = []
    for name, *_ in description:
        spellings = (f"{name}_{number}" if number else name for number in range(len(description)))
        columns.append(next(spelling for spelling in spellings if spelling not in columns))
    return columns, rows


def _reader(kind: Any) -> Callable[[Any], Any]:
    """What parses the JSON in a value of this DuckDB type, however deep it lies."""
    if str(kind) == "JSON":
        return _parsed
    shape = getattr(kind, "id", None) if "JSON" in str(kind) else None
    if shape in ("list", "array"):
        read = _reader(kind.children[0][1])
        return lambda items: items and [read(item) for item in items]
    if shape == "struct":
        readers = {name: _reader(child) for name, child in kind.children}
        return lambda fields: (
            {name: readers[name](item) for name, item in fields.items()}
            if isinstance(fields, dict)
            else fields
        )
    return lambda value: value


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _check_files(layout: Layout, snapshot: CatalogSnapshot) -> None:
    """Raise `Damaged` if a file is to blame for a failed query. DuckDB does not always say which."""
    from ..segments import parquet

    for segment in snapshot.segments:
        for table in tables.TABLES:
            parquet.read(layout, table, segment)
