"""Records what an MCP server sends while a request is open: progress, logs, changes and subscribed events.

Each notification is stored with that request, and a replay hands it to the client again before the answer.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, ref

from ..model.terms import Term
from ..wire.own_errors import suppress_own
from ..wire.values import Encoder
from .containment import contained
from .patches import hide_our_frames, patch
from .session import Scope, ServedOutcome, within
from .tools.state import is_data

_ProgressCallback = Callable[..., Awaitable[Any]]
_MAX_NOTIFICATIONS = 10_000

_sessions: WeakKeyDictionary[Any, "ref[Any]"] = WeakKeyDictionary()  # by dispatcher
_open_logs: list["NotificationLog"] = []


class _NotificationChannel(Term):
    """The way that a notification reached the client, which a replay must use again."""

    PROGRESS = "progress"  # the request's own progress callback
    SUBSCRIPTION = "subscription"  # the session's `_intercept_notification`
    HANDLER = "handler"  # the session's `_on_notify`


class NotificationLog:
    """The notifications of one request, each stored as its channel and its arguments."""

    def __init__(self, scope: Scope, sender: Any, on_progress: _ProgressCallback | None) -> None:
        self.scope, self.sender, self._on_progress = scope, sender, on_progress
        self._items: list[Any] = []

    def __enter__(self) -> None:
        _open_logs.append(self)

    def __exit__(self, *_: object) -> None:
        _open_logs.remove(self)

    def outcome(self) -> dict[str, Any]:
        """Return the members that the notifications add to the request's outcome."""
        return {"notifications": self._items} if self._items else {}

    def record(self, channel: _NotificationChannel, *arguments: Any) -> Scope | None:
        """Record a notification, and return the scope that its handler should run in.

        The scope is None if the notification was not recorded, because a replay will not run that handler.
        """
        if self not in _open_logs:
            return None
        if len(self._items) >= _MAX_NOTIFICATIONS:
            self.scope.session.gap(
                f"Only the first {_MAX_NOTIFICATIONS:,} notifications of an MCP request were recorded."
            )
            return None
        with contained(self.scope.session, "recording an MCP notification"):
            self._items.append([channel.value, Encoder(is_data).encode(list(arguments))])
        return self.scope

    async def on_progress(self, *arguments: Any) -> None:
        """Record a progress notification, and pass it to the request's own callback."""
        try:
            if self._on_progress:
                with within(self.record(_NotificationChannel.PROGRESS, *arguments)):
                    await self._on_progress(*arguments)
        except BaseException as error:
            hide_our_frames(error)
            raise

    async def replay(self, answer: ServedOutcome) -> None:
        """Deliver the recorded notifications to the client, through the channels that they first used."""
        session = _sessions[self.sender]() if self.sender in _sessions else None
        for channel, encoded in (answer.outcome.value or {}).get("notifications", ()):
            arguments = answer.decoder.decode(encoded)
            with suppress_own(Exception):  # the SDK, too, lets no handler fail a request
                if channel == _NotificationChannel.PROGRESS:
                    await self.on_progress(*arguments)
                elif session and channel == _NotificationChannel.SUBSCRIPTION:
                    session._intercept_notification(*arguments)
                elif session:
                    # The first argument is a dispatch context, which it does not use.
                    await session._on_notify(None, *arguments)


def _record_with_newest_request(session: Any, channel: _NotificationChannel, *arguments: Any) -> Scope | None:
    """Record a notification with the session's newest open request, since few name their own request."""
    newest = next((each for each in reversed(_open_logs) if each.sender is session._dispatcher), None)
    return newest.record(channel, *arguments) if newest else None


def _init_session(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Remember each session by its private `_dispatcher`, which is all that a request's hook is given."""
    wrapped(*args, **kwargs)
    with suppress(TypeError):  # a dispatcher of the user's own, which is not hooked
        _sessions[session._dispatcher] = ref(session)


def _intercept(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a notification that may be for a subscription.

    The SDK routes those here, synchronously and in order of arrival. `_listen_routes` holds the open ones.
    """
    if session._listen_routes:
        _record_with_newest_request(session, _NotificationChannel.SUBSCRIPTION, *args)
    return wrapped(*args, **kwargs)


async def _notify(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with within(_record_with_newest_request(session, _NotificationChannel.HANDLER, *args[1:])):
        return await wrapped(*args, **kwargs)


def install_in(client_session: type) -> None:
    """Hook the `ClientSession` class of release 2."""
    patch(client_session, "__init__", _init_session)
    patch(client_session, "_on_notify", _notify)
    if hasattr(client_session, "_intercept_notification"):
        patch(client_session, "_intercept_notification", _intercept)
