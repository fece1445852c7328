"""Carries the scope into threads, and names each task and thread by its ancestry.

A lane's name is the same in a replay as in its recording, whatever the timing, so it can tell
identical requests apart.
"""

import asyncio
import contextvars
import os
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..model.effect import Site
from . import callers
from .patches import argument, hide, on_import, patch
from .session import Scope, current, within


class Lane:
    __slots__ = ("_children", "name", "site")

    def __init__(self, name: str = "", site: Site | None = None) -> None:
        self.name = name
        self.site = site  # where the user's code started it, for calls that have no frame of theirs
        self._children: dict[str, int] = {}

    def child(self, work: Any, scope: Scope) -> "Lane":
        label = str(getattr(work, "__qualname__", type(work).__name__))
        number = self._children[label] = self._children.get(label, 0) + 1
        name = f"{zlib.crc32(f'{self.name}/{label}/{number}'.encode()):08x}"
        return Lane(name, callers.site(scope.session.root) or self.site)


_MAIN = _next_fork = Lane()
_lane: contextvars.ContextVar[Lane] = contextvars.ContextVar("agent_replay_lane", default=_MAIN)


def lane() -> Lane:
    return _lane.get()


def call_site(scope: Scope) -> Site | None:
    return callers.site(scope.session.root) or _lane.get().site


class in_lane:
    __slots__ = ("_lane", "_token")

    def __init__(self, chosen: Lane) -> None:
        self._lane = chosen

    def __enter__(self) -> None:
        self._token = _lane.set(self._lane)

    def __exit__(self, *_: object) -> None:
        try:
            _lane.reset(self._token)
        except ValueError:  # closed from another context
            return


def _carrying(work: Callable[..., Any], scope: Scope | None, label: Any) -> Callable[..., Any]:
    """Only our own two variables cross over: copying the whole context would change the agent."""
    child = lane().child(label, scope) if scope else lane()

    def carried(*args: Any, **kwargs: Any) -> Any:
        try:
            with within(scope), in_lane(child):
                return work(*args, **kwargs)
        except BaseException as error:
            hide(error)
            raise

    return carried


def _submit(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not args:
        return wrapped(*args, **kwargs)
    work = _carrying(args[0], current(), args[0])
    with within(None):  # the pool's own threads outlive this scope
        return wrapped(work, *args[1:], **kwargs)


def _start(wrapped: Any, thread: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is not None and "run" not in vars(thread) and thread.ident is None:
        run = _carrying(thread.run, scope, getattr(thread, "_target", None) or thread)

        def run_once() -> None:
            del thread.run  # it refers to the thread
            try:
                run()
            except BaseException as error:
                hide(error)
                raise

        thread.run = run_once
    return wrapped(*args, **kwargs)


def _create_task(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    with in_lane(lane().child(argument(args, kwargs, 0, "coro"), scope)):
        return wrapped(*args, **kwargs)


def _before_fork() -> None:
    global _next_fork
    scope = current()
    _next_fork = lane().child(os.fork, scope) if scope else lane()


def install() -> None:
    os.register_at_fork(before=_before_fork, after_in_child=lambda: _lane.set(_next_fork))
    patch(ThreadPoolExecutor, "submit", _submit)
    patch(threading.Thread, "start", _start)
    patch(asyncio.BaseEventLoop, "create_task", _create_task)
    on_import("uvloop", lambda uvloop: patch(uvloop.Loop, "create_task", _create_task))
