"""Hooks for the wall clock, the monotonic clocks, and the sleeps that a replay can skip."""

import asyncio
import datetime as dt
import time
from typing import Any

from ...model.effect import ReadKind
from .. import callers
from ..patches import Wrapper, argument, hide_our_frames, patch, patch_builtin_type
from ..session import MISSING, current, process_session
from . import read_here

# The real clocks, bound before the hooks replace them. Each kind's value names its function in `time`.
_CLOCKS = {
    ReadKind.TIME: time.time_ns,
    ReadKind.MONOTONIC: time.monotonic_ns,
    ReadKind.PERF_COUNTER: time.perf_counter_ns,
}
_time_ns, _localtime = time.time_ns, time.localtime
_TIME = ReadKind.TIME  # bound once, because looking up an enum member would slow every read


def _clock_wrapper(kind: ReadKind, *, in_nanoseconds: bool) -> Wrapper:
    """Return a wrapper for a clock function. Whatever its unit, the value is recorded in nanoseconds."""
    real_clock = _CLOCKS[kind]

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        now = MISSING if args or kwargs else read_here(kind, real_clock)
        if now is MISSING:
            return wrapped(*args, **kwargs)
        return now if in_nanoseconds else now / 1e9

    return wrapper


def _default_time_wrapper(position: int, *, as_tuple: bool) -> Wrapper:
    """Return a wrapper for a function whose argument at `position` defaults to the current time.

    Such a function reads the clock in C, so the wrapper passes the time explicitly.
    """

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        now = read_here(_TIME, _time_ns) if len(args) == position and not kwargs else MISSING
        if now is MISSING:
            return wrapped(*args, **kwargs)
        return wrapped(*args, _localtime(now // 10**9) if as_tuple else now // 10**9)

    return wrapper


def _patch_constructor(kind: type, name: str) -> None:
    """Hook a class method of `datetime` or `date` that reads the clock in C, such as `now`."""
    original = vars(kind)[name]

    def now(cls: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            # Calling the original also checks the arguments. `today` is not called yet, because it reads
            # `time.time`, which would record a second read.
            real = original(cls, *args, **kwargs) if name != "today" else None
            time_ns = read_here(_TIME, _time_ns)
            if time_ns is MISSING:
                return real or original(cls, *args, **kwargs)
            seconds, microseconds = divmod(time_ns // 1000, 10**6)
            if not issubclass(cls, dt.datetime):
                return cls.fromtimestamp(seconds, *args, **kwargs)
            if name == "utcnow":
                return cls.fromtimestamp(seconds, dt.UTC).replace(microsecond=microseconds, tzinfo=None)
            return cls.fromtimestamp(seconds, argument(args, kwargs, 0, "tz")).replace(
                microsecond=microseconds
            )
        except BaseException as error:
            hide_our_frames(error)
            raise

    now.__name__, now.__qualname__, now.__doc__ = name, f"{kind.__name__}.{name}", original.__doc__
    if name != "today":  # libraries look at a default factory's signature
        now.__wrapped__ = original  # type: ignore[attr-defined]
    patch_builtin_type(kind, name, classmethod(now))


def _shorten_sleep(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the arguments of a sleep, with the duration that the session wants."""
    scope = current()
    if scope is None or not args or not isinstance(args[0], int | float) or args[0] <= 0:
        return args
    return scope.session.sleep_duration(args[0], by_user=callers.user_caller() is not None), *args[1:]


async def _async_sleep(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return await wrapped(*_shorten_sleep(args), **kwargs)


def install() -> None:
    for kind in _CLOCKS:
        patch(time, kind.value, _clock_wrapper(kind, in_nanoseconds=False))
        patch(time, f"{kind}_ns", _clock_wrapper(kind, in_nanoseconds=True))
    for name in "localtime", "gmtime", "ctime":
        patch(time, name, _default_time_wrapper(0, as_tuple=False))
    patch(time, "asctime", _default_time_wrapper(0, as_tuple=True))
    patch(time, "strftime", _default_time_wrapper(1, as_tuple=True))
    for owner, name in (dt.datetime, "now"), (dt.datetime, "utcnow"), (dt.date, "today"):
        _patch_constructor(owner, name)
    if (session := process_session()) and not session.is_live:
        patch(time, "sleep", lambda wrapped, _, args, kwargs: wrapped(*_shorten_sleep(args), **kwargs))
        patch(asyncio, "sleep", _async_sleep)
