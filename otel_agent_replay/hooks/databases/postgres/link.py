"""Makes effects of what happens on one connection to Postgres, whichever driver it belongs to.

Some traffic depends on what earlier requests did with a pooled connection: connecting, pings, `BEGIN`,
preparing a statement. A replay must not insist on those, so they are optional. They are written after the
fact, most only if they failed, and a replay uses one only if it comes next.
"""

import itertools
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

from ....config import limits
from ....model.effect import Effect, End
from ....model.kinds import Kind
from ....model.requests import QueryDetails, QueryResult, QuerySource
from ....wire.own_errors import suppress_own
from ... import playback
from ...containment import contained
from ...lanes import call_site
from ...session import Call, Scope, ServedOutcome, Session, current
from ...unrecorded_calls import MOVE_INTO_TOOL_ADVICE, warn_if_outside_tool
from ..cells import stored_cell
from ..connection_setup import is_setup
from ..queries import TOO_LONG, Query, sql_verb, sql_writes
from ..query_secrets import COPY_DATA
from .results import SYSTEM, Native, Request, ResultBuilder, failure, native, tagged, text
from .stand_in import Reply, StandIn
from .transactions import Control, Transaction, is_control

_CONTROL_VERBS = frozenset({"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"})
_CURSOR_VERBS = frozenset({"DECLARE", "DESCRIBE", "FETCH", "MOVE", "CLOSE"})
_HARMLESS_VERBS = frozenset({"", "SET", "RESET", "DEALLOCATE", "LISTEN", "UNLISTEN", *_CURSOR_VERBS})
# Django names a cursor after its thread, and SQLAlchemy after an object's address.
_GENERATED_CURSOR = re.compile(r'"(_django_curs|c)_(?:\d+_\w+_\d+|[0-9a-f]{6,}_[0-9a-f]+)"')
_BYTEA_LITERAL = re.compile(rb"'\\x((?:[0-9a-f]{2})++)'::bytea")
_COPY_OUT = re.compile(r"\s*COPY\b.*\bTO\s+STDOUT\b", re.IGNORECASE | re.DOTALL)
_MAX_CACHED = 4096  # characters of a statement
_BROKEN_CONNECTION = re.compile(r":(?:Operational|Interface|Database|OS|\w*Connection\w*)Error$")
_CANCELLED = {"S": "ERROR", "V": "ERROR", "C": "57014", "M": "canceling statement due to user request"}

_write_numbers = itertools.count(1)


class _OptionalDetails(QueryDetails, total=False):
    raised: bool  # its outcome is an exception


def _optional_effect(scope: Scope, request: Request) -> Effect:
    statement = request["statement"]
    operation = sql_verb(statement)
    return Effect(
        Kind.QUERY,
        operation,
        request | {"optional": True},
        site=call_site(scope),
        details=QueryDetails(writes=False),
        attributes={"db.system.name": SYSTEM, "db.operation.name": operation, "db.query.text": statement},
        background=True,
    )


class OptionalQuery:
    """A query that a replay may leave out, or send where the recording did not."""

    def __init__(self, scope: Scope, request: Request) -> None:
        self._scope, self._request, self._call = scope, request, Call()
        session = scope.session
        if not session.is_live and session.comes_next(scope, effect := _optional_effect(scope, request)):
            self._call = session.begin(scope, effect)

    @property
    def answer(self) -> ServedOutcome | None:
        return self._call.answer

    def finish(self, result: QueryResult | None = None, error: BaseException | None = None) -> None:
        scope, call = self._scope, self._call
        if scope.session.is_live:
            effect = _optional_effect(scope, self._request)
            if error:
                effect.details_as(_OptionalDetails)["raised"] = True
            call = scope.session.begin(scope, effect)
        refusal = result.get("error") if result else None
        attributes = {"error.type": refusal["type"], "error.message": refusal["message"]} if refusal else None
        call.finish(result, error=error, attributes=attributes)


class Statement(ResultBuilder):
    """One request to the server. The driver's hook adds to it what comes back."""

    __slots__ = ("answer", "error", "is_description", "is_setup", "optional", "query", "write")

    def __init__(self) -> None:
        super().__init__()
        self.query: Query | None = None
        self.optional: OptionalQuery | None = None
        self.answer: ServedOutcome | None = None
        self.error: BaseException | None = None  # what was raised, if the server gave no answer
        self.write: int | None = None
        self.is_setup = self.is_description = False


class Link:
    """One connection."""

    def __init__(self, host: Session, database: str, attributes: dict[str, Any]) -> None:
        """`host` is the process's session. `attributes` are OpenTelemetry's, for the server's address."""
        self.host, self.database = host, database
        self.attributes = attributes | {"db.namespace": database} if database else attributes
        self.transaction = Transaction()
        self.stand_in: StandIn | None = None
        self.source = QuerySource()  # in a replay, how to reach the real server
        self._first_settings: dict[str, str] = {}
        self._attempt = Statement()
        self._copied, self._copied_size = bytearray(), 0
        self._last_sql = ""

    @classmethod
    def to(cls, host: Session, parameters: Mapping[str, Any]) -> Self:
        """Return a link for a connection that is about to be opened with these parameters of libpq's."""
        if password := parameters.get("password"):
            for session in {host, scope.session if (scope := current()) else host}:
                session.learn_secret("password", str(password))  # a driver's error may hold it
        address = {"server.address": parameters.get("host"), "server.port": parameters.get("port")}
        attributes: dict[str, Any] = {name: str(value) for name, value in address.items() if value}
        if (port := attributes.pop("server.port", "")).isdigit():
            attributes["server.port"] = int(port)
        link = cls(host, str(parameters.get("dbname") or ""), attributes)
        if not host.is_live:
            link.source = QuerySource(connection=dict(parameters), settings=[])
        return link

    def unseen(self, what: str) -> None:
        """Note something on this connection that cannot be recorded. A replay stops at it."""
        if scope := current():
            warn_if_outside_tool(scope, what)
            scope.session.refuse(f"use {what}", MOVE_INTO_TOOL_ADVICE)

    # Connecting.

    def begin_connecting(self) -> ServedOutcome | None:
        """Return the recorded attempt in a replay. Its result goes to `start_stand_in`."""
        scope, attempt = current(), self._attempt
        with contained(self.host, "describing a connection"):
            if scope:
                attempt.optional = OptionalQuery(scope, self._attempt_request())
                attempt.answer = attempt.optional.answer
            if not attempt.answer and not (scope.session if scope else self.host).is_live:
                attempt.query = self._connection_query()
                attempt.answer = attempt.query.answer
        return attempt.answer

    def _attempt_request(self) -> Request:
        return Request(system=SYSTEM, statement="CONNECT", parameters={"database": self.database})

    def is_about_to_fail_connecting(self) -> bool:
        """True in a replay if the next thing that the recording did was fail to connect to this database."""
        scope = current()
        if scope is None or not scope.session.comes_next(
            scope, _optional_effect(scope, self._attempt_request())
        ):
            return False
        attempt = scope.session.next_recorded(scope, lambda each: each.request.get("statement") == "CONNECT")
        return bool(attempt and attempt.details.get("raised"))

    def _connection_query(self) -> Query:
        request = Request(system=SYSTEM, statement="CONNECT", database=self.database)
        return Query(Scope(self.host), request, writes=False, is_setup=True, attributes=self.attributes)

    def start_stand_in(self, result: QueryResult) -> StandIn:
        self._finish_attempt(result)
        self.stand_in = StandIn(native(result), self._refuse_unexpected)
        return self.stand_in

    def connected(self, settings: dict[str, str], pid: int) -> None:
        """Report a real connection."""
        self._first_settings = settings
        if self.host.is_live:
            self._attempt.query = self._connection_query()
        self._finish_attempt(QueryResult(native=dict(Native(settings=settings, pid=pid))))

    def _finish_attempt(self, result: QueryResult) -> None:
        attempt, self._attempt = self._attempt, Statement()  # a connection outlives its run
        if attempt.optional:
            attempt.optional.finish(result)
        if attempt.query:
            attempt.query.finish(result)

    def connection_failed(self, error: BaseException) -> None:
        if self._attempt.optional:
            self._attempt.optional.finish(error=error)

    def _refuse_unexpected(self, statement: str) -> None:
        self.host.refuse(f"send `{statement[:200]}` past the driver's cursors", MOVE_INTO_TOOL_ADVICE)

    # Statements.

    def begin(self, sql: str, parameters: Any = None, **more: Any) -> Statement:
        """Start the effect of a statement that is about to be sent. `more` are members of its `Request`."""
        statement, scope, self._last_sql = Statement(), current(), sql
        with contained(scope.session if scope else self.host, "describing a query"):
            request = Request(system=SYSTEM, statement=sql)
            if parameters:
                request["parameters"] = parameters
            request.update(more)  # type: ignore[typeddict-item]
            verb = self._begin(statement, scope, request)
            if self.stand_in:
                self.stand_in.replies.append(Reply(_wire_result(statement.answer, verb), verb))
        return statement

    def begin_merged(self, sql: bytes) -> Statement:
        """Start a statement into which the driver has written its parameters.

        Those that are bytes are taken out again, since redaction could not search them in hex.
        """
        if len(sql) > limits.BODY_BYTES:
            return self.begin(TOO_LONG)
        found: list[Any] = []

        def take_out(literal: re.Match[bytes]) -> bytes:
            found.append(stored_cell(bytes.fromhex(literal[1].decode())))
            return b"$%d::bytea" % len(found)

        with contained(self.host, "describing a query"):
            sql = _BYTEA_LITERAL.sub(take_out, sql)
        return self.begin(text(sql), found)

    def unrecorded(self, result: QueryResult) -> Statement:
        """Start a statement that only keeps the driver's caches, and which a replay answers with `result`."""
        if self.stand_in:
            self.stand_in.replies.append(Reply(result, ""))
        return Statement()

    def begin_describing(self, sql: str) -> Statement:
        """Start a request for a statement's types, which a driver makes only if its cache lacks them."""
        statement, scope = Statement(), current()
        statement.is_description = True
        request = Request(system=SYSTEM, statement=sql, describes=True)
        with contained(self.host, "describing a query"):
            self._check_reach(scope, sql)
            statement.optional = OptionalQuery(scope, request) if scope else None
            if self.stand_in:
                self.stand_in.replies.append(Reply(self._recorded_description(statement, scope, request), ""))
        return statement

    def _recorded_description(
        self, statement: Statement, scope: Scope | None, request: Request
    ) -> QueryResult | None:
        statement.answer = statement.optional.answer if statement.optional else None
        if not statement.answer:
            sql, scope = request["statement"], scope or Scope(self.host)
            for result in scope.session.recorded_results(sql):
                if "parameter_types" in native(result):
                    return _description_in(result)
            if not sql_verb(sql) or is_control(sql):
                return QueryResult()
            # With no more in its request, a replay that diverges here shows the statement as what differs.
            bare, source = Request(system=SYSTEM, statement=sql), self.source | {"describes": True}
            statement.query = Query(scope, bare, writes=False, attributes=self.attributes, source=source)
            statement.answer = statement.query.answer
        return _wire_result(statement.answer, "")

    def note_description(self, sql: str, description: QueryResult) -> None:
        """Record the types of a statement from the driver's cache, which was then not sent."""
        if (scope := current()) and scope.session.is_live:
            OptionalQuery(scope, Request(system=SYSTEM, statement=sql, describes=True)).finish(description)

    def _begin(self, statement: Statement, scope: Scope | None, request: Request) -> str:
        """Start the statement's effects, and return its verb."""
        sql = request["statement"]
        verb = sql_verb(sql)
        statement.is_setup = is_setup() and not (scope and scope.session.is_live and not self.host.is_live)
        self._check_reach(scope, sql)
        if verb == "SET" and "settings" in self.source:
            self.source["settings"].append(sql)
        steered = None
        if verb in _CONTROL_VERBS:
            steered = self.transaction.steer(sql, None if statement.is_setup else scope)
        elif verb in _CURSOR_VERBS:
            request["statement"] = _GENERATED_CURSOR.sub(r'"\1"', sql, count=1)
        if steered:
            verb = steered[0].verb
            self._begin_control(statement, scope, *steered)
        elif statement.is_setup:
            self._begin_setup(statement, scope, request, verb)
        elif scope:
            self._begin_query(statement, scope, request, verb)
        elif self.stand_in:
            self.host.refuse(f"send `{sql[:200]}`", MOVE_INTO_TOOL_ADVICE)
        if source := statement.query or statement.optional:
            statement.answer = source.answer
        return verb

    def _check_reach(self, scope: Scope | None, sql: str) -> None:
        """Keep a replay off a real connection, and a tool that runs for real off a stand-in."""
        if scope and scope.session.is_live == bool(self.stand_in):
            self.host.refuse(
                f"send `{sql[:200]}` on a connection that an allowed tool shares with replayed code",
                "Have the allowed tool open a connection of its own.",
            )

    def _begin_control(
        self, statement: Statement, scope: Scope | None, control: Control, summary: dict[str, Any] | None
    ) -> None:
        if scope is None:
            return
        request = Request(system=SYSTEM, statement=control.statement)
        if summary:
            request["parameters"] = summary
        # Whether a transaction with no writes is still open may depend on a tool that a replay only answers.
        effect = Effect(Kind.QUERY, control.verb, request)
        if summary or (summary is not None and (scope.session.is_live or scope.session.holds(scope, effect))):
            writes = bool(summary) and control is Control.COMMIT
            statement.query = Query(scope, request, writes=writes, attributes=self.attributes)
        else:
            statement.optional = OptionalQuery(scope, request)

    def _begin_setup(self, statement: Statement, scope: Scope | None, request: Request, verb: str) -> None:
        if scope:
            statement.optional = OptionalQuery(scope, Request(system=SYSTEM, statement=request["statement"]))
        is_answered = statement.optional and statement.optional.answer
        if verb and not is_answered:  # a ping that is empty needs no recorded answer
            request = request | {"database": self.database}
            statement.query = Query(
                Scope(self.host),
                request,
                operation=verb,
                is_setup=True,
                attributes=self.attributes,
                source=self.source,
            )

    def _begin_query(self, statement: Statement, scope: Scope, request: Request, verb: str) -> None:
        sql, session = request["statement"], scope.session
        if verb == "LISTEN":
            warn_if_outside_tool(scope, "LISTEN", "so its notifications are not recorded and a replay stops")
            if session.is_judged:
                session.refuse("wait for notifications from Postgres", MOVE_INTO_TOOL_ADVICE)
        writes = verb not in _HARMLESS_VERBS and (_writes if len(sql) > _MAX_CACHED else _cached_writes)(sql)
        if self.transaction.is_assumed or not self.transaction.is_open:
            request["autocommit"] = True
        statement.query = query = Query(
            scope, request, operation=verb, writes=writes, attributes=self.attributes, source=self.source
        )
        if self.transaction.is_open:
            if writes and query.answer:
                statement.write = native(query.answer.outcome.value or QueryResult()).get("write", 0)
            elif writes:
                statement.write = next(_write_numbers)
            self.transaction.add(scope, statement.write)

    def add_copy_data(self, data: bytes | memoryview) -> None:
        self._copied_size += len(data)
        if self._copied_size <= limits.QUERY_ANSWER_BYTES:
            self._copied += data

    def begin_copy_data(self, *, is_abandoned: bool) -> Statement:
        """Start the effect that ends a COPY to the server."""
        data, size = self._copied, self._copied_size
        self._copied, self._copied_size = bytearray(), 0
        is_kept = size == len(data)
        stored = stored_cell(bytes(data)) if is_kept else None
        statement = self.begin(COPY_DATA, {"data": stored, "abandoned": is_abandoned, "of": self._last_sql})
        if not is_kept:
            statement.size = size
        return statement

    # Results.

    def complete(self, statement: Statement, status: str | None, settings: dict[str, str] | None) -> None:
        """Note the state in which a result left the connection. `status` is None if that is not known yet."""
        details = native(statement.result)
        is_expected = status == ("T" if self.transaction.is_open else "I") and "error" not in statement.result
        if status and not (is_expected or statement.is_setup):
            details["status"] = status
        if status:
            self.transaction.end() if status == "I" else self.transaction.begin()
        if settings and not settings.items() <= self._first_settings.items():
            details["settings"] = dict(settings.items() - self._first_settings.items())

    def settle(self, statements: list[Statement]) -> None:
        """End these statements' effects as the driver returns. A replay first waits for their turn."""
        for at, statement in enumerate(statements):
            try:
                if statement.answer:
                    playback.result(statement.answer)
            except BaseException as error:
                self._interrupt(statements[at:], error)
                raise
            self._finish(statement, statement.error)

    async def async_settle(self, statements: list[Statement]) -> None:
        for at, statement in enumerate(statements):
            try:
                if statement.answer:
                    await playback.async_result(statement.answer)
            except BaseException as error:
                self._interrupt(statements[at:], error)
                raise
            self._finish(statement, statement.error)

    def _interrupt(self, statements: list[Statement], error: BaseException) -> None:
        error.__context__ = error.__cause__  # and not what the driver made of the stand-in's answer
        for statement in statements:
            self._finish(statement, error)

    def _finish(self, statement: Statement, error: BaseException | None) -> None:
        result = statement.result
        if statement.write is not None:
            native(result)["write"] = statement.write
        if statement.answer and not statement.answer.outcome.error:
            result = statement.answer.outcome.value or result
        if statement.optional and (error or "error" in result or statement.is_description):
            statement.optional.finish(None if error else result, error)
        if statement.query and error:
            statement.query.fail(error)
        elif statement.query:
            statement.query.finish(result, size=statement.size)


def _writes(sql: str) -> bool:
    return not _COPY_OUT.match(sql) and sql_writes(sql)


_cached_writes = lru_cache(maxsize=512)(_writes)


def _wire_result(answer: ServedOutcome | None, verb: str) -> QueryResult | None:
    """Return what the stand-in is to send, or None if it is to hang up.

    A recorded exception is raised once the driver has returned. This only puts the driver in the same state.
    """
    if answer is None:
        return tagged("ROLLBACK" if verb == "ROLLBACK TO" else verb)
    outcome = answer.outcome
    if outcome.error and _BROKEN_CONNECTION.search(str(outcome.error.get("class"))):
        return None
    if outcome.error or outcome.end == End.UNFINISHED:
        return failure(_CANCELLED)
    return outcome.value or QueryResult()


def _description_in(result: QueryResult) -> QueryResult:
    details = native(result)
    kept = {"parameter_types": details["parameter_types"], "types": details.get("types", [])}
    return (
        QueryResult(columns=result["columns"], native=kept)
        if "columns" in result
        else QueryResult(native=kept)
    )


def without_connection(error: BaseException) -> BaseException:
    """Return a psycopg error without the objects that it refers to, one of which holds the password."""
    if type(error).__module__.startswith("psycopg"):
        with suppress_own(Exception):
            return type(error)(*error.args).with_traceback(error.__traceback__)
    return error
