"""How a Postgres statement and its result are stored, and the builder that gathers a result."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from ....config import limits
from ....model.requests import QueryError, QueryRequest, QueryResult
from ..cells import stored_cell
from . import cells

SYSTEM = "postgresql"

SETTINGS = (
    *("client_encoding", "DateStyle", "IntervalStyle", "TimeZone", "standard_conforming_strings"),
    *("server_version", "server_encoding", "integer_datetimes", "application_name", "is_superuser"),
    *("default_transaction_read_only", "in_hot_standby", "crdb_version"),
)
"""The settings that a server reports by itself. The first five say how values are written."""
VALUE_SETTINGS = SETTINGS[:5]

TRANSACTION_STATUS = {0: "I", 2: "T", 3: "E"}
"""The protocol's letter for each of libpq's numbers: no transaction, an open one, or a failed one."""

ERROR_FIELDS = {
    "S": "severity",
    "V": "severity_nonlocalized",
    "C": "sqlstate",
    "M": "message_primary",
    "D": "message_detail",
    "H": "message_hint",
    "P": "statement_position",
    "p": "internal_position",
    "q": "internal_query",
    "W": "context",
    "s": "schema_name",
    "t": "table_name",
    "c": "column_name",
    "d": "datatype_name",
    "n": "constraint_name",
    "F": "source_file",
    "L": "source_line",
    "R": "source_function",
}
"""The protocol's letter for each field of an error or notice, and psycopg's name for it."""

_COUNTED_TAGS = ("INSERT", "UPDATE", "DELETE", "MERGE", "COPY")
_CELL_OVERHEAD = 4  # the bytes of its length


class Request(QueryRequest):
    database: NotRequired[str]  # of a set-up query, since each database has its own ids for types
    binary: NotRequired[bool | list[bool]]  # the format in which the columns are asked for
    limit: NotRequired[int]  # on the rows to send for now
    autocommit: NotRequired[bool]  # it is in no transaction, so whatever it writes stays
    optional: NotRequired[bool]  # see `link.OptionalQuery`
    describes: NotRequired[bool]  # it asks only for the types of the parameters and columns


class ColumnType(NamedTuple):
    """The protocol's description of a column, after its name."""

    table: int
    number: int
    type_id: int
    size: int
    modifier: int
    format: int  # 1 for binary


class Columns(NamedTuple):
    """The description of a result, in the forms in which it is stored and used."""

    names: list[str]
    types: list[int]
    read_row: Callable[[Sequence[bytes | None]], list[Any]]


_COPY_PIECES = Columns([""], [], lambda row: [stored_cell(row[0])])


@lru_cache(maxsize=256)
def described(names: tuple[bytes, ...], types: tuple[tuple[int, ...], ...]) -> Columns:
    """Return the description of columns with these names and `ColumnType`s. Most statements repeat."""
    columns = [ColumnType(*each) for each in types]
    read_row = cells.row_reader([(column.type_id, bool(column.format)) for column in columns])
    return Columns(list(map(text, names)), [member for column in columns for member in column], read_row)


class Native(TypedDict, total=False):
    """The `native` member of a result."""

    tag: str  # such as `INSERT 0 1`. An empty statement has none
    types: list[int]  # the members of each column's `ColumnType`, one column after another
    parameter_types: list[int]
    suspended: bool  # it stopped at the request's `limit`
    copy: Literal["in", "out"]  # it began a COPY. The rows of one that goes out are its pieces
    copy_formats: list[int]  # of the whole, and then of each column
    fields: dict[str, str]  # of its error, by letter
    notices: list[dict[str, str]]
    earlier: list[QueryResult]  # the results of the statements before the last, if it has several
    status: str  # of the transaction afterwards, unless its tag tells: I for none, T for open, E for failed
    settings: dict[str, str]  # of a connection, or those that have changed since it was opened
    pid: int  # of a connection's process on the server
    closed: bool  # the server hung up after its error
    write: int  # numbers a write within a transaction. See `transactions`
    noticed_after: int  # in a pipeline, how many more statements were sent before its error was seen


def native(result: QueryResult) -> Native:
    return result.setdefault("native", {})  # type: ignore[return-value]


def text(raw: bytes) -> str:
    """Return a statement, name or message as text that `encoded` turns back into the same bytes."""
    return raw.decode("utf-8", "surrogateescape")


def encoded(string: str) -> bytes:
    return string.encode("utf-8", "surrogateescape")


def tagged(tag: str) -> QueryResult:
    """Return the result of a statement that gives no rows."""
    return QueryResult(native={"tag": tag} if tag else {})


def failure(fields: dict[str, str]) -> QueryResult:
    """Return the result of a statement that the server refused."""
    rest = {letter: value for letter, value in fields.items() if letter not in "CM"}
    error = QueryError(type=fields.get("C", ""), message=fields.get("M", ""))
    return QueryResult(error=error, native={"fields": rest})


class ResultBuilder:
    """Gathers what a server sends for one request, and lets go of the rows once they pass the limit."""

    __slots__ = ("_columns", "result", "size")

    def __init__(self) -> None:
        self.result, self.size = QueryResult(), 0
        self._columns = _COPY_PIECES

    @property
    def is_full(self) -> bool:
        return self.size > limits.QUERY_ANSWER_BYTES

    def describe(self, columns: Columns) -> None:
        self._start_next_result()
        self.result["columns"], self.result["rows"], self._columns = columns.names, [], columns
        native(self.result)["types"] = columns.types

    def add_rows(self, rows: Iterable[Sequence[bytes | None]], count: int) -> None:
        """Add `count` rows, reading no more of them than are kept."""
        read_row, kept = self._columns.read_row, self.result.setdefault("rows", [])
        size = self.size + count * len(self._columns.names) * _CELL_OVERHEAD
        limit = limits.QUERY_ANSWER_BYTES
        for row in () if size > limit else rows:
            size += sum(map(len, filter(None, row)))
            if size > limit:
                kept.clear()
                break
            kept.append(read_row(row))
        self.size = size

    def start_copy(self, direction: Literal["in", "out"], formats: list[int]) -> None:
        native(self.result).update({"copy": direction, "copy_formats": formats})
        if direction == "out":
            self.result["rows"], self._columns = [], _COPY_PIECES

    def complete(self, tag: str) -> None:
        self._start_next_result()
        if tag:
            native(self.result)["tag"] = tag
        if tag.startswith(_COUNTED_TAGS) and (count := tag.rpartition(" ")[2]).isdigit():
            self.result["count"] = int(count)

    def fail(self, fields: dict[str, str]) -> None:
        self._start_next_result()
        failed = failure(fields)
        self.result["error"] = failed["error"]
        native(self.result).update(native(failed))

    def notice(self, fields: dict[str, str]) -> None:
        self.size += sum(map(len, fields.values()))
        if not self.is_full:
            native(self.result).setdefault("notices", []).append(fields)

    def _start_next_result(self) -> None:
        """If a statement has been completed, what follows is about the next one in the same request."""
        if "tag" in (details := native(self.result)):
            self.result = QueryResult(native={"earlier": [*details.pop("earlier", ()), self.result]})
