"""Hooks for the wall clock, the monotonic clocks, and the sleeps that a replay can skip."""

import asyncio
import sys
import time
import warnings
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import partial
from types import ClassMethodDescriptorType
from typing import Any

from ...model.effect import ReadKind
from .. import callers, real_clock
from ..builtin_hooks import BuiltinHook, patch_class_method
from ..patches import argument, hide_our_frames, patch, restore_scope
from ..real_clock import private_time
from ..session import Scope, current, replay_session
from . import mocks, reader_key, result_hook, settle

_CLOCKS = ReadKind.TIME, ReadKind.MONOTONIC, ReadKind.PERF_COUNTER  # each value names its function in `time`
_TIME = ReadKind.TIME  # bound once, because looking up an enum member would slow every read
_UTCNOW_WARNING = (
    "datetime.datetime.utcnow() is deprecated and scheduled for removal in a future version. Use "
    "timezone-aware objects to represent datetimes in UTC: datetime.datetime.now(datetime.UTC)."
)


def nanoseconds(reading: float) -> int:
    """Return a recorded reading of a clock in nanoseconds. One that is a float is in seconds."""
    return round(reading * 1e9) if isinstance(reading, float) else reading


def _seconds_hook(kind: ReadKind, original: Any) -> Any:
    def on_result(scope: Scope, key: str, seconds: float, _: object) -> float:
        # Nanoseconds hold any reading of a real clock exactly, but not every one of a patched clock.
        whole = round(seconds * 1e9)
        reading = settle(scope, kind, key, whole if whole / 1e9 == seconds else seconds)
        return reading if isinstance(reading, float) else reading / 1e9

    return BuiltinHook.of(original, result_hook(original, on_result, libraries_too=kind is _TIME))


def _nanoseconds_hook(kind: ReadKind, original: Any) -> Any:
    def on_result(scope: Scope, key: str, now: int, _: object) -> int:
        return nanoseconds(settle(scope, kind, key, now))

    return BuiltinHook.of(original, result_hook(original, on_result, libraries_too=kind is _TIME))


def _implicit_read_hook(
    original: Any,
    reads_clock: Callable[[tuple[Any, ...], dict[str, Any]], bool],
    result_at: Callable[..., Any],
    clock: Callable[[], int] = private_time.time_ns,
) -> Any:
    """Return a hook for a function that reads the clock in C, if `reads_clock(args, kwargs)`.

    The hook reads `clock` instead, and returns `result_at(nanoseconds, *args, **kwargs)`. It does not call
    `original` as well, because a patched clock may advance with each read.
    """

    def hook(*args: Any, **kwargs: Any) -> Any:
        scope = None
        try:
            scope = current()
            key = reader_key(scope, libraries_too=True) if scope and scope.session.takes_reads else None
            if scope is None or key is None or not reads_clock(args, kwargs):
                return original(*args, **kwargs)
            return result_at(nanoseconds(settle(scope, _TIME, key, clock())), *args, **kwargs)
        except BaseException as error:
            restore_scope(scope)
            hide_our_frames(error)
            raise

    return hook


def _default_time_hook(original: Any) -> Any:
    """Return a hook for a function of `time` whose last argument defaults to the current time."""
    name = original.__name__

    def result_at(now: int, *args: Any) -> Any:
        if name in ("asctime", "strftime"):  # each copy of the module knows only its own `struct_time`
            return getattr(private_time, name)(*args, private_time.localtime(now // 10**9))
        return original(now // 10**9)

    position = 1 if name == "strftime" else 0
    # time-machine leaves these two on the true time.
    clock = real_clock.time_ns if name in ("asctime", "ctime") else private_time.time_ns
    hook = _implicit_read_hook(
        original, lambda args, kwargs: len(args) == position and not kwargs, result_at, clock
    )
    return BuiltinHook.of(original, hook)


def _real_subclass(base: type, name: str, class_method: str) -> Any:
    """Find `date` or `datetime`, whose names in their module may be mocked."""
    subclasses: list[type] = type.__subclasses__(base)
    return next(
        cls
        for cls in subclasses
        if cls.__name__ == name and type(vars(cls).get(class_method)) is ClassMethodDescriptorType
    )


def _patch_constructors() -> None:
    """Hook `now`, `utcnow` and `today`."""
    # These are not globals, because freezegun replaces every global that is one of the two classes.
    date = _real_subclass(object, "date", "today")
    datetime = _real_subclass(date, "datetime", "now")
    from_timestamp = vars(datetime)["fromtimestamp"]  # a subclass's own may take other arguments

    def now_at(now: int, cls: Any, tz: tzinfo | None = None) -> Any:
        if abs(now) < 2**32 * 10**9:  # until the year 2106, a float holds every microsecond
            return from_timestamp(cls, now // 1000 / 1e6, tz)
        return from_timestamp(cls, now // 10**9, tz).replace(microsecond=now // 1000 % 10**6)

    def is_valid_now(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        is_well_formed = len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"tz"}
        return is_well_formed and isinstance(argument(args, kwargs, 1, "tz"), tzinfo | None)

    def today_at(now: int, cls: Any) -> Any:
        return now_at(now, cls) if issubclass(cls, datetime) else cls.fromtimestamp(now // 10**9)

    def is_plain_today(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        # The original calls `time.time`, and so follows a mock of it.
        return len(args) == 1 and not kwargs and type(vars(time)["time"]) is BuiltinHook

    def utcnow(cls: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            if args or kwargs:
                return real_utcnow(cls, *args, **kwargs)
            if sys.version_info >= (3, 12):  # the original's warning would point at this line
                warnings.warn(_UTCNOW_WARNING, DeprecationWarning, stacklevel=2)
            return now(cls, UTC).replace(tzinfo=None)
        except BaseException as error:
            hide_our_frames(error)
            raise

    real_utcnow, now = (
        vars(datetime)["utcnow"],
        _implicit_read_hook(vars(datetime)["now"], is_valid_now, now_at),
    )
    patch_class_method(datetime, "now", now)
    patch_class_method(datetime, "utcnow", utcnow)
    patch_class_method(date, "today", _implicit_read_hook(vars(date)["today"], is_plain_today, today_at))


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
        mocks.hook(time, kind.value, partial(_seconds_hook, kind))
        mocks.hook(time, f"{kind}_ns", partial(_nanoseconds_hook, kind))
    for name in "localtime", "gmtime", "ctime", "asctime", "strftime":
        mocks.hook(time, name, _default_time_hook)
    _patch_constructors()
    mocks.install()
    if replay_session():
        patch(time, "sleep", lambda wrapped, _, args, kwargs: wrapped(*_shorten_sleep(args), **kwargs))
        patch(asyncio, "sleep", _async_sleep)
