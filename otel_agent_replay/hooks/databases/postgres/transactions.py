"""Follows a connection's transaction, so that each COMMIT or ROLLBACK says which writes it is about.

A replay matches statements one by one, in any order. So that it notices when a write is now rolled back that
was committed, each write in a transaction gets a number, which is stored with its result. The request of the
statement that ends the transaction has a checksum of those numbers.
"""

import re
import zlib
from enum import Enum, auto
from typing import Any, NamedTuple

from ....wire import attributes as names
from ...session import Scope

_NAME = r'(?:"[^"]+"|\w+)'
_NOISE = r"(?:\s+(?:WORK|TRANSACTION))?"
_CONTROL = re.compile(
    rf"""\s*(?:
        (?P<BEGIN>BEGIN{_NOISE}|START\s+TRANSACTION)(?P<modes>[\w\s,]*?)
      | (?P<COMMIT>COMMIT|END){_NOISE}
      | (?P<ROLLBACK>ROLLBACK|ABORT){_NOISE}
      | (?:(?P<SAVEPOINT>SAVEPOINT)|(?P<RELEASE>RELEASE)|(?P<ROLLBACK_TO>ROLLBACK{_NOISE}\s+TO))
        (?:\s+SAVEPOINT)?\s+(?P<name>{_NAME})
    )\s*;?\s*""",
    re.IGNORECASE | re.VERBOSE,
)


class Control(Enum):
    """A statement that steers a transaction."""

    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    SAVEPOINT = auto()
    RELEASE = auto()
    ROLLBACK_TO = auto()

    @property
    def verb(self) -> str:
        return self.name.replace("_", " ")

    @property
    def statement(self) -> str:
        """The statement as it is stored. Libraries name savepoints after threads and counters."""
        return f"{self.verb} SAVEPOINT" if self in (Control.RELEASE, Control.ROLLBACK_TO) else self.verb


class _Write(NamedTuple):
    number: int
    tool: str  # the span of the tool that made it, if any


class Transaction:
    """What one run has done in a connection's open transaction."""

    def __init__(self) -> None:
        self.is_open = False
        self.is_assumed = False  # it is open only in case the driver begins one unseen
        self._modes = ""  # such as its isolation level
        self._run = ""
        self._writes: list[_Write] = []
        self._users: set[str] = set()  # the tools that have sent statements, and "" for the code outside them
        self._savepoints: list[tuple[str, int]] = []  # each with the number of writes before it

    def begin(self, modes: str = "") -> None:
        self.is_assumed = False
        if modes or not self.is_open:
            self.is_open, self._modes = True, " ".join(modes.upper().split())

    def end(self) -> None:
        if self.is_open:
            self.is_open, self._writes, self._users, self._savepoints = False, [], set(), []

    def add(self, scope: Scope, write: int | None) -> None:
        """Note an ordinary statement, with its number if it writes."""
        self._enter(scope)
        self._users.add(_tool_of(scope))
        if write is not None:
            self._writes.append(_Write(write, _tool_of(scope)))

    def steer(self, statement: str, scope: Scope | None) -> tuple[Control, dict[str, Any] | None] | None:
        """Follow a statement that steers the transaction, and return None for any other.

        Return its kind, and its parameters if it decides the fate of anything that this scope has sent.
        """
        found = _CONTROL.fullmatch(statement)
        if found is None:
            return None
        control = next(each for each in Control if found[each.name])
        self._enter(scope)
        parameters = None
        if control is Control.BEGIN:
            self.begin(found["modes"])
        elif control is Control.SAVEPOINT:
            self._savepoints.append((found["name"], len(self._writes)))
        elif control in (Control.COMMIT, Control.ROLLBACK):
            parameters = self._summary(scope, self._writes)
            self.end()
        elif places := [at for at, (name, _) in enumerate(self._savepoints) if name == found["name"]]:
            start = self._savepoints[places[-1]][1]
            del self._savepoints[places[-1] + (control is Control.ROLLBACK_TO) :]
            if control is Control.ROLLBACK_TO:
                parameters = self._summary(scope, self._writes[start:])
                del self._writes[start:]
        return control, parameters

    def _enter(self, scope: Scope | None) -> None:
        """Forget what another request has left open, since this one is replayed without it."""
        if scope and self._run != scope.session.trace_id:
            self._run, self._writes, self._users = scope.session.trace_id, [], set()

    def _summary(self, scope: Scope | None, writes: list[_Write]) -> dict[str, Any] | None:
        if scope is None or not (writes or _tool_of(scope) in self._users):
            return None
        if not writes:
            return {}
        tools = {_tool_of(scope), *(write.tool for write in writes)}
        if len(tools) > 1:  # a tool that a replay only answers would be missing from the transaction
            scope.session.note({names.RERUN: tuple(sorted(tools - {""}))})
        checksum = sum(zlib.crc32(str(write.number).encode()) for write in writes) % 2**32
        summary = {"writes": len(writes), "checksum": f"{checksum:08x}"}
        return summary | {"modes": self._modes} if self._modes else summary


def is_control(statement: str) -> bool:
    return bool(_CONTROL.fullmatch(statement))


def _tool_of(scope: Scope) -> str:
    return scope.parent.span_id if scope.parent else ""
