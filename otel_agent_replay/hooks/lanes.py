"""Carries the current scope into new threads, and gives each task and thread a lane.

A lane is named after the chain of functions that started it. That name is the same in a replay as in its
recording, whatever the timing, so it can tell identical concurrent requests apart.
"""

import _thread
import asyncio
import contextvars
import os
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ..model.effect import Site
from . import callers
from .patches import argument, hide_our_frames, on_import, patch
from .session import Scope, current, is_hidden, within


class Lane:
    """One thread, task or forked process of the agent. The main lane has an empty name."""

    __slots__ = ("_child_counts", "name", "site")

    def __init__(self, name: str = "", site: Site | None = None) -> None:
        self.name = name
        self.site = site  # where the user's code started it, for calls with no user frame on their stack
        self._child_counts: dict[str, int] = {}  # how many lanes it has started, by function name

    def child(self, work: Any, scope: Scope) -> "Lane":
        """Return a lane for `work`, named after this lane, that function, and how often it has started."""
        label = str(getattr(work, "__qualname__", type(work).__name__))
        number = self._child_counts[label] = self._child_counts.get(label, 0) + 1
        name = f"{zlib.crc32(f'{self.name}/{label}/{number}'.encode()):08x}"
        return Lane(name, callers.site(scope.session.root) or self.site)


_MAIN = _forked_lane = Lane()
_lane: contextvars.ContextVar[Lane] = contextvars.ContextVar("agent_replay_lane", default=_MAIN)

start_real_thread = _thread.start_new_thread
"""Starts a thread that the agent cannot see, even once gevent has made greenlets of the others."""

before_result: list[Callable[[], None]] = []
"""Each is called before a pool's process sends a task's result, after which the pool may kill it."""


def lane() -> Lane:
    """Return the current lane."""
    return _lane.get()


def call_site(scope: Scope) -> Site | None:
    """Return the line of the user's code that is calling, or else the line that started this lane."""
    return callers.site(scope.session.root) or _lane.get().site


class in_lane:
    """A context manager that runs a block in a lane."""

    __slots__ = ("_lane", "_token")

    def __init__(self, new_lane: Lane) -> None:
        self._lane = new_lane

    def __enter__(self) -> None:
        self._token = _lane.set(self._lane)

    def __exit__(self, *_: object) -> None:
        try:
            _lane.reset(self._token)
        except ValueError:  # a generator or coroutine that is being closed from another context
            return


def _bind_to_lane(work: Callable[..., Any], scope: Scope | None, label: Any) -> Callable[..., Any]:
    """Wrap `work` to run in `scope`, and in a new lane that is named after `label`.

    Only our own two context variables cross over. Copying the whole context would change how the agent
    behaves.
    """
    child = lane().child(label, scope) if scope else lane()

    def run_in_lane(*args: Any, **kwargs: Any) -> Any:
        try:
            with within(scope), in_lane(child):
                return work(*args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return run_in_lane


def _submit(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not args or (current() is None and not is_hidden()):
        return wrapped(*args, **kwargs)
    work = _bind_to_lane(args[0], current(), args[0])
    with within(None):  # the pool's own threads outlive this scope
        return wrapped(work, *args[1:], **kwargs)


def _add_done_callback(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Give a future's callback a lane, since it runs on whichever thread happens to finish the future."""
    scope = current()
    # asyncio's own callbacks only hand the result to an event loop.
    if scope is None or not args or getattr(args[0], "__module__", None) == "asyncio.futures":
        return wrapped(*args, **kwargs)
    return wrapped(_bind_to_lane(args[0], scope, wrapped), *args[1:], **kwargs)


def _start_thread(wrapped: Any, thread: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Thread.start`, to shadow the thread's `run` method with one that runs in a lane."""
    scope = current()
    if scope is not None and "run" not in vars(thread) and thread.ident is None:
        # `Thread` keeps its `target` in the private `_target`. A subclass that overrides `run` has none.
        run = _bind_to_lane(thread.run, scope, getattr(thread, "_target", None) or thread)

        def run_once() -> None:
            del thread.run  # this closure refers to the thread, and the cycle would keep it alive
            try:
                run()
            except BaseException as error:
                hide_our_frames(error)
                raise

        thread.run = run_once
    return wrapped(*args, **kwargs)


def _create_task(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    # A task copies the context when it is created, and so stays in this lane.
    with in_lane(lane().child(argument(args, kwargs, 0, "coro"), scope)):
        return wrapped(*args, **kwargs)


def _before_fork() -> None:
    global _forked_lane
    scope = current()
    _forked_lane = lane().child(os.fork, scope) if scope else lane()


def install() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=lambda: _lane.set(_forked_lane))
    patch(ThreadPoolExecutor, "submit", _submit)
    patch(Future, "add_done_callback", _add_done_callback)
    patch(threading.Thread, "start", _start_thread)
    patch(asyncio.BaseEventLoop, "create_task", _create_task)
    on_import("uvloop", lambda uvloop: patch(uvloop.Loop, "create_task", _create_task))
