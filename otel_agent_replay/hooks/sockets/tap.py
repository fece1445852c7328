"""Records one connection as turns. No method raises."""

import itertools
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ...config.limits import SOCKET_TURN_BYTES
from ...model.effect import End
from ...wire import attributes as names
from ...wire.lossless_json import pack_bytes
from ..containment import contained
from ..session import Call, Scope, Session, current, process_session
from ..unrecorded_calls import warn_if_outside_tool
from .framers import TOO_LARGE, ExchangeFramer, UnreadableError
from .turns import HTTP_METHODS, Connection, Event, Facts, Origin

# How a TLS or SSH client starts. Each has new keys every time, so its bytes can never be replayed.
_ENCRYPTED_STARTS = (b"\x16\x03\x01", b"\x16\x03\x03", b"SSH-2.0-")
_numbers = itertools.count(1)


class Tap(Connection):
    def __init__(self, scope: Scope, address: str) -> None:
        super().__init__(scope, address)
        self.number = next(_numbers)
        self._opener = scope.session
        self._call: Call | None = None  # the turn that is receiving
        self._call_session: Session = scope.session
        # The events that opened it. They are ended once it is known whether a replay has to repeat them.
        self._opening: list[Call] = []
        self._is_opening = True
        self._received_size = 0
        self._loss: str | None = None  # why the rest of the connection is not recorded
        self._has_ended = False  # the other side has closed it
        # One thread may read a reply before another's `send` returns. It is recorded after what was sent.
        self._sends_in_progress = 0
        self._early: list[Callable[[], None]] = []

    def reset_after_fork(self) -> None:
        super().reset_after_fork()
        self._call, self._sends_in_progress, self._early = None, 0, []
        self._opening = []

    def event(
        self, origin: Origin, event: Event, facts: Facts | None = None, error: BaseException | None = None
    ) -> None:
        """Record something that has happened to the connection, or that failed with `error`."""
        with contained(origin.scope.session, "recording a connection"), self._lock:
            if self.is_closed or self._loss or (event == Event.SHUTDOWN and self._framer.has_messages):
                return
            if isinstance(self._framer, ExchangeFramer) and error:
                self._framer.receive(b"", error)
                return
            self._flush()
            self._has_tls |= event == Event.TLS
            if event == Event.TLS and self._is_opening and self._call and error is None:
                self._opening.append(self._call)
                self._call = None
            if event == Event.CONNECT:
                facts = Facts(connection=self.number) | (facts or Facts())
            self._start(origin, event=event, facts=facts, error=error)

    def will_send(self) -> None:
        """Report that a call to `sent` will follow."""
        with self._lock:
            self._sends_in_progress += 1

    def sent(self, data: Any, error: BaseException | None = None) -> None:
        scope = current()
        with contained((scope or self._origin.scope).session, "recording a socket"), self._lock:
            self._sends_in_progress -= 1
            if scope is None or self.is_closed:
                pass
            elif self._loss:
                self._warn(scope)
            elif isinstance(error, OSError):
                self.event(Origin(scope), Event.FAILED_SEND, error=error)
            elif data:
                self._add_sent(scope, data)
            while self._early and not self._sends_in_progress:
                self._early.pop(0)()

    def received(self, data: bytes, error: OSError | None = None, *, is_read: bool = False) -> None:
        """Record bytes, their end if there are none, or an error.

        They belong to the turn that was sent last, unless its tool has returned, or its thread `is_read`ing
        them in another scope.
        """
        scope = current()
        with contained((scope or self._origin.scope).session, "recording a socket"), self._lock:
            is_own = is_read and scope and self._origin.thread == threading.get_ident()
            add = partial(self._add_received, scope, data, error, is_own=bool(is_own))
            if self._sends_in_progress:
                self._early.append(add)
            else:
                add()

    def lose(self, reason: str) -> None:
        """Record no more. `reason` completes the sentence "The connection ..."."""
        scope = current() or self._origin.scope
        with contained(scope.session, "recording a socket"), self._lock:
            if self._loss is None and not self.is_closed and not scope.session.ended:
                self._flush()
                self._framer_closed()
                self._loss = reason
                self._start(Origin(scope), event=Event.LOST)
                self._finish(End.LOST)
                self._warn(scope)

    def close(self) -> None:
        with contained(self._origin.scope.session, "recording a socket"), self._lock:
            if not self.is_closed:
                self.is_closed = True
                self._framer_closed()
                self._at_end_of_run()

    def _framer_closed(self) -> None:
        if isinstance(self._framer, ExchangeFramer):
            self._framer.close()

    def _carry_exchanges(self) -> None:
        self._finish(is_optional=self._is_opening)
        self._origin.scope.session.state.unfinished.pop(id(self), None)

    def _add_sent(self, scope: Scope, data: Any) -> None:
        start = (bytes(self._unsent[:8]) + bytes(data[:8])) if not self._framer.has_messages else b""
        may_be_http = isinstance(self._framer, ExchangeFramer) or start.startswith(HTTP_METHODS)
        if not may_be_http:
            self._note_reuse(scope)
        try:
            size = len(self._unsent) + (0 if may_be_http else len(data))
            if size > SOCKET_TURN_BYTES + 16:  # with room for a frame's header
                raise UnreadableError(TOO_LARGE)
            data = bytes(data)
            if not (self._unsent or self._framer.has_messages) and data.startswith(_ENCRYPTED_STARTS):
                raise UnreadableError("is encrypted by a library that is not hooked")
            if not (self._unsent or self._framer.has_messages or may_be_http):
                self._finish()
            for message in self._gather(scope, data):
                self._start(Origin(scope), sent=message)
        except UnreadableError as error:
            self.lose(str(error))

    def _add_received(self, scope: Scope | None, data: bytes, error: OSError | None, *, is_own: bool) -> None:
        if self.is_closed or self._has_ended:
            return
        if self._loss:
            self._warn(scope)
            return
        if isinstance(self._framer, ExchangeFramer):
            self._framer.receive(data, error)
            return
        self._is_opening = False
        try:
            items = self._framer.received(data) if data else []
            if data and not items:
                return
            self._flush()
            tool = self._origin.scope.parent
            has_moved = is_own or (tool is not None and tool.has_finished)
            if scope and (self._call is None or (has_moved and not self._origin.is_in(scope))):
                self._note_reuse(scope)
                self._start(Origin(scope))
            self._received_size += max(len(data), self._framer.message_size) if data else 0
            if self._received_size > SOCKET_TURN_BYTES:
                raise UnreadableError(TOO_LARGE)
        except UnreadableError as problem:
            self.lose(str(problem))
            return
        if call := self._call:
            for item in items:
                call.chunk(item)
        if not data:
            self._has_ended = error is None
            self._finish(End.COMPLETE if error else End.CUT, error)

    def _flush(self) -> None:
        if self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            self._start(self._origin, sent=pack_bytes(data))

    def _start(
        self,
        origin: Origin,
        *,
        event: Event | None = None,
        sent: Any = None,
        facts: Facts | None = None,
        error: BaseException | None = None,
    ) -> None:
        if error or event not in (Event.CONNECT, Event.TLS):
            self._is_opening = False
        if not self._is_opening:
            self._finish()
        self._origin, self._received_size = origin, 0
        self._call, self._call_session = self._begin(origin, event=event, sent=sent), origin.scope.session
        if error is None:
            self._call.opened(facts)
            self._call_session.state.unfinished[id(self)] = self._at_end_of_run
        else:
            self._finish(error=error)

    def _finish(
        self, end: End = End.COMPLETE, error: BaseException | None = None, *, is_optional: bool = False
    ) -> None:
        call, self._call = self._call, None
        attributes = {names.BACKGROUND: True} if is_optional else None
        while self._opening:
            self._opening.pop(0).finish(attributes=attributes)
        if call:
            self._call_session.state.unfinished.pop(id(self), None)
            call.finish(error=error, end=end, attributes=attributes)

    def _at_end_of_run(self) -> None:
        # The recorder calls this under its own lock, which a thread that holds ours may be waiting for.
        is_locked = self._lock.acquire(blocking=False)
        try:
            self._flush()
            self._finish()
        finally:
            if is_locked:
                self._lock.release()

    def _note_reuse(self, scope: Scope) -> None:
        if self._opener not in (scope.session, process_session()):
            consequence = (
                "and was opened by an earlier request or job. A replay of this one alone stops if it has to "
                "sign in or start TLS again"
            )
            warn_if_outside_tool(scope, f"The connection to {self.address}", consequence)

    def _warn(self, scope: Scope | None) -> None:
        if scope:
            consequence = f"and {self._loss}, so the rest is not recorded and a replay stops there"
            warn_if_outside_tool(scope, f"The connection to {self.address}", consequence)
