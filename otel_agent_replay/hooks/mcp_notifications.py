"""What an MCP server says while a request is open: progress, log lines, changes and a subscription's events.

Each is kept with that request, and a replay hands it to the client again before the answer.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, ref

from ..wire.values import Encoder
from .patches import hide, patch
from .session import Scope, ServedOutcome, contained, within
from .tools.state import is_data

Progress = Callable[..., Awaitable[Any]]
_MOST = 10_000

_sessions: WeakKeyDictionary[Any, "ref[Any]"] = WeakKeyDictionary()  # by dispatcher
_open: list["NotificationLog"] = []


class NotificationLog:
    """The notifications of one request, each as the way that it came in and its arguments."""

    def __init__(self, scope: Scope, sender: Any, on_progress: Progress | None) -> None:
        self.scope, self.sender, self._on_progress = scope, sender, on_progress
        self._items: list[Any] = []

    def __enter__(self) -> None:
        _open.append(self)

    def __exit__(self, *_: object) -> None:
        _open.remove(self)

    def outcome(self) -> dict[str, Any]:
        return {"notifications": self._items} if self._items else {}

    def keep(self, way: str, *arguments: Any) -> Scope | None:
        """Gives the scope for its handler. A replay does not run that of one which was not kept."""
        if self not in _open:
            return None
        if len(self._items) >= _MOST:
            self.scope.session.gap(f"Only the first {_MOST:,} notifications of an MCP request were recorded.")
            return None
        with contained(self.scope.session, "recording an MCP notification"):
            self._items.append([way, Encoder(is_data).encode(list(arguments))])
        return self.scope

    async def progress(self, *arguments: Any) -> None:
        """Stands in for the request's own callback."""
        try:
            if self._on_progress:
                with within(self.keep("progress", *arguments)):
                    await self._on_progress(*arguments)
        except BaseException as error:
            hide(error)
            raise

    async def again(self, answer: ServedOutcome) -> None:
        session = _sessions[self.sender]() if self.sender in _sessions else None
        for way, encoded in (answer.outcome.value or {}).get("notifications", ()):
            arguments = answer.decoder.decode(encoded)
            with suppress(Exception):  # the SDK, too, lets no handler fail a request
                if way == "progress":
                    await self.progress(*arguments)
                elif session and way == "subscription":
                    session._intercept_notification(*arguments)
                elif session:
                    await session._on_notify(None, *arguments)


def _keep(session: Any, way: str, *arguments: Any) -> Scope | None:
    """Few notifications name their request, so each goes with the newest that is open."""
    newest = next((each for each in reversed(_open) if each.sender is session._dispatcher), None)
    return newest.keep(way, *arguments) if newest else None


def _created(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    with suppress(TypeError):  # a dispatcher of the user's own, which is not hooked
        _sessions[session._dispatcher] = ref(session)


def _intercepted(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if session._listen_routes:
        _keep(session, "subscription", *args)
    return wrapped(*args, **kwargs)


async def _notified(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with within(_keep(session, "handler", *args[1:])):
        return await wrapped(*args, **kwargs)


def install_in(client_session: type) -> None:
    """For release 2."""
    patch(client_session, "__init__", _created)
    patch(client_session, "_on_notify", _notified)
    if hasattr(client_session, "_intercept_notification"):
        patch(client_session, "_intercept_notification", _intercepted)
