"""Follows both directions of a connection's wire protocol, for a driver that speaks it in Python."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ....model.requests import QueryResult
from . import cells
from .link import Link, Statement
from .messages import OVERSIZED, Body, MessageStream
from .results import SETTINGS, VALUE_SETTINGS, described, native


class _Prepared:
    """A statement that the server has parsed, with its description once that has come."""

    __slots__ = ("names", "parameter_types", "sql", "types")

    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.parameter_types: list[int] = []
        self.names: tuple[bytes, ...] | None = None
        self.types: tuple[tuple[int, ...], ...] = ()


class _Portal(NamedTuple):
    """A statement with its parameters."""

    prepared: _Prepared
    parameters: list[Any]
    formats: list[int]  # of the columns, or one for them all


class _Pending(NamedTuple):
    """A request whose answer is still to come."""

    statement: Statement
    kind: bytes  # the letter of its message
    prepared: _Prepared | None = None


_MAX_UNNAMED = 500
_SYNC = _Pending(Statement(), b"S")


class WireTap:
    """Tells a link of each statement as it is written, and gathers its result as that is read."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.settings: dict[str, str] = {}
        self.begun: list[Statement] = []  # for whoever settles them to take
        self.local_answer: Callable[[str], QueryResult | None] = lambda _: None
        self._sent, self._received = MessageStream(from_client=True), MessageStream(from_client=False)
        self._prepared: dict[str, _Prepared] = {}
        self._unnamed: dict[str, _Prepared] = {}  # by SQL, with the latest last
        self._portals: dict[str, _Portal] = {}
        # Gathers the answer to a COPY's data. That may come before the data has ended, or never.
        self._copy = Statement()
        self._pending: deque[_Pending] = deque()
        self._unfinished: list[Statement] = []  # answered, and waiting for the transaction's state

    def description(self, name: str) -> QueryResult | None:
        """Return what the server said of a prepared statement."""
        if (prepared := self._prepared.get(name)) is None:
            return None
        statement = Statement()
        _describe(statement, prepared, [])
        return statement.result

    def sent(self, data: bytes | memoryview) -> None:
        for kind, raw in self._sent.feed(data):
            body = Body(raw)
            if kind == b"B":
                self._bind(body)
            elif kind == b"E":
                self._execute(body)
            elif kind == b"S":
                self._pending.append(_SYNC)
            elif kind == b"Q":
                self._copy = Statement()
                self._expect(self.link.begin(body.string()), kind)
            elif kind == b"P":
                self._parse(body.string(), body.string())
            elif kind == b"D" and raw.startswith(b"S"):
                prepared = self._prepared[Body(raw[1:]).string()]
                self._expect(self.link.begin_describing(prepared.sql), kind, prepared)
            elif kind == b"C":
                (self._prepared if raw.startswith(b"S") else self._portals).pop(Body(raw[1:]).string(), None)
            elif kind == b"d":
                self.link.add_copy_data(raw)
            elif kind in (b"c", b"f"):
                self.begun.append(statement := self.link.begin_copy_data(is_abandoned=kind == b"f"))
                statement.result = self._copy.result

    def _expect(self, statement: Statement, kind: bytes, prepared: _Prepared | None = None) -> None:
        self.begun.append(statement)
        self._pending.append(_Pending(statement, kind, prepared))

    def _parse(self, name: str, sql: str) -> None:
        self._prepared[name] = prepared = _Prepared(sql)
        if not name:  # each takes the place of the last, so the driver parses it again, but describes it once
            self._prepared[name] = self._unnamed[sql] = self._unnamed.pop(sql, prepared)
            if len(self._unnamed) > _MAX_UNNAMED:
                del self._unnamed[next(iter(self._unnamed))]

    def _bind(self, body: Body) -> None:
        portal, prepared = body.string(), self._prepared[body.string()]
        formats, values = body.integers(2), body.cells()
        typed = zip(values, prepared.parameter_types, _for_each(formats, len(values)), strict=True)
        parameters = cells.stored_parameters(list(typed))
        self._portals[portal] = _Portal(prepared, parameters, body.integers(2))

    def _execute(self, body: Body) -> None:
        prepared, parameters, formats = self._portals[body.string()]
        if local := self.local_answer(prepared.sql):
            statement = self.link.unrecorded(local)
        else:
            more: dict[str, Any] = {"limit": limit} if (limit := body.integer(4)) else {}
            if 0 in formats:
                more["binary"] = list(map(bool, formats))
            statement = self.link.begin(prepared.sql, parameters, **more)
        # Each result has the description too, since a replay may prepare what the recording had cached.
        _describe(statement, prepared, formats)
        self._expect(statement, b"E")

    def received(self, data: bytes) -> None:
        rows: list[bytes] = []
        for kind, raw in self._received.feed(data):
            if kind == b"D":
                rows.append(raw)
                continue
            if rows:
                self._add_rows(rows)
            if kind == b"S":
                body = Body(raw)
                if (name := body.string()) in SETTINGS:
                    self.settings[name] = body.string()
            elif kind == b"Z":
                self._ready(raw.decode())
            elif self._pending and self._pending[0] is not _SYNC:
                self._answer(self._pending[0], kind, raw)
            elif kind == b"E" and self._unfinished:  # the commit that ends a request has failed
                self._unfinished[-1].fail(Body(raw).fields())
            elif kind == b"E" and self._pending:
                self.link.unseen("A cursor that could not be opened")
        self._add_rows(rows)

    def _add_rows(self, rows: list[bytes]) -> None:
        if rows and self._pending and not self.link.stand_in:
            self._pending[0].statement.add_rows((Body(raw).cells() for raw in rows), len(rows))
        rows.clear()

    def _answer(self, pending: _Pending, kind: bytes, raw: bytes) -> None:
        statement, body, is_over = pending.statement, Body(raw), False
        if kind in (b"C", b"I"):
            statement.complete(body.string() if raw else "")
            is_over = pending.kind == b"E"
        elif kind == b"s":
            native(statement.result)["suspended"] = is_over = True
        elif kind == b"E":
            statement.fail(body.fields())
            if pending.kind == b"E" and self._pending[-1] is not _SYNC:  # `executemany` is still sending
                native(statement.result)["noticed_after"] = len(self._pending) - 1
        elif kind == b"N":
            statement.notice(body.fields())
        elif kind == b"t" and pending.prepared:
            pending.prepared.parameter_types = body.integers(4)
        elif kind in (b"T", b"n") and pending.prepared:
            pending.prepared.names, pending.prepared.types = body.columns() if raw else (None, ())
            _describe(statement, pending.prepared, [])
            self._pending.popleft()
        elif kind == b"T":
            statement.describe(described(*body.columns()))
        elif kind in (b"G", b"H"):
            statement.start_copy("in" if kind == b"G" else "out", [body.integer(1), *body.integers(2)])
            is_over = kind == b"G"
        elif kind == OVERSIZED:
            statement.size += int.from_bytes(raw)
        elif kind == b"d":
            statement.add_rows([[raw]], 1)
        if is_over:
            self._unfinished.append(self._pending.popleft().statement)
        if kind == b"G":
            self._pending.appendleft(_Pending(self._copy, b"c"))

    def _ready(self, status: str) -> None:
        """End a request. Whatever is still pending in it has been passed over, after an error."""
        while self._pending:
            pending = self._pending.popleft()
            if pending is not _SYNC:
                self._unfinished.append(pending.statement)
            if pending.kind in b"SQc":
                break
        settings = {name: self.settings[name] for name in VALUE_SETTINGS if name in self.settings}
        for statement in self._unfinished:
            self.link.complete(statement, status, settings)
        self._unfinished.clear()
        if status == "I" and len(self._portals) > 1:
            self._portals.clear()


def _for_each(formats: list[int], count: int) -> list[int]:
    return formats if len(formats) == count else (formats or [0])[:1] * count


def _describe(statement: Statement, prepared: _Prepared, formats: list[int]) -> None:
    if prepared.names is not None:
        columns = zip(prepared.types, _for_each(formats, len(prepared.types)), strict=True)
        types = tuple([(*column[:5], form) for column, form in columns])
        statement.describe(described(prepared.names, types))
    native(statement.result)["parameter_types"] = prepared.parameter_types
