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
from ...wire.lossless_json import escape_surrogates
from ..catalog.catalog import CatalogSnapshot
from ..errors import DamagedSegment, Unavailable
from ..layout import Layout
from ..segments import tables
from ..store import Store
from . import views
from .results import Parameters, QueryResult

Connect = Callable[
    [Store, CatalogSnapshot], AbstractContextManager[tuple[duckdb.DuckDBPyConnection, views.Source]]
]
"""Opens a DuckDB connection, and yields it with the source of the rows in one snapshot of the store."""

_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
_SQL_MISTAKES = (duckdb.ProgrammingError, duckdb.DataError)


class BadQuery(AgentReplayError):
    """DuckDB refused a query. The message is DuckDB's own."""


def query(
    store: Store,
    sql: Callable[[views.Source], str],
    parameters: Parameters = None,
    connect: Connect | None = None,
    collect: Callable[[Iterator[list[Any]]], list[Any]] = list,
) -> QueryResult:
    """Run a query on one consistent snapshot of the store.

    `sql` returns the query, which may use the views or the source that it is given. `collect` receives
    the rows as they are fetched, and returns the result's rows. A damaged segment is left out, with a
    warning.
    """
    if escape_surrogates(store.layout.home) != store.layout.home:
        raise AgentReplayError(
            f"DuckDB cannot read {store.layout.home}, because that path is not UTF-8. Rename the folder."
        )

    opener = connect or (
        _connect_through_arrow if store.is_encrypted or store.layout.cluster else _connect_to_files
    )

    def attempt() -> QueryResult:
        complete = snapshot = store.catalog.snapshot()
        while True:
            try:
                return run_on(snapshot)
            except DamagedSegment as error:
                # The segment may just have been replaced, so start again.
                if store.catalog.snapshot() != complete:
                    raise
                snapshot = _without_damaged(store.layout, snapshot, error)

    def run_on(snapshot: CatalogSnapshot) -> QueryResult:
        with opener(store, snapshot) as (connection, source):
            has_views = False
            try:
                text = escape_surrogates(sql(source))
                connection.execute(";".join(views.statements(source, views.needed_by(text))))
                has_views = True
                columns, rows = _fetch(connection, text, parameters)
                return QueryResult(columns, collect(rows))
            except duckdb.Error as error:
                # An error that is not clearly a mistake in the SQL may come from a damaged file.
                may_be_damage = (
                    not has_views or not isinstance(error, _SQL_MISTAKES) or ".parquet" in str(error)
                )
                if may_be_damage and opener is _connect_to_files:
                    _check_files(store.layout, snapshot)
                raise BadQuery(str(error).strip()) from None
            except RuntimeError as error:  # DuckDB reports Ctrl-C as one
                if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
                    raise KeyboardInterrupt from None
                raise

    return store.with_retries(attempt)


def user_query(
    store: Store,
    sql: str,
    parameters: Parameters = None,
    connect: Connect | None = None,
    collect: Callable[[Iterator[list[Any]]], list[Any]] = list,
) -> QueryResult:
    """Run a user's own SQL over the views, as `query` does. If it is refused, the error lists the views."""
    try:
        return query(store, lambda _: sql, parameters, connect, collect)
    except BadQuery as error:
        raise AgentReplayError(
            f"{error}\nThe views are {', '.join(views.NAMES)}. The query `describe runs` lists columns."
        ) from None


def write_views_file(layout: Layout) -> None:
    """Replace `traces.duckdb`.

    It is built elsewhere and copied, since DuckDB would not create it as private.
    """
    with tempfile.TemporaryDirectory(prefix="agent-replay-") as folder:
        built = os.path.join(folder, "traces.duckdb")
        try:
            with _connect() as connection:
                options = "STORAGE_VERSION 'v1.0.0', BLOCK_SIZE 16384"
                connection.execute(f"ATTACH {views.literal(built)} AS traces ({options}); USE traces")
                connection.execute(";".join(views.for_views_file(layout)))
                connection.execute("CHECKPOINT")
        except duckdb.Error as error:
            raise Unavailable(f"{layout.views} could not be written ({error}).") from None
        with open(built, "rb") as source, files.replacing(layout.views) as file:
            shutil.copyfileobj(source, file)


@contextmanager
def _connect(*, spills: bool = True, **settings: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory DuckDB. If `spills` is on, it may use a temporary folder when memory runs short."""
    with (
        _spill_folder() if spills else nullcontext("") as spill,
        duckdb.connect(config=_SETTINGS | settings | {"temp_directory": spill}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield connection


def _spill_folder() -> AbstractContextManager[str]:
    """Create a temporary folder. On a full disk there is none, and a query has to fit in memory."""
    try:
        return tempfile.TemporaryDirectory(prefix="agent-replay-")
    except OSError:
        return nullcontext("")


@contextmanager
def _connect_to_files(
    store: Store, snapshot: CatalogSnapshot
) -> Iterator[tuple[duckdb.DuckDBPyConnection, views.Source]]:
    """Connect so that DuckDB reads the Parquet files itself."""
    with _connect() as connection:
        yield connection, views.source_at(store.layout, snapshot)


@contextmanager
def _connect_through_arrow(
    store: Store, snapshot: CatalogSnapshot
) -> Iterator[tuple[duckdb.DuckDBPyConnection, views.Source]]:
    """Connect so that Arrow reads the files, which can decrypt them and fetch them from a bucket.

    For an encrypted store, a query that outgrows memory fails instead of spilling clear text to disk.
    """
    from .arrow_dataset import registered_tables

    with (
        _connect(threads=1, spills=not store.is_encrypted) as connection,
        registered_tables(connection, store, snapshot) as source,
    ):
        yield connection, source


def _without_damaged(layout: Layout, snapshot: CatalogSnapshot, damage: DamagedSegment) -> CatalogSnapshot:
    """Return the snapshot without a damaged file's segment, and warn.

    Raise the error if no other segment is left.
    """
    intact = [segment for segment in snapshot.segments if layout.file(damage.table, segment) != damage.path]
    if not intact or intact == snapshot.segments:
        raise damage
    warn(f"The runs of one file are left out. {damage}")
    return CatalogSnapshot(intact, [pair for pair in snapshot.superseded if pair[0] in intact])


def _fetch(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Parameters
) -> tuple[list[str], Iterator[list[Any]]]:
    """Run a query.

    Return its column names, made distinct with a numeric suffix, and an iterator over its rows.
    """
    if not connection.extract_statements(sql):
        raise BadQuery("The query is empty.")
    connection.execute(sql, parameters)
    description = connection.description or []
    readers = [_json_parser(column[1]) for column in description]
    fetched = (row for batch in iter(lambda: connection.fetchmany(256), []) for row in batch)
    rows = ([read(cell) for read, cell in zip(readers, row, strict=True)] for row in fetched)
    columns: list[str] = []
    for name, *_ in description:
        candidates = (f"{name}_{number}" if number else name for number in range(len(description)))
        columns.append(next(candidate for candidate in candidates if candidate not in columns))
    return columns, rows


def _json_parser(column_type: Any) -> Callable[[Any], Any]:
    """Return a function that parses the JSON in a value of this DuckDB type, however deeply it is nested."""
    if str(column_type) == "JSON":
        return _parse_json
    type_id = getattr(column_type, "id", None) if "JSON" in str(column_type) else None
    if type_id in ("list", "array"):
        read = _json_parser(column_type.children[0][1])
        return lambda items: items and [read(item) for item in items]
    if type_id == "struct":
        readers = {name: _json_parser(child) for name, child in column_type.children}
        return lambda fields: (
            {name: readers[name](item) for name, item in fields.items()}
            if isinstance(fields, dict)
            else fields
        )
    return lambda value: value


def _parse_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _check_files(layout: Layout, snapshot: CatalogSnapshot) -> None:
    """Read every file, so that one that made a query fail raises `DamagedSegment`.

    DuckDB does not always name it.
    """
    from ..segments import parquet

    for segment in snapshot.segments:
        for table in tables.TABLES:
            for _ in parquet.read_parts(layout, table, segment):
                pass
