"""Gives the queries of LangGraph's asynchronous stores to the run, tool and lane that asked for them.

Such a store puts each operation on its private `_aqueue`. One task, which belongs to no request, takes all
that are waiting and sends them as a batch.
"""

import asyncio
from collections import deque
from contextlib import ExitStack
from typing import Any

from ..lanes import Lane, in_lane, lane
from ..patches import patch
from ..session import Scope, current, within


class _OperationQueue(asyncio.Queue[Any]):
    """Moves the task that reads it into each batch's scope, and ends a batch where another scope's begins."""

    def adopt(self) -> None:
        self._origins: deque[tuple[Scope | None, Lane]] = deque()
        self._batch: ExitStack | None = None
        self._reader: object = None  # the task, which the store replaces if it has ended

    def put_nowait(self, item: Any) -> None:
        super().put_nowait(item)
        self._origins.append((current(), lane()))

    async def get(self) -> Any:
        if self._batch and self._reader is asyncio.current_task():
            self._batch.close()
        self._batch = None
        return await super().get()  # it ends by calling `get_nowait`

    def get_nowait(self) -> Any:
        if not self._origins or (self._batch and self._origins[0][0] is not current()):
            raise asyncio.QueueEmpty
        scope, origin = self._origins.popleft()
        if not self._batch:
            self._batch, self._reader = ExitStack(), asyncio.current_task()
            self._batch.enter_context(within(scope))
            self._batch.enter_context(in_lane(origin))
        return super().get_nowait()


def _init(wrapped: Any, store: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    wrapped(*args, **kwargs)
    queue: Any = getattr(store, "_aqueue", None)
    if type(queue) is asyncio.Queue and queue.empty():
        queue.__class__ = _OperationQueue
        _OperationQueue.adopt(queue)  # type: ignore[arg-type]


def install(module: Any) -> None:
    patch(module.AsyncBatchedBaseStore, "__init__", _init)
