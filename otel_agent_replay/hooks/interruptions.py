"""Recognises exceptions that are raised into our code from outside, so that they always reach the agent.

A signal handler, another thread or a greenlet's timer can raise one between any two of our instructions.
There it looks like a fault of ours, or like a failed system call, since `TimeoutError` is an `OSError`.
"""

import ctypes
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from types import FrameType, TracebackType
from typing import Any

from ..wire.own_errors import was_thrown_in
from ..wire.values.tracebacks import PACKAGE, without_our_frames
from . import callers
from .session import current

_signal: Any = import_module("_signal")  # the C module that `signal` calls
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_WEAK_MODULES = ("weakref", "_weakrefset")
# Standard modules that catch errors on our behalf, besides the helpers that `callers` knows.
_CATCHING_MODULES = ("linecache", "tokenize", "importlib", "_frozen_importlib", *_WEAK_MODULES)
_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any system

raised: dict[int, BaseException] = {}
"""By thread, what a signal handler last raised under our code, until the agent is known to have it."""


class _WatchedHandler:
    """Calls one of the agent's signal handlers, and notes what it raises."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, next((each for each in _outwards(frame) if not _is_ours(each)), frame))
        except BaseException as error:
            if any(map(_is_ours, _outwards(frame))):
                raised[threading.get_ident()] = error
                if callers.module_of(frame) in _WEAK_MODULES and _works_for_us(frame):
                    return  # in a weak reference's callback Python would only print it, so it is raised later
            BaseException.with_traceback(error, without_our_frames(error.__traceback__))
            raise


def watched(handler: Any) -> Any:
    """Return what to register in place of a signal handler."""
    is_plain = not callable(handler) or handler is _signal.default_int_handler  # we never catch Ctrl-C
    return handler if is_plain else _WatchedHandler(handler)


def unwatched(handler: Any) -> Any:
    """Return the handler that the agent registered."""
    return handler.handler if type(handler) is _WatchedHandler else handler


def watch_registered_handlers() -> None:
    """Watch the handlers that were registered before the hooks. Python lets only the main thread do that."""
    for number in _signal.valid_signals():
        handler = _get_handler(number)
        if (replacement := watched(handler)) is handler:
            continue
        # Registering resets the signal's flags, and any handler that C code has put in front of Python's.
        sigaction, action = ctypes.PyDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
        sigaction(number, None, action)
        try:
            _set_handler(number, replacement)
        except ValueError:
            return
        sigaction(number, action, None)


def is_interruption(error: BaseException) -> bool:
    """True if an exception that we have caught was raised from outside our code."""
    if not isinstance(error, Exception) or raised.get(threading.get_ident()) is error:
        return True
    inner_entries = list(_entries(error.__traceback__))[1:]
    return was_thrown_in(error) or any(_is_signal_handler(entry.tb_frame) for entry in inner_entries)


def raise_if_swallowed(frame: FrameType, *, is_contained: bool) -> None:
    """Raise what a signal handler raised, if our code caught it. Call this only if `raised` is not empty.

    `frame` is that of a hook that is about to return, or with `is_contained`, of a block of our own code.
    """
    error = raised.get(threading.get_ident())
    if error is None or error is sys.exception():
        return
    catcher = error.__traceback__.tb_frame if error.__traceback__ else None  # a traceback starts there
    if is_contained and catcher is not frame and frame in _outwards(catcher):
        raise error
    if not _works_for_us(catcher):
        if is_contained or current():  # or else this hook may have been called by a block of ours
            del raised[threading.get_ident()]
    elif is_contained or not _works_for_us(frame.f_back):
        raise error


def _works_for_us(frame: FrameType | None) -> bool:
    """True for a frame of ours, or of a helper such as `os.path.realpath` that we called."""
    for each in _outwards(frame):
        if _is_ours(each):
            return not each.f_code.co_flags & _RESUMABLE  # a task keeps its exception for whoever awaits it
        is_helper = callers.classify(each.f_code.co_filename) is callers.HELPER
        if not is_helper and not callers.module_of(each).startswith(_CATCHING_MODULES):
            break
    return False


def _is_signal_handler(frame: FrameType) -> bool:
    """True if a function was given its caller's frame. This finds a handler that could not be watched."""
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value]
    return not _is_ours(frame) and frame.f_back is not None and any(value is frame.f_back for value in values)


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    return callers.stack(frame) if frame else iter(())


def _entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next
