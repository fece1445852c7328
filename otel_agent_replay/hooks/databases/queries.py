"""Makes one effect of a database query, whichever driver sent it. Every driver's hook goes through here."""

import re
import sys
from dataclasses import replace
from typing import Any

from ...config.limits import BODY_BYTES, MIB, QUERY_ANSWER_BYTES
from ...model.effect import Effect, End
from ...model.kinds import Kind
from ...model.requests import QueryDetails, QueryRequest, QueryResult, QuerySource
from ...redact import TYPED
from ...redact.redactor import strings_of
from ..containment import contained
from ..lanes import call_site
from ..session import Call, Scope, ServedOutcome, process_session
from .query_secrets import QuerySecrets
from .secret_marks import unmarked

_MAX_QUERY_TEXT = 1000  # characters of `db.query.text`
_FIRST_WORD = re.compile(r"(?:\s|\(|--[^\n]*|/\*.*?\*/)*+(\w+)", re.DOTALL)
_READING_VERBS = frozenset({"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "DESCRIBE", "EXPLAIN", "FETCH"})
_WRITING_WORD = re.compile(r"\b(?:insert|(?<!for )update|delete|merge|into)\b", re.IGNORECASE)

TOO_LARGE: Any = {"too_large": True}
"""A hook passes this object in place of parameters past `BODY_BYTES`, so that it need not copy them."""

TOO_LONG = "…"
"""Takes the place of a statement past `BODY_BYTES`. Its start could end within a secret."""


class Query:
    """One query in progress. A hook sends it to the server only if it has no `answer`."""

    def __init__(
        self,
        scope: Scope,
        request: QueryRequest,
        *,
        operation: str | None = None,
        writes: bool | None = None,
        is_setup: bool = False,
        attributes: dict[str, Any] | None = None,
        start_ns: int | None = None,
        source: QuerySource | None = None,
    ) -> None:
        """Begin the effect. `operation` and `writes` are read from the statement if that is SQL.

        A query that only prepares or tests a connection `is_setup`. Whichever request opens a pooled
        connection sends these, so they are kept once, with the process, and a replay answers them any number
        of times. `attributes` are more of OpenTelemetry's, such as `db.namespace` and `server.address`.
        """
        self._call, self._setup_key = Call(), ""
        self._secrets: QuerySecrets | None = None
        if len(request["statement"]) > BODY_BYTES:
            request = QueryRequest(system=request["system"], statement=TOO_LONG)
        self._is_too_large = request["statement"] == TOO_LONG or request.get("parameters") is TOO_LARGE
        if self._is_too_large:
            source = None  # what is left of the request must not be sent to a server
        if is_setup and (host := process_session()):
            scope, self._setup_key = Scope(host), repr(request)
        self._session = session = scope.session
        if session.is_live and self._setup_key in session.state.recorded_setup:
            return
        with contained(session, "describing a query"):
            source = source | {"request": request} if source and not session.is_live else None
            self._secrets = QuerySecrets(request)
            request = self._secrets.request
            statement = request["statement"]
            operation = operation or sql_verb(statement)
            details = QueryDetails(writes=sql_writes(statement) if writes is None else writes)
            if is_setup:
                details["setup"] = True
            elif sys.exception() or operation.startswith("ROLLBACK"):
                details["after_error"] = True
            standard = {"db.system.name": request["system"], "db.operation.name": operation}
            effect = Effect(
                Kind.QUERY,
                operation,
                request,
                site=call_site(scope),
                details=details,
                attributes=standard | {"db.query.text": _shortened(statement)} | (attributes or {}),
                background=is_setup,
                source=source,
            )
            self._call = session.begin(scope, effect, start_ns)
            if answer := self._call.answer:
                answer.outcome = replace(answer.outcome, value=unmarked(answer.outcome.value))

    @property
    def answer(self) -> ServedOutcome | None:
        """In a replay, the recorded outcome. `playback.result` waits for its turn and returns the result."""
        return self._call.answer

    def answers_for(self, queued: "list[Query]") -> None:
        """Report that the reply will list those of earlier commands, as Redis's `EXEC` does."""
        if self._secrets:
            self._secrets.queued = [each._secrets for each in queued if each._secrets]

    def opened(self) -> None:
        """Report that the answer has begun, if the rest comes only as the app reads it.

        A replay can then wait for that moment's turn, with `playback.head`.
        """
        self._call.opened(None)

    def finish(self, result: QueryResult, *, size: int = 0) -> None:
        """Report the server's answer, which may be an error. A replay reports the one that it served.

        `size` is the bytes of the answer. Past `QUERY_ANSWER_BYTES` it is not kept, so a hook may stop
        gathering it there.
        """
        if self._is_too_large:
            self._lose("statement or parameters were", BODY_BYTES)
            return
        if size > QUERY_ANSWER_BYTES:
            self._lose("result or data was", QUERY_ANSWER_BYTES)
            return
        attributes: dict[str, Any] = {}
        if "rows" in result:
            attributes["db.response.returned_rows"] = len(result["rows"])
        if error := result.get("error"):
            attributes |= {"error.type": error["type"], "error.message": error["message"]}
        elif self._setup_key:
            self._session.state.recorded_setup.add(self._setup_key)
        with contained(self._session, "redacting a query"):
            if self._secrets:
                if error:
                    for secret in self._secrets.quoted_in(
                        "\n".join(strings_of([error, result.get("native")])[0])
                    ):
                        self._session.learn_secret(TYPED, secret)
                self._call.finish(self._secrets.marked(result), attributes=attributes)
            return
        self._call.finish(end=End.LOST)  # the result could not be redacted

    def fail(self, error: BaseException) -> None:
        """Report that no answer came: the connection broke, or the caller stopped waiting."""
        if self._is_too_large:  # a replay could not tell whether it sends the same
            self.finish(QueryResult())
        else:
            self._call.finish(error=error)

    def _lose(self, what: str, limit: int) -> None:
        self._session.gap(
            f"A query's {what} larger than {limit // MIB} MiB, so it was not recorded. A replay stops "
            "there. Pass less at a time, or move the query into a @tool function."
        )
        self._call.finish(end=End.LOST)


def sql_verb(statement: str) -> str:
    """Return the first word of an SQL statement, in capitals."""
    found = _FIRST_WORD.match(statement)
    return found[1].upper() if found else ""


def sql_writes(statement: str) -> bool:
    """True unless the statement looks as if it only reads. A function that it calls may still write."""
    return sql_verb(statement) not in _READING_VERBS or bool(_WRITING_WORD.search(statement))


def _shortened(statement: str) -> str:
    """Return the start of a long statement, which the request holds whole. No value is cut in two."""
    if len(statement) <= _MAX_QUERY_TEXT:
        return statement
    start = re.split(r"'|\$\w*\$", statement[:_MAX_QUERY_TEXT])[0]
    return start.rpartition(" ")[0] + " …"
