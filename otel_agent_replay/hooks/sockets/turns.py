"""What a recording and a replay of one connection share: gathering what is sent, and describing a turn."""

import os
import re
import threading
from abc import ABC, abstractmethod
from enum import StrEnum
from functools import cache
from importlib import import_module
from typing import Any, NotRequired, TypedDict
from weakref import WeakSet

from ...model.effect import Effect, Site
from ...model.kinds import Kind
from ...model.requests import SocketRequest
from ...redact import TYPED
from .. import real_clock
from ..lanes import Lane, call_site, in_lane, lane
from ..session import Call, Scope, within
from .framers import ExchangeFramer, Framer

HTTP_METHODS = (b"GET ", b"POST ", b"PUT ", b"PATCH ", b"DELETE ", b"HEAD ", b"OPTIONS ")
# By the bytes that a turn starts with, the framer to ask. They are named, so that each is loaded when needed.
_FRAMERS = {(b"GET ",): "websocket:WebSocketFramer", HTTP_METHODS: "http:HttpFramer"}
# The lines with which FTP, POP3, IMAP and others sign in.
_PASSWORD_LINE = re.compile(
    rb'^(?:PASS|AUTH(?: PLAIN| XOAUTH2)?|\w+ LOGIN \S+) (?!(?:TLS|SSL|LOGIN|PLAIN)\r?$)"?([!#-~]+)"?\r?$',
    re.MULTILINE,
)
_MAX_SIGN_IN_BYTES = 4096


class Event(StrEnum):
    """What begins a turn, if no bytes do. A turn with neither is only read."""

    LOOKUP = "lookup"
    CONNECT = "connect"
    TLS = "tls"
    SHUTDOWN = "shutdown"  # the agent will send no more
    FAILED_SEND = "failed send"
    LOST = "lost"  # nothing was recorded from here on


class TurnRequest(SocketRequest):
    event: NotRequired[str]  # the value of an `Event`
    connection: NotRequired[int]  # the number that its `connect` turn gave


class Facts(TypedDict, total=False):
    """The head of a turn's outcome: what an event has established. It is named as asyncio names it."""

    connection: int
    peername: Any
    sockname: Any
    peercert: Any
    der: str  # the peer's certificate, in base64
    cipher: Any
    version: str | None
    alpn: str | None


@cache
def _framer_class(path: str) -> Any:
    module, _, name = path.partition(":")
    with within(None):  # the files that the import reads are not part of the agent's run
        return getattr(import_module(f".{module}", __package__), name)


class Origin:
    """Where and when a turn was started, since its effect may begin later and on another thread."""

    __slots__ = ("lane", "scope", "site", "start_ns", "thread")

    def __init__(self, scope: Scope) -> None:
        self.scope, self.start_ns, self.thread = scope, real_clock.time_ns(), threading.get_ident()
        self.lane: Lane = lane()
        self.site: Site | None = call_site(scope)

    def is_in(self, scope: Scope) -> bool:
        return self.scope.session is scope.session and self.scope.parent is scope.parent


class Connection(ABC):
    """One connection of the agent's. Any thread may call any method."""

    def __init__(self, scope: Scope, address: str) -> None:
        self.address, self.number = address, 0
        self.is_closed = self._has_tls = False
        self._origin = Origin(scope)  # of the latest turn
        self._framer = Framer()
        self._unsent = bytearray()  # what the agent has sent that is in no effect yet
        self._lock = threading.RLock()
        _connections.add(self)

    def reset_after_fork(self) -> None:
        """In a forked child, drop the turn in progress, which the parent writes itself."""
        self._unsent, self._lock = bytearray(), threading.RLock()

    @abstractmethod
    def close(self) -> None:
        """End the last turn, because the agent has closed the connection or handed it to another hook."""

    @abstractmethod
    def _flush(self) -> None:
        """Begin a turn with the bytes that have gathered, if there are any."""

    @abstractmethod
    def _carry_exchanges(self) -> None:
        """Note that the rest of the connection is for an `ExchangeFramer`."""

    def _gather(self, scope: Scope, data: bytes) -> list[Any]:
        """Add what the agent sends, and return the messages that it completes, if the protocol has any."""
        if not self._framer.has_messages:
            if self._unsent and not self._origin.is_in(scope):
                self._flush()
            if not self._unsent:
                self._origin = Origin(scope)
                scope.session.state.unfinished[id(self)] = self._at_end_of_run
            self._unsent += data
            if len(self._unsent) < _MAX_SIGN_IN_BYTES:
                for password in _PASSWORD_LINE.findall(self._unsent) if data.endswith(b"\n") else ():
                    scope.session.learn_secret(TYPED, password.decode())
            named = (
                _framer_class(name) for start, name in _FRAMERS.items() if self._unsent.startswith(start)
            )
            framer_class = next((each for each in named if each.recognises(self._unsent)), None)
            if framer_class is None:
                return []
            self._framer, data, self._unsent = framer_class(), bytes(self._unsent), bytearray()
            if isinstance(self._framer, ExchangeFramer):
                self._carry_exchanges()
        if isinstance(self._framer, ExchangeFramer):
            self._framer.send(scope, data, f"{'https' if self._has_tls else 'http'}://{self.address}")
            return []
        messages = self._framer.sent(data)
        for name, value in self._framer.take_secrets():
            scope.session.learn_secret(name, value)
        return messages

    @abstractmethod
    def _at_end_of_run(self) -> None: ...

    def _begin(
        self, origin: Origin, *, event: Event | None = None, sent: Any = None, is_optional: bool = False
    ) -> Call:
        request = TurnRequest(protocol=self._framer.protocol, address=self.address)
        if event:
            request["event"] = event.value
        if event != Event.CONNECT:
            request["connection"] = self.number
        if sent is not None:
            request["sent"] = sent
        # How often an idle connection is read, and whether it is closed before the run ends, is a matter of
        # timing.
        is_farewell = sent is not None and self._framer.farewell(sent) is not None
        effect = Effect(
            Kind.SOCKET,
            self.address,
            request,
            site=origin.site,
            attributes={"server.address": self.address, "network.protocol.name": self._framer.protocol},
            background=is_optional or is_farewell or (event is None and sent is None),
        )
        with in_lane(origin.lane):
            return origin.scope.session.begin(origin.scope, effect, origin.start_ns)


def _after_fork() -> None:
    for connection in list(_connections):
        connection.reset_after_fork()


_connections: WeakSet[Connection] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
