"""The wall clock, the monotonic clocks, and the sleeps that a replay can skip."""

import asyncio
import datetime as dt
import time
from typing import Any

from .. import callers
from ..patches import Wrapper, argument, hide, patch, patch_builtin_type
from ..session import MISSING, current, process_session
from . import read_here

CLOCKS = {"time": time.time_ns, "monotonic": time.monotonic_ns, "perf_counter": time.perf_counter_ns}
_localtime = time.localtime


def _clock(kind: str, *, whole: bool) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        now = MISSING if args or kwargs else read_here(kind, CLOCKS[kind])
        if now is MISSING:
            return wrapped(*args, **kwargs)
        return now if whole else now / 1e9

    return wrapper


def _defaulting_to_now(position: int, *, as_tuple: bool) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        now = read_here("time", CLOCKS["time"]) if len(args) == position and not kwargs else MISSING
        if now is MISSING:
            return wrapped(*args, **kwargs)
        return wrapped(*args, _localtime(now // 10**9) if as_tuple else now // 10**9)

    return wrapper


def _patch_constructor(kind: type, name: str) -> None:
    original = vars(kind)[name]

    def now(cls: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            real = original(cls, *args, **kwargs) if name != "today" else None  # `today` reads `time.time`
            time_ns = read_here("time", CLOCKS["time"])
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
            hide(error)
            raise

    now.__name__, now.__qualname__, now.__doc__ = name, f"{kind.__name__}.{name}", original.__doc__
    if name != "today":  # libraries look at a default factory's signature
        now.__wrapped__ = original  # type: ignore[attr-defined]
    patch_builtin_type(kind, name, classmethod(now))


def _shortened(args: tuple[Any, ...]) -> tuple[Any, ...]:
    scope = current()
    if scope is None or not args or not isinstance(args[0], int | float) or args[0] <= 0:
        return args
    return scope.session.pause(args[0], by_user=callers.user_caller() is not None), *args[1:]


async def _async_sleep(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return await wrapped(*_shortened(args), **kwargs)


def install() -> None:
    for kind in CLOCKS:
        patch(time, kind, _clock(kind, whole=False))
        patch(time, f"{kind}_ns", _clock(kind, whole=True))
    for name in "localtime", "gmtime", "ctime":
        patch(time, name, _defaulting_to_now(0, as_tuple=False))
    patch(time, "asctime", _defaulting_to_now(0, as_tuple=True))
    patch(time, "strftime", _defaulting_to_now(1, as_tuple=True))
    for owner, name in (dt.datetime, "now"), (dt.datetime, "utcnow"), (dt.date, "today"):
        _patch_constructor(owner, name)
    if (session := process_session()) and not session.live:
        patch(time, "sleep", lambda wrapped, _, args, kwargs: wrapped(*_shortened(args), **kwargs))
        patch(asyncio, "sleep", _async_sleep)
