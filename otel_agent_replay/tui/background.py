"""Runs slow work in a thread, so that the player keeps responding to keys."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, TypeVar, cast

from textual.widget import Widget

Value = TypeVar("Value")

_INLINE_WAIT_SECONDS = 0.05


def in_background(
    owner: Widget,
    group: str,
    work: Callable[[], Value],
    on_done: Callable[[Value], object],
    on_slow: Callable[[], object],
) -> None:
    """Run `work` in a thread, and pass its result to `on_done` on the UI thread.

    Quick work is simply waited for, so that nothing flickers. Otherwise `on_slow` is called first. New work
    in a `group` discards the result of that group's older work.
    """
    future: Future[Value] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    async def finish() -> None:
        on_done(await asyncio.wrap_future(future))

    owner.workers.cancel_group(owner, group)
    # Textual's thread workers are joined at exit, which would make `q` wait for the work to finish.
    Thread(target=run, daemon=True).start()
    if wait([future], _INLINE_WAIT_SECONDS).done:
        on_done(future.result())
    else:
        on_slow()
        # Textual's annotation rejects this coroutine function.
        owner.run_worker(cast(Any, finish), group=group)
