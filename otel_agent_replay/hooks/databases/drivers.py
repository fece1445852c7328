"""The hook for a driver whose queries are not recorded. It records only that a connection was opened.

Queries inside a tool do no harm, since a replay does not run the tool. A connection that is opened anywhere
else adds a gap to the run, and a replay stops at its first use. Drivers are hooked by name because most
connect in C, where the replay's guard cannot see them.
"""

import gc
import inspect
from collections.abc import Callable
from typing import Any, Self

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.requests import ConnectionRequest
from .. import playback
from ..containment import contained
from ..lanes import call_site
from ..patches import failures, patch
from ..session import Call, Scope, current, process_session, within
from ..unrecorded_calls import MOVE_INTO_TOOL_ADVICE, warn_if_outside_tool

_HARMLESS_METHODS = (
    "close",
    "commit",
    "rollback",
    "cursor",
    "set_session",
    "set_autocommit",
    "set_isolation_level",
)


class _InertConnection:
    """The connection that a replay returns. The agent may pass it to tools and close it, but not query it."""

    def __init__(self, scope: Scope, name: str) -> None:
        vars(self).update(_scope=scope, _name=name)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if attribute in _HARMLESS_METHODS:
            return lambda *_, **__: self
        self._scope.session.refuse(
            f"use {attribute}() on a connection from {self._name}", MOVE_INTO_TOOL_ADVICE
        )
        raise AttributeError(attribute)

    # The harmless methods return this object, and an async driver's callers await what they return.
    def __await__(self) -> Any:
        yield from ()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...


def note_early_connections(module: Any, connection_class: type, is_closed: Callable[[Any], bool]) -> None:
    """Add a gap if a driver has connections from before its hooks, which those cannot take over."""
    # importlib puts this mark on a module that is being imported.
    if getattr(module.__spec__, "_initializing", False):
        return
    with within(None):
        connections = [each for each in gc.get_objects() if issubclass(type(each), connection_class)]
    if all(map(is_closed, connections)):
        return
    driver = module.__name__.partition(".")[0]
    sentence = (
        f"A connection of {driver} was opened before recording began, so its queries are not recorded. "
        "Open it after the first use of capture(), or start the program with `agent-replay run`."
    )
    if sentence not in failures and (session := process_session()):
        failures.append(sentence)
        session.gap(sentence)


def was_unrecorded(name: str) -> bool:
    """True in a replay of a recording that has a connection through `name` here, and none of its queries."""
    scope = current()
    if scope is None or scope.session.is_live:
        return False
    return scope.session.holds(scope, Effect(Kind.CONNECTION, name, ConnectionRequest(driver=name)))


def hook_connect(
    owner: Any,
    function: str,
    name: str,
    *,
    unless: Callable[[tuple[Any, ...], dict[str, Any]], bool] | None = None,
) -> None:
    """Hook a function that opens a connection, if the installed release has it. Messages call it `name`.

    A call is left alone if `unless` returns true for its arguments.
    """

    def begin(scope: Scope) -> Call:
        with contained(scope.session, "describing a connection"):
            warn_if_outside_tool(
                scope, name, "so its queries are not recorded. A replay stops at one made outside a tool"
            )
            request = ConnectionRequest(driver=name)
            effect = Effect(Kind.CONNECTION, name, request, site=call_site(scope), background=True)
            return scope.session.begin(scope, effect)
        return Call()

    def connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        if scope is None or (unless and unless(args, kwargs)):
            return wrapped(*args, **kwargs)
        call = begin(scope)
        try:
            if call.answer:
                playback.result(call.answer)
                return _InertConnection(scope, name)
            with within(None):
                return wrapped(*args, **kwargs)
        except BaseException as error:
            call.finish(error=error)
            raise
        finally:
            call.finish()

    async def async_connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        if scope is None or (unless and unless(args, kwargs)):
            return await wrapped(*args, **kwargs)
        call = begin(scope)
        try:
            if call.answer:
                await playback.async_result(call.answer)
                return _InertConnection(scope, name)
            with within(None):
                return await wrapped(*args, **kwargs)
        except BaseException as error:
            call.finish(error=error)
            raise
        finally:
            call.finish()

    if hasattr(owner, function):
        is_async = inspect.iscoroutinefunction(getattr(owner, function))
        patch(owner, function, async_connect if is_async else connect)


def install_connect(module: Any) -> None:
    """Hook a driver whose module has a `connect` function, as the Python DB-API specifies."""
    package = module.__name__.partition(".")[0]
    hook_connect(module, "connect", f"{package}.connect")
