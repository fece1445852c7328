"""Marks the library code that prepares, tests or resets a connection.

Whether a request runs that code depends on what earlier requests left in a pool or a cache. A driver's hook
asks `is_setup`, and keeps such queries with the process.
"""

import inspect
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from ..patches import patch

_is_setup = ContextVar("agent_replay_is_setup", default=False)
is_setup = _is_setup.get


class setting_up:
    """A context manager whose queries are set-up. SQLAlchemy's greenlets share their task's context."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = _is_setup.set(True)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # a coroutine that is being closed from another context
            _is_setup.reset(self._token)


def _call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with setting_up():
        return wrapped(*args, **kwargs)


async def _async_call(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with setting_up():
        return await wrapped(*args, **kwargs)


def mark(owner: Any, *functions: str) -> None:
    """Count as set-up the queries of these functions, or of those that the installed release has."""
    for name in functions:
        if hasattr(owner, name):
            patch(owner, name, _async_call if inspect.iscoroutinefunction(getattr(owner, name)) else _call)


def install_sqlalchemy_pool(module: Any) -> None:
    # This private method opens a connection and fires the `connect` events, the dialect's own among them.
    mark(getattr(module, "_ConnectionRecord", None), "_ConnectionRecord__connect")


def install_sqlalchemy_dialect(module: Any) -> None:
    # `pool_pre_ping` skips a new connection. Before 2.0.5 the pool called `do_ping` directly.
    dialect = module.DefaultDialect
    mark(dialect, "_do_ping_w_event" if hasattr(dialect, "_do_ping_w_event") else "do_ping")


def install_django(module: Any) -> None:
    mark(
        module.BaseDatabaseWrapper,
        *("connect", "close_if_health_check_failed", "close_if_unusable_or_obsolete"),
    )


def install_django_probes(module: Any) -> None:
    # A backend asks its server once what it supports, in a `cached_property`, whose `func` does the work.
    for owner in module.DatabaseWrapper, module.DatabaseFeatures:
        for member in vars(owner).values():
            if type(member).__name__ == "cached_property":
                mark(member, "func")


def install_psycopg_pool(module: Any) -> None:
    # These private methods call the `configure`, `check` and `reset` functions.
    for pool in module.ConnectionPool, module.AsyncConnectionPool:
        mark(pool, "_connect", "_check_connection", "_reset_connection", "check")
