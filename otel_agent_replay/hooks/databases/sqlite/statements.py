"""Makes query effects of one SQLite statement, and answers it from them in a replay.

SQLite works out rows only as the app fetches them, and holds its locks until the last. So nothing is fetched
ahead. An effect holds the rows that the app read, and a later fetch is a further effect with an `offset`.
"""

import _sqlite3
import re
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from ....config.limits import MIB, QUERY_ANSWER_BYTES
from ....model.requests import QueryError, QueryRequest, QueryResult
from ....redact import has_placeholder
from ....wire import attributes as names
from ... import playback
from ...containment import contained
from ...session import Scope
from ..queries import Query, sql_verb, sql_writes
from ..secret_marks import mark_for
from .values import Callback, CallLog, capture, loaded, size_of, stored

SQLITE_ERRORS = (_sqlite3.Error, _sqlite3.Warning)

_EFFECT_BYTES = MIB  # rows that are read bit by bit are written once this much has gathered
# What prepares a connection: a setting, a ping, or a question about SQLite itself, as Django's and
# SQLAlchemy's are.
_SETTING = (
    r"pragma\s+(?:\w+\.)?(?!user_version|schema_version|application_id)\w+\s*=[^;]*"
    r"|pragma\s+read_uncommitted|select\s+(?:1|sqlite_\w+\([^();]*\)|json\('[^']*'\))"
)
# SQLite cannot add a column only if it is missing, so libraries try, and ignore the error.
_SCHEMA = r"(?:create\s+(?:\w+\s+){1,2}if\s+not\s+exists|alter\s+table\s+\S+\s+add)\b[^;]*"
_SAVEPOINT = re.compile(r'(?<=SAVEPOINT "s)\d+(?=_x\d+"$)')  # Django names one after its thread's id
_TRANSACTION_VERBS = ("BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")


class Traits(NamedTuple):
    """What the text of a statement says about it."""

    text: str  # as it is stored
    writes: bool
    is_setting: bool
    is_schema: bool  # it only applies settings, and creates what does not exist yet


def traits(statement: str) -> Traits:
    return _cached_traits(statement) if len(statement) < 4096 else _traits(statement)


def _traits(statement: str) -> Traits:
    def is_only(kinds: str) -> bool:
        return bool(re.fullmatch(rf"(?i)(?:\s*+(?:{kinds})\s*+(?:;|\Z))++\s*", statement))

    verb, is_script = sql_verb(statement), ";" in statement.rstrip("; \n")
    only_reads = verb in _TRANSACTION_VERBS or (verb == "PRAGMA" and "=" not in statement)
    writes = is_script or (not only_reads and sql_writes(statement))
    return Traits(_SAVEPOINT.sub("", statement), writes, is_only(_SETTING), is_only(f"{_SETTING}|{_SCHEMA}"))


_cached_traits = lru_cache(maxsize=512)(_traits)


def described(error: Exception) -> tuple[QueryError, dict[str, Any]]:
    """Return one of SQLite's errors as a result holds it, and its codes."""
    codes = {name: value for name, value in vars(error).items() if name.startswith("sqlite_error")}
    return QueryError(type=type(error).__name__, message=str(error)), codes


def rebuilt(error: QueryError, codes: dict[str, Any]) -> Exception:
    """Undo `described`."""
    kind = getattr(_sqlite3, error["type"], None)
    is_error = isinstance(kind, type) and issubclass(kind, SQLITE_ERRORS)
    made: Exception = (kind if kind and is_error else _sqlite3.Error)(error["message"])
    for name in "sqlite_errorcode", "sqlite_errorname":
        if name in codes:
            setattr(made, name, codes[name])
    return made


class Statement:
    """One execution of a statement, for as long as its rows may be read."""

    def __init__(
        self,
        scope: Scope,
        request: QueryRequest,
        callbacks: dict[str, Callback],
        attributes: dict[str, Any],
        *,
        writes: bool,
        is_setup: bool = False,
        start_ns: int | None = None,
    ) -> None:
        self._request, self._callbacks, self._attributes = request, callbacks, attributes
        self._origin, self._is_setup = scope.parent, is_setup
        self.columns: list[str] = []
        self.native: dict[str, Any] = {}  # the cursor's and the connection's state after the execution
        self.count = -1  # the cursor's `rowcount`, which may grow until the last row
        self.is_done = False  # SQLite has no more rows, or the rest are past the limit and not recorded
        self._offset = 0  # how many rows the earlier effects hold
        self._earlier_size = 0  # and their bytes
        self._unread: deque[Any] = deque()  # rows that are known before the app asks for them
        self._error: Exception | None = None  # raised after those
        self._begin(scope, request, writes=writes, start_ns=start_ns)
        self.is_served = bool(self._query and self._query.answer)

    def _begin(
        self, scope: Scope, request: QueryRequest, *, writes: bool, start_ns: int | None = None
    ) -> None:
        self._scope = scope
        self._rows: list[Any] = []
        self._log = CallLog()
        self._size = 0
        self._query: Query | None = Query(
            scope,
            request,
            writes=writes,
            is_setup=self._is_setup,
            attributes=self._attributes,
            start_ns=start_ns,
        )

    def _continue(self, scope: Scope) -> None:
        request = self._request.copy()
        request["offset"] = self._offset
        self._begin(scope, request, writes=False)

    def note_use(self, scope: Scope | None) -> None:
        """If a tool executed this and other code goes on with it, have a replay run that tool again."""
        if scope and self._origin and scope.parent is not self._origin and not self._is_setup:
            scope.session.note({names.RERUN: (self._origin.span_id,)})

    # Recording.

    def perform(self, action: Callable[[], Any], *, size: int = 0) -> Any:
        """Call SQLite. An error ends the effect."""
        self._size += size
        outer = capture.is_raw, capture.log
        capture.is_raw, capture.log = True, self._log
        try:
            return action()
        except SQLITE_ERRORS as error:
            self.finish(error)
            raise
        except BaseException as error:
            if self._query and not self.columns:
                self._query.fail(error)
                self._query = None
            self.finish()
            raise
        finally:
            capture.is_raw, capture.log = outer

    def executed(self, fetch_all: Callable[[], list[Any]]) -> None:
        """End the effect, or leave it open for the rows that the app will read."""
        if not self.columns:
            self.is_done = True
            self.finish()
        elif self._is_setup:  # it may answer another request, which reads more than this one did
            self._unread.extend(self.record(self._scope, None, fetch_all))
        else:
            self._leave_open()

    def record(
        self, scope: Scope, wanted: int | None, fetch: Callable[[], list[Any]], *, is_loop: bool = False
    ) -> list[Any]:
        """Fetch `wanted` rows, or all, and add them to the effect."""
        if self._query and scope != self._scope:
            self.finish()
        if is_new := self._query is None:
            self._continue(scope)
        rows: list[Any] = self.perform(fetch)
        self._rows += rows
        self._size += sum(map(size_of, rows))
        self.is_done = len(rows) != wanted or self._earlier_size + self._size > QUERY_ANSWER_BYTES
        # Most cursors are fetched from once, and one that is kept may never be heard of again.
        if self.is_done or self._size > _EFFECT_BYTES or not (self._offset or is_loop):
            self.finish()
        elif is_new:
            self._leave_open()
        return rows

    def _leave_open(self) -> None:
        if self._query:
            self._query.opened()
            self._scope.session.state.unfinished[id(self)] = self.finish

    def finish(self, error: Exception | None = None) -> None:
        """End the open effect, if there is one."""
        query, self._query = self._query, None
        if query is None:
            return
        session = self._scope.session
        session.state.unfinished.pop(id(self), None)
        rows, self._rows, self._offset = self._rows, [], self._offset + len(self._rows)
        self._earlier_size += self._size
        with contained(session, "recording a query's result"):
            native = self.native | ({} if self.is_done else {"more": True})
            result = QueryResult(native=native)
            if self.columns and self._earlier_size <= QUERY_ANSWER_BYTES:
                result["columns"], result["rows"] = self.columns, [list(map(stored, row)) for row in rows]
            if self.count >= 0:
                result["count"] = self.count
            if error:
                result["error"], native["codes"] = described(error)
            # Nothing says which column an argument came from, so none is kept where one may be secret.
            if self._log.calls and not any(map(mark_for, re.findall(r"\w+", self._request["statement"]))):
                native["calls"] = self._log.calls
            query.finish(result, size=self._earlier_size)

    # Replay.

    def serve(self) -> None:
        """Take in the answer to the open effect. Raise its error if the execution itself failed."""
        query, self._query = self._query, None
        assert query and query.answer
        # These come first, as any effects inside them ended before this one.
        self._repeat_calls((query.answer.outcome.value or {}).get("native", {}).get("calls", ()))
        try:
            result: QueryResult = playback.head(query.answer)
        except BaseException as error:
            query.fail(error)
            raise
        query.finish(result)
        self.columns, self.count = result.get("columns", []), result.get("count", -1)
        self.native, rows = result["native"], result.get("rows", [])
        self._unread.extend([list(map(loaded, row)) for row in rows])
        self._offset += len(rows)
        self.is_done = "more" not in self.native
        if "error" in result:
            self._error = rebuilt(result["error"], self.native["codes"])
            if not self.columns:
                self._raise()

    def _repeat_calls(self, calls: list[Any]) -> None:
        for name, steps, result in calls:
            if name not in self._callbacks:
                continue
            if self._callbacks[name].repeat(steps) != result and not has_placeholder(str([steps, result])):
                self._scope.session.refuse(
                    f"run a query with the SQL function {name}, which gives another result than it did",
                    "The query's rows depend on that function. Record the run again.",
                )

    @property
    def rowcount(self) -> int:
        """The cursor's `rowcount`, as far as the app has read."""
        return self.native.get("rowcount", -1) if self._unread else self.count

    @property
    def has_own_rows(self) -> bool:
        """True if rows come from `take`, and not from SQLite."""
        return self.is_served or self._is_setup

    def take(self, scope: Scope | None, wanted: int | None) -> list[Any]:
        """Return `wanted` rows, or all, from those that were recorded."""
        unread = self._unread
        while not (self.is_done or self._error) and scope and (wanted is None or len(unread) < wanted):
            self._continue(scope)
            if not (self._query and self._query.answer):
                scope.session.refuse("read more rows from a SQLite cursor than the recording did")
                break
            self.serve()
        if self._error and (wanted is None or len(unread) < wanted):
            unread.clear()
            self._raise()
        return [unread.popleft() for _ in range(min(len(unread), wanted or len(unread)))]

    def _raise(self) -> None:
        error, self._error = self._error, None
        assert error
        raise error
