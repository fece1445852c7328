"""What a client does to open or test a connection: connecting, greeting, signing in and pinging.

Whichever request first needs a pooled connection does these, so one that succeeded is kept once, with the
process, and a replay answers it any number of times. One that failed is an effect of the run that met it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import QueryDetails, SocketRequest
from . import playback, real_clock
from .containment import contained
from .lanes import call_site
from .session import Call, Scope, current, is_unguarded, process_session, within


def replayed_scope() -> Scope | None:
    """Return the scope that answers for a server, or None if the real one is to be used.

    In a replay, not even code that is hidden from the hooks may reach a server.
    """
    if (scope := current()) is None and (host := process_session()) and not is_unguarded():
        scope = Scope(host)
    return None if scope is None or scope.session.is_live else scope


class OfflineSocket:
    """What a replayed client has in place of a socket or an asyncio transport. It drops what is sent."""

    _is_closed = False

    def sendall(self, data: bytes) -> None:
        if replayed_scope() is None and (host := process_session()):
            host.refuse("use a replayed connection for real", "Open the connection inside the allowed tool.")

    write = sendall

    def close(self) -> None:
        self._is_closed = True

    def is_closing(self) -> bool:
        return self._is_closed

    def settimeout(self, seconds: float | None) -> None: ...

    def gettimeout(self) -> None: ...

    def setsockopt(self, *_: object) -> None: ...

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return default


class Handshake:
    """One such step, which `step` names. It may be a dict from that name to options, but no credentials."""

    def __init__(
        self, protocol: str, address: str, step: Any, *, is_optional: bool = False, is_shared: bool = True
    ) -> None:
        """A replay may leave out a step that `is_optional`, even if it failed.

        Unless it `is_shared`, the step is about the run's own work, and is kept there even if it succeeded.
        """
        self._is_shared = is_shared
        self._request = SocketRequest(protocol=protocol, address=address, sent=step)
        self._is_optional, self._scope = is_optional, current() or replayed_scope()
        self._start_ns = real_clock.time_ns()

    def keep(self, value: Any, *, replaces: bool = False) -> None:
        """Record what the step gave, unless the process has that already and this `replaces` nothing."""
        host, key = process_session(), repr(self._request)
        if not self._is_shared:
            if self._scope:
                self._begin(self._scope).finish(value)
        elif host and host.is_live and (replaces or key not in host.state.recorded_setup):
            self._begin(Scope(host)).finish(value)
            host.state.recorded_setup.add(key)

    def fail(self, error: BaseException | None = None, *, refusal: Any = None) -> None:
        """Record that the step raised an `error`, or that the server answered it with a `refusal`."""
        if scope := self._scope:
            with contained(scope.session, "describing a connection"):
                scope.session.begin(scope, self._failure(scope), self._start_ns).finish(refusal, error=error)

    @contextmanager
    def attempt(self, *, precedes_query: bool = False) -> Iterator[None]:
        """Hide the real step from the other hooks, and record whether it raises an error.

        A success is recorded, as optional, so that a replay does not give this attempt the error of the next.
        That is needless if it `precedes_query`, since the query then stands between the two.
        """
        try:
            with within(None):
                yield
        except BaseException as error:
            self.fail(error)
            raise
        if not precedes_query:
            self._is_optional = True
            self.fail()

    def replay(self) -> Any:
        """Raise the recorded error, or return the recorded refusal or value."""
        return self.replay_failure() or self.kept()

    async def async_replay(self) -> Any:
        return await self.async_replay_failure() or self.kept()

    def kept(self) -> Any:
        """In a replay, return the value that was kept."""
        host = process_session()
        assert host and self._scope
        return self._serve(self._begin(Scope(host) if self._is_shared else self._scope))

    def replay_failure(self) -> Any:
        """If the step failed at this point of the recording, raise its error or return its refusal."""
        return self._serve(call) if (call := self._begin_failure()) else None

    async def async_replay_failure(self) -> Any:
        if not (call := self._begin_failure()):
            return None
        assert call.answer
        try:
            refusal = await playback.async_result(call.answer)
        except BaseException as error:
            call.finish(error=error)
            raise
        call.finish(refusal)
        return refusal

    def _serve(self, call: Call) -> Any:
        assert call.answer
        try:
            value = playback.result(call.answer)
        except BaseException as error:
            call.finish(error=error)
            raise
        call.finish(value)
        return value

    def _begin(self, scope: Scope) -> Call:
        details, name = QueryDetails(setup=self._is_shared), self._request["address"]
        effect = Effect(
            Kind.SOCKET, name, self._request, call_site(scope), details, background=self._is_shared
        )
        return scope.session.begin(scope, effect)

    def _begin_failure(self) -> Call | None:
        if (scope := self._scope) is None:
            return None
        effect = self._failure(scope)
        found = scope.session.next_recorded(
            scope, lambda each: not each.background or each.request == effect.request
        )
        return scope.session.begin(scope, effect) if found and found.request == effect.request else None

    def _failure(self, scope: Scope) -> Effect:
        request, step = self._request.copy(), self._request["sent"]
        request["sent"] = {"failed": step if isinstance(step, str) else next(iter(step))}
        return Effect(
            Kind.SOCKET, request["address"], request, call_site(scope), background=self._is_optional
        )
