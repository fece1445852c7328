"""Makes queries of what passes over one Redis connection, whether its client is synchronous or not."""

import itertools
from collections import deque
from enum import StrEnum
from typing import Any, NamedTuple, NotRequired

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.requests import QueryError, QueryRequest, QueryResult, QuerySource
from .. import playback
from ..session import Scope, process_session
from .queries import Query
from .redis_wire import Command, Reply, parse_commands, parse_reply, render_reply

_SYSTEM = "redis"
_SUBSCRIBING = ("SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR")
# With these a client finds its servers, in whichever request first needs one.
_DISCOVERY = frozenset(
    {"SENTINEL MASTERS", "SENTINEL SLAVES", "SENTINEL GET-MASTER-ADDR-BY-NAME", "CLUSTER SLOTS", "COMMAND"}
)
_subscriber_numbers = itertools.count(1)


class Event(StrEnum):
    """The statements of the queries that are no command."""

    CONNECT = "CONNECT"  # opening the socket failed
    HANDSHAKE = "HANDSHAKE"  # the server refused the set-up, such as its password
    RECEIVE = "RECEIVE"  # a subscriber read a message


class _Request(QueryRequest):
    database: NotRequired[int]  # unless it is 0
    subscriber: NotRequired[int]  # tells apart those that receive from the same channels


class Awaited(NamedTuple):
    """A command whose reply has not been read yet."""

    scope: Scope
    command: Command
    query: Query | None  # None for set-up, which is recorded once all of it has succeeded
    empty_polls: int = 0


class Conversation:
    """The queries of one connection object, over however many sockets it opens."""

    def __init__(self, connection: Any) -> None:
        self.received = bytearray()  # what has been read from the socket, and is in no query yet
        self.awaited: deque[Awaited] = deque()
        self.subscription: list[Any] | None = None  # the channels that it first subscribed to
        self._subscriber = 0
        self.is_offline = False  # its socket is a replay's, and leads nowhere
        self.is_in_handshake = False
        self.failed_attempts = 0  # to connect
        self.empty_polls = 0  # how often a subscriber has found no message, since the last one
        self._setup: list[tuple[Awaited, QueryResult]] = []
        self._queued: list[tuple[Command, Query]] | None = None  # the commands since `MULTI`
        host, port = getattr(connection, "host", None), getattr(connection, "port", None)
        self._address = f"{host}:{port}" if host else str(getattr(connection, "path", ""))
        self._database = int(connection.db or 0)
        self._attributes = {
            "db.namespace": str(self._database),
            "server.address": host or self._address,
            "server.port": port,
        }

    # Opening and closing.

    def failure_to_connect(self, scope: Scope, event: Event) -> Query:
        self.failed_attempts += 1
        return self._begin(scope, Command(event, [self._address]), writes=False)

    def fails_next(self, scope: Scope, *events: Event) -> bool:
        """In a replay, True if the next thing that the recording has of Redis is such a failure."""
        recorded = scope.session.next_recorded(scope, _is_redis_query)
        return recorded is not None and any(
            recorded.request == self._request(Command(event, [self._address])) for event in events
        )

    def record_setup(self) -> None:
        for awaited, result in self._setup:
            self._begin(awaited.scope, awaited.command, is_setup=True).finish(result)
        self._setup.clear()

    def disconnected(self) -> None:
        while self.awaited:
            if query := self.awaited.popleft().query:
                query.fail(ConnectionError("The connection was closed before this reply was read."))
        self._setup.clear()
        self.received, self.subscription, self.empty_polls, self.is_offline = bytearray(), None, 0, False

    # Commands.

    def sent(self, scope: Scope, data: bytes, start_ns: int, error: BaseException | None = None) -> None:
        """Begin a query for each of the packed commands. `error` is why they could not be sent."""
        for command in parse_commands(data):
            if self.is_in_handshake:
                self.awaited.append(Awaited(scope, command, None))
                continue
            if command.name in _SUBSCRIBING and self.subscription is None:
                self.subscription, self._subscriber = command.arguments, next(_subscriber_numbers)
            if self.subscription is not None and _is_health_check(command):
                continue
            query = self._begin(scope, command, is_setup=command.name in _DISCOVERY, start_ns=start_ns)
            if command.name in ("MULTI", "EXEC", "DISCARD"):
                query.answers_for([each for _, each in self._queued or ()])
                self._queued = [] if command.name == "MULTI" else None
            elif self._queued is not None:
                self._queued.append((command, query))
            if error is not None:
                query.fail(error)
            elif self.subscription is None:
                self.awaited.append(Awaited(scope, command, query))
            else:
                self._finish_unanswered(query)

    def _finish_unanswered(self, query: Query) -> None:
        """End a subscriber's command, whose confirmations arrive among the messages."""
        if (answer := query.answer) and (recorded := answer.outcome.value):
            self._subscriber = recorded["native"]["subscriber"]
        elif answer:
            try:
                playback.result(answer)
            except BaseException as error:
                query.fail(error)
                raise
        query.finish(QueryResult(native={"subscriber": self._subscriber}))

    def await_message(self, scope: Scope) -> Awaited:
        """Begin the query that reads a subscriber's next message."""
        command = self._receive_command()
        empty_polls, self.empty_polls = self.empty_polls, 0
        return Awaited(scope, command, self._begin(scope, command, writes=False), empty_polls)

    def has_message(self, scope: Scope) -> bool | None:
        """In a replay, answer a subscriber's poll as the recording did. None means that no more will come."""
        if not self.awaited:
            request = self._request(self._receive_command())
            if not scope.session.next_recorded(scope, lambda effect: effect.request == request):
                return None
            self.awaited.append(self.await_message(scope))
        query = self.awaited[0].query
        if query is None or query.answer is None or playback.was_interrupted(query.answer):
            return None
        self.empty_polls += 1
        if self.empty_polls <= (query.answer.outcome.value or {}).get("native", {}).get("empty_polls", 0):
            return False
        self.empty_polls = 0
        return True

    # Replies.

    def take_replies(self, *, wants_push: bool) -> tuple[list[Reply], int]:
        """Remove what the client's parser has just consumed: any pushes, then a reply. Also give the size."""
        replies, total = [], 0
        while parsed := parse_reply(self.received):
            reply, size = parsed
            del self.received[:size]
            replies.append(reply)
            total += size
            if wants_push or not reply.types.startswith(">"):
                return replies, total
        return [], 0

    def answered(self, awaited: Awaited, replies: list[Reply], size: int) -> None:
        *pushes, reply = replies
        native: dict[str, Any] = {"types": reply.types}
        result = QueryResult(reply=reply.value, native=native)
        if pushes:
            native["pushes"] = list(map(list, pushes))
        if awaited.empty_polls:
            native["empty_polls"] = awaited.empty_polls
        if awaited.query is None:  # a client shrugs off the errors that do not end its handshake
            self._setup.append((awaited, result))
            return
        if reply.is_error:
            result["error"] = QueryError(type=str(reply.value).partition(" ")[0], message=str(reply.value))
        awaited.query.finish(result, size=size)

    def setup_reply(self, command: Command) -> bytes:
        """In a replay, return the recorded reply to a command of the handshake, or else a plain success.

        There is none if the connection was opened before the recording began, or with other credentials.
        """
        request, session = self._request(command), process_session()
        assert session
        scope = Scope(session)
        if session.next_recorded(scope, lambda each: "setup" in each.details and each.request == request):
            query = self._begin(scope, command, is_setup=True)
            if query.answer and (result := query.answer.outcome.value):
                query.finish(result)
                return rendered(result)
        if command.name == "HELLO":
            version = int(command.arguments[0]) if command.arguments else 2
            facts = [["server", _SYSTEM], ["version", "7.4.0"], ["proto", version]]
            return render_reply(Reply(facts, "%$$$$$:"))
        return b"+PONG\r\n" if command.name == "PING" else b"+OK\r\n"

    def _receive_command(self) -> Command:
        return Command(Event.RECEIVE, self.subscription or [])

    def _request(self, command: Command) -> _Request:
        request = _Request(system=_SYSTEM, statement=str(command.name), parameters=command.arguments)
        if self._database:
            request["database"] = self._database
        if command.name == Event.RECEIVE:
            request["subscriber"] = self._subscriber
        return request

    def _begin(
        self,
        scope: Scope,
        command: Command,
        *,
        writes: bool = True,
        is_setup: bool = False,
        start_ns: int | None = None,
    ) -> Query:
        source = None
        if command.name == "EXEC" and self._queued is not None:
            source = QuerySource(queued=[(each.name, each.writes) for each, _ in self._queued])
        return Query(
            scope,
            self._request(command),
            operation=str(command.name),
            writes=writes and not is_setup and command.writes,
            is_setup=is_setup,
            attributes=self._attributes,
            start_ns=start_ns,
            source=source,
        )


def rendered(result: QueryResult) -> bytes:
    """Return a recorded result as the server sent it."""
    native = result["native"]
    replies = [*native.get("pushes", ()), (result["reply"], native["types"])]
    return b"".join(render_reply(Reply(*reply)) for reply in replies)


def _is_redis_query(effect: Effect) -> bool:
    return effect.kind == Kind.QUERY and effect.request.get("system") == _SYSTEM and not effect.background


def _is_health_check(command: Command) -> bool:
    """True for the ping that a subscriber sends by the clock, as `PubSub.HEALTH_CHECK_MESSAGE` spells it."""
    return command.name == "PING" and str(command.arguments[:1]).endswith("-py-health-check']")
