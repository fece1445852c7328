"""Connections that cannot be recorded: database drivers, gRPC and uvloop's.

Inside a tool they do no harm, since a replay does not run it. Anywhere else, the run says so, and a
replay stops at the first use. They are hooked by name because most connect in C, past the guard.
"""

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any, Self

from ...model.effect import Effect
from .. import callers, playback
from ..http import telemetry
from ..lanes import call_site
from ..patches import Wrapper, on_import, patch
from ..session import Call, Scope, contained, current, process_session, within

WAY_OUT = "Move that call into a function marked with @otel_agent_replay.tool, and record again."
_STOPS = "so what it does is not recorded and a replay stops there"

# Module -> the functions that open a connection. A replay hands back an inert one.
_CONNECTING = {
    "psycopg.connection": ("Connection.connect",),
    "psycopg.connection_async": ("AsyncConnection.connect",),
    "psycopg2": ("connect",),
    "asyncpg.connection": ("connect",),
    "asyncpg.pool": ("Pool._initialize",),
    "pymysql": ("connect",),
    "MySQLdb": ("connect",),
    "pyodbc": ("connect",),
    "duckdb": ("connect",),
}
_CALLS = [f"{kind}MultiCallable" for kind in ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")]
# Module -> the functions that reach out. A replay stops at them.
_REACHING = {
    "asyncpg.pool": ["Pool._acquire"],
    "grpc._channel": [
        f"_{name}.{method}" for name in _CALLS for method in ("__call__", "with_call", "future")
    ],
    "grpc.aio._channel": [f"{name}.__call__" for name in _CALLS],
    "uvloop": [
        f"Loop.{method}"
        for method in (
            *("create_connection", "create_unix_connection", "create_datagram_endpoint", "sock_connect"),
            *("subprocess_exec", "subprocess_shell"),
        )
    ],
}
_HARMLESS = ("close", "commit", "rollback", "cursor", "set_session", "set_autocommit", "set_isolation_level")


class _Inert:
    """A connection that the agent may open, pass to its tools and close, but not use."""

    def __init__(self, scope: Scope, name: str) -> None:
        vars(self).update(_scope=scope, _name=name)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if attribute in _HARMLESS:
            return lambda *_, **__: self
        self._scope.session.refuse(f"use {attribute}() on a connection from {self._name}", WAY_OUT)
        raise AttributeError(attribute)

    def __await__(self) -> Any:
        yield from ()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None: ...


def warn(scope: Scope, name: str, consequence: str = _STOPS) -> None:
    if scope.tool is None:
        site = call_site(scope)
        scope.session.gap(
            f"{name}{f' at {site}' if site else ''} is outside any tool, {consequence}. {WAY_OUT}"
        )


def _connecting(name: str, *, asynchronous: bool) -> Wrapper:
    def begin(scope: Scope) -> Call:
        with contained(scope.session, "describing a connection"):
            warn(scope, name, "so its queries are not recorded. A replay stops at one made outside a tool")
            return scope.session.begin(
                scope, Effect("connection", name, {"driver": name}, call_site(scope), background=True)
            )
        return Call()

    def connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        in_memory = name == "duckdb.connect" and str(
            next(iter(args), kwargs.get("database", ":"))
        ).startswith(":")
        if scope is None or in_memory:
            return wrapped(*args, **kwargs)
        call = begin(scope)
        try:
            if call.answer:
                playback.result(call.answer)
                return _Inert(scope, name)
            with within(None):
                return wrapped(*args, **kwargs)
        except BaseException as error:
            call.finish(error=error)
            raise
        finally:
            call.finish()

    async def async_connect(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        if scope is None:
            return await wrapped(*args, **kwargs)
        call = begin(scope)
        try:
            if call.answer:
                await playback.async_result(call.answer)
                return _Inert(scope, name)
            with within(None):
                return await wrapped(*args, **kwargs)
        except BaseException as error:
            call.finish(error=error)
            raise
        finally:
            call.finish()

    return async_connect if asynchronous else connect


def _reaching(name: str) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope, session = current(), process_session()
        if session and not session.live:
            session.refuse(f"call {name}", WAY_OUT)
        elif scope and not is_plumbing():
            warn(scope, name)
        return wrapped(*args, **kwargs)

    return wrapper


def is_plumbing() -> bool:
    inside = callers.module_of(callers.caller()).startswith(("multiprocessing", "debugpy", "pydevd"))
    return inside or telemetry.is_uploading()


def _installer(names: Any, make: Callable[[str, Any], Wrapper]) -> Callable[[Any], None]:
    def install_in(module: Any) -> None:
        for path in names:
            *owners, member = path.split(".")
            owner = reduce(lambda item, name: getattr(item, name, None), owners, module)
            if hasattr(owner, member) and (member != "__call__" or member in vars(owner)):
                label = (
                    "connect"
                    if member == "connect"
                    else path.lstrip("_").removesuffix(".__call__").replace("._", ".")
                )
                patch(
                    owner,
                    member,
                    make(f"{module.__name__.partition('.')[0]}.{label}", getattr(owner, member)),
                )

    return install_in


def install() -> None:
    for module, functions in _CONNECTING.items():
        on_import(
            module,
            _installer(
                functions,
                lambda name, real: _connecting(name, asynchronous=inspect.iscoroutinefunction(real)),
            ),
        )
    for module, methods in _REACHING.items():
        on_import(module, _installer(methods, lambda name, _: _reaching(name)))
