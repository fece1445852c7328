"""Plays the other side of one recorded connection."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from ...model.effect import Effect, End
from ...model.kinds import Kind
from ...redact import has_placeholder
from ...redact.placeholders import ANY_PLACEHOLDER
from ...wire.lossless_json import pack_bytes, unpack_bytes
from .. import playback
from ..session import END, HEAD, Call, Scope, ServedOutcome, current
from .framers import ExchangeFramer, Reply, UnreadableError
from .turns import Connection, Event, Facts, Origin, TurnRequest

# Data that took long to arrive may have made the agent time out first, so it is held back. It comes a little
# early, for an agent that slept just that long.
_PAUSE_SHARE, _PAUSE_MARGIN_SECONDS, _MAX_PAUSE_SECONDS = 0.9, 0.02, 5.0

watchers: list[Callable[["Peer"], None]] = []
"""Each is called with every new peer, to end a replay that waits for it in vain."""

_numbers_in_use: set[int] = set()
_http_facts: dict[str, Facts] = {}  # by address, those of the latest connection that has carried HTTP


class Piece(NamedTuple):
    """Something for the agent to receive: bytes, or with none, the end of the connection or an error."""

    data: bytes
    call: Call | None = None  # None if it is from no recorded turn
    position: int = END
    item: Any = None  # as it is stored
    is_last: bool = False  # of its turn

    @property
    def answer(self) -> ServedOutcome | None:
        return self.call.answer if self.call else None

    def pause(self) -> float:
        """Return how long to hold it back from an agent that polls for it."""
        if self.answer is None:
            return 0
        recorded = self.answer.pause_before(self.position)
        if self.position == 1 or not self.answer.outcome.chunks:  # a turn's head comes with its first answer
            recorded += self.answer.pause_before(HEAD)
        return min(max(0, recorded * _PAUSE_SHARE - _PAUSE_MARGIN_SECONDS), _MAX_PAUSE_SECONDS)

    def deliver(self) -> bytes:
        """Note that the agent gets it, and return its bytes or raise its error."""
        if self.call is None or self.answer is None:
            return self.data
        outcome = self.answer.outcome
        if self.position != END:
            self.call.chunk(self.item)
        elif outcome.error:
            error = self.answer.decoder.decode(outcome.error)
            self.call.finish(error=error)
            raise error
        if self.is_last:
            self.call.finish(end=outcome.end)
        return self.data


class ReplyPiece(NamedTuple):
    """A piece of an answer that an `ExchangeFramer` follows. It is used as a `Piece` is."""

    reply: Reply
    framer: ExchangeFramer
    call: None = None

    @property
    def answer(self) -> ServedOutcome | None:
        return self.reply.answer

    @property
    def position(self) -> int:
        return self.reply.position

    def pause(self) -> float:
        return 0

    def deliver(self) -> bytes:
        self.framer.receive(self.reply.data, self.reply.error)
        if self.reply.error:
            raise self.reply.error
        return self.reply.data


def speaks_http(scope: Scope, address: str) -> bool:
    """True if a replay can do without a record of a connection to this address, as it is an HTTP server's."""

    def is_request(effect: Effect) -> bool:
        with suppress(ValueError):
            url = urlsplit(str(effect.request.get("url", "")))
            return f"{url.hostname}:{url.port or (443 if url.scheme == 'https' else 80)}" == address
        return False

    return address in _http_facts or scope.session.next_recorded(scope, is_request) is not None


class Peer(Connection):
    """Matches what the agent sends with the recorded turns, and queues their answers in `pieces`."""

    def __init__(self, scope: Scope, address: str) -> None:
        super().__init__(scope, address)
        self.pieces: deque[Piece | ReplyPiece] = deque()
        self.facts = Facts()
        self.has_ended = False  # the other side's end of the connection has been queued
        self._is_unrecorded = False  # the recording made its HTTP requests on other connections
        self.on_change: Callable[[], object] = lambda: None

    @staticmethod
    def is_recorded(scope: Scope, address: str | None = None) -> bool:
        """True if the scope has any connection left. If not, a new one is for the guard to stop."""
        has_turns = scope.session.next_recorded(scope, _is_turn) is not None
        return has_turns or (address is not None and speaks_http(scope, address))

    # Events.

    def event(self, scope: Scope, event: Event) -> None:
        """Wait for the answer to an event, and raise its error if it had one."""
        if (call := self._begin_event(scope, event)) and call.answer:
            try:
                self._opened(call, playback.head(call.answer))
            except BaseException as error:
                call.finish(error=error)
                raise

    async def async_event(self, scope: Scope, event: Event) -> None:
        if (call := self._begin_event(scope, event)) and call.answer:
            try:
                self._opened(call, await playback.async_head(call.answer))
            except BaseException as error:
                call.finish(error=error)
                raise

    def _begin_event(self, scope: Scope, event: Event) -> Call | None:
        with self._lock:
            if event == Event.SHUTDOWN and self._framer.has_messages:
                return None
            self._flush()
            self._origin = Origin(scope)
            self._has_tls |= event == Event.TLS
            if event == Event.CONNECT and self._adopt_open_connection(scope):
                return None
            recorded = scope.session.next_recorded(scope, lambda each: self._is_event(each, event))
            if event == Event.CONNECT and recorded is None and speaks_http(scope, self.address):
                self._is_unrecorded, self.facts = True, _http_facts.get(self.address, Facts()).copy()
                self._become(-id(self))
            if event == Event.TLS and not self.facts and not self._is_next(scope, event):
                return None  # the connection was adopted
            if self._is_unrecorded:
                return None
            return self._begin(self._origin, event=event, is_optional=bool(recorded and recorded.background))

    def _is_event(self, effect: Effect, event: Event) -> bool:
        request = effect.request_as(TurnRequest)
        return _is_turn(effect) and request["address"] == self.address and request.get("event") == event

    def _carry_exchanges(self) -> None:
        _http_facts[self.address] = self.facts

    def bypass(self) -> None:
        """Stop the replay, since the agent is about to use the descriptor in a way that is not followed."""
        if scope := current():
            self._begin(Origin(scope), event=Event.LOST)

    def _adopt_open_connection(self, scope: Scope) -> bool:
        """If the recording goes on with a connection that was opened elsewhere, become that one."""

        def is_free(effect: Effect) -> bool:
            request = effect.request_as(TurnRequest)
            is_here = _is_turn(effect) and request["address"] == self.address
            return is_here and not effect.background and request.get("connection") not in _numbers_in_use

        recorded = scope.session.next_recorded(scope, is_free)
        if number := recorded and recorded.request_as(TurnRequest).get("connection"):
            self._become(number)
        return bool(number)

    def _become(self, number: int) -> None:
        self.number = number
        _numbers_in_use.add(number)
        for watch in watchers:
            watch(self)

    def _opened(self, call: Call, facts: Facts | None) -> None:
        with self._lock:
            self.facts |= facts or Facts()
            if facts and "connection" in facts:
                self._become(facts["connection"])
            self._queue(call)
            self._advance(self._origin.scope)

    # Sending.

    def send(self, data: bytes) -> None:
        """Take what the agent sends. It raises if that failed in the recording."""
        if (scope := current()) is None or self.is_closed or not data:
            return
        if scope.session.is_live:  # a tool that runs for real cannot use a replay's connection
            raise ConnectionResetError(f"The connection to {self.address} was replayed, and is not open.")
        if not self._unsent and self._is_next(scope, Event.FAILED_SEND):
            self.event(scope, Event.FAILED_SEND)
        with self._lock:
            if self._is_next(scope, Event.LOST):
                self._begin(Origin(scope), event=Event.LOST)
            try:
                messages = self._gather(scope, data)
            except UnreadableError:
                messages = [{"bytes": len(data)}]
            if isinstance(framer := self._framer, ExchangeFramer):
                self.pieces += (ReplyPiece(reply, framer) for reply in framer.replies())
            for message in messages:
                self._send_message(scope, message)
            if (replies := self._framer.take_automatic_replies()) and not self.has_ended:
                self.pieces.append(Piece(replies))
            self._advance(scope)

    def _send_message(self, scope: Scope, message: Any) -> None:
        self._origin = Origin(scope)
        farewell = self._framer.farewell(message)
        if farewell is None or self._next(scope):
            self._queue(self._begin(self._origin, sent=message))
            self._advance(scope)
        if farewell is not None and not self.has_ended:  # the recording may have ended before the reply came
            self.has_ended = True
            self.pieces += Piece(farewell), Piece(b"")

    def _advance(self, scope: Scope) -> None:
        """Begin every recorded turn that what has been sent completes, and those that are only read."""
        while request := self._next(scope):
            if "sent" not in request and "event" not in request:
                self._queue(self._begin(Origin(scope)))
            elif request.get("event") == Event.LOST and not self._unsent and not self.pieces:
                self._begin(Origin(scope), event=Event.LOST)
            elif self._unsent and (size := self._size_of_turn(request)):
                self._flush(size)
            else:
                break
        self.on_change()

    def _size_of_turn(self, request: TurnRequest) -> int:
        """Return how many of the gathered bytes make up this recorded turn, or 0 if it is not complete."""
        if request["protocol"] != self._framer.protocol or "sent" not in request:
            return 0
        recorded = unpack_bytes(request["sent"])
        if self._unsent.startswith(recorded):
            return len(recorded)
        if not has_placeholder(text := recorded.decode("latin-1")):
            return 0
        # A secret may have any length. Bytes that differ are left until the agent waits for their answer.
        literals = ANY_PLACEHOLDER.sub("\u0100", text).split("\u0100")
        pattern = ".+?".join(map(re.escape, literals)) + ("" if literals[-1] else r"\Z")
        found = re.match(pattern, self._unsent.decode("latin-1"), re.DOTALL)
        return found.end() if found else 0

    def _flush(self, size: int | None = None) -> None:
        if self._unsent:
            data = bytes(self._unsent[:size])
            del self._unsent[:size]
            self._queue(self._begin(self._origin, sent=pack_bytes(data)))

    def _next(self, scope: Scope) -> TurnRequest | None:
        def is_own(effect: Effect) -> bool:
            return effect.kind == Kind.SOCKET and effect.request.get("connection") == self.number

        recorded = scope.session.next_recorded(scope, is_own)
        return recorded.request_as(TurnRequest) if recorded else None

    def _is_next(self, scope: Scope, event: Event) -> bool:
        request = self._next(scope)
        return request is not None and request.get("event") == event

    # Receiving.

    def _queue(self, call: Call) -> None:
        if call.answer is None:
            return
        outcome = call.answer.outcome
        call.opened(outcome.value)
        has_ending = bool(outcome.error) or outcome.end == End.CUT
        for position, item in enumerate(outcome.chunks, 1):
            is_last = position == len(outcome.chunks) and not has_ending
            if data := self._framer.render(item):
                self.pieces.append(Piece(data, call, position, item, is_last))
            elif is_last:  # redaction has left nothing of it
                call.finish()
        if has_ending:
            self.has_ended = not outcome.error
            self.pieces.append(Piece(b"", call, is_last=True))
        elif not outcome.chunks:
            call.finish()

    def will_read(self, thread: int | None) -> None:
        """Prepare for a read. If it blocks the `thread` that has been sending, the turn is complete."""
        with self._lock:
            if not self.pieces and (scope := current()) and not self.is_closed:
                if thread == self._origin.thread:
                    self._flush()
                    if isinstance(self._framer, ExchangeFramer) and self._framer.is_idle:
                        self.pieces.append(Piece(b""))  # it can only be waiting for the server to close
                self._advance(scope)

    def is_stuck(self) -> bool:
        """True if the agent can get no more from it. Any bytes that have gathered first begin their turn."""
        with self._lock:
            scope = self._origin.scope
            if self.is_closed or self.has_ended:
                return False
            if isinstance(self._framer, ExchangeFramer) and self._framer.is_idle:
                return False
            if self._unsent:
                self._flush()
                self._advance(scope)
                return False
        return not self.pieces

    def close(self) -> None:
        with self._lock:
            if not self.is_closed:
                self.is_closed = True
                self._at_end_of_run()
                if isinstance(self._framer, ExchangeFramer):
                    self._framer.close()
                _numbers_in_use.discard(self.number)
                for piece in self.pieces:
                    if piece.call:
                        piece.call.finish()
                self.pieces.clear()
                self.on_change()

    def _at_end_of_run(self) -> None:
        self._origin.scope.session.state.unfinished.pop(id(self), None)
        self._flush()


def _is_turn(effect: Effect) -> bool:
    return effect.kind == Kind.SOCKET and cast(TurnRequest, effect.request).get("event") != Event.LOOKUP
