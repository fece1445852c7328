"""Gives a lane to each process that `multiprocessing` spawns, and to each task of a pool.

A task's lane does not depend on the worker that takes it, so a replay gives each task its own draws and
answers. Only a name is sent along, in a form that a worker without the hooks ignores.
"""

import os
import sys
from functools import partial
from typing import Any

from ..model.effect import ReadKind
from ..wire import attributes as names
from . import ambient
from .containment import contained
from .lanes import Lane, before_result, in_lane, lane
from .patches import argument, patch, with_argument
from .session import MISSING, current

_LANE = "agent_replay_lane"
_NUMPY_STATE = "numpy state"


# Spawned processes, and those of a fork server.


def _preparation_data(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    data = wrapped(*args, **kwargs)
    if scope := current():
        data[_LANE] = lane().child(wrapped, scope).name
    return data


def _prepare(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Enter the process's lane for good, before it imports the main module again."""
    if name := argument(args, kwargs, 0, "data").get(_LANE):
        in_lane(Lane(name)).__enter__()
        if scope := current():
            scope.session.note({names.SPAWNED: os.getpid()})
    return wrapped(*args, **kwargs)


def install_spawn(module: Any) -> None:
    patch(module, "get_preparation_data", _preparation_data)
    patch(module, "prepare", _prepare)


# Pools.


class _Named(partial[Any]):
    """A task's function with its lane's name. It adds no frame, and arrives as a plain `partial`."""

    def __reduce__(self) -> Any:
        # `multiprocessing` would pickle a plain one without its attributes.
        return partial, *super().__reduce__()[1:]


def _name_task(
    at: int, name: str, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Wrap a method that is given a task's function, as its argument `at` or `name`."""
    scope, function = current(), argument(args, kwargs, at, name)
    if scope and callable(function):
        named = _Named(function)
        vars(named)[_LANE] = lane().child(function, scope).name
        args, kwargs = with_argument(args, kwargs, at, name, named)
    return wrapped(*args, **kwargs)


class _WorkerQueue:
    """Stands for one of a worker's two queues, to see each task begin and end."""

    def __init__(self, queue: Any, tasks: "_Tasks") -> None:
        self._queue, self._tasks = queue, tasks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._queue, name)

    def get(self, *args: Any, **kwargs: Any) -> Any:
        task = self._queue.get(*args, **kwargs)
        self._tasks.begin(task)
        return task

    def put(self, *args: Any, **kwargs: Any) -> Any:
        self._tasks.end()
        return self._queue.put(*args, **kwargs)


class _Tasks:
    """Follows the tasks of one worker."""

    def __init__(self, *, is_process: bool) -> None:
        self._is_process = is_process
        self._numpy_state: Any = None  # as the current task found it

    def begin(self, task: Any) -> None:
        # A `Pool` sends `(job, index, function, args, kwargs)`, and an executor an object with `fn`.
        index, function = task[1:3] if isinstance(task, tuple) else (0, getattr(task, "fn", None))
        if not (isinstance(function, partial) and (name := vars(function).get(_LANE))):
            return
        in_lane(Lane(f"{name}.{index}")).__enter__()
        if self._is_process and (scope := current()) and (numpy := sys.modules.get("numpy.random")):
            with contained(scope.session, "starting a task"):
                # NumPy draws in C, from a state that depends on the tasks that this worker took before.
                state = scope.session.recorded_read(scope, ReadKind.SEED, f"{_NUMPY_STATE} {lane().name}")
                if state is not MISSING:
                    numpy.set_state(("MT19937", *state))
                self._numpy_state = _state_of(numpy)

    def end(self) -> None:
        if not self._is_process or (scope := current()) is None:
            return
        with contained(scope.session, "ending a task"):
            before, self._numpy_state = self._numpy_state, None
            if before and before != _state_of(sys.modules["numpy.random"]):
                scope.session.record_read(scope, ReadKind.SEED, f"{_NUMPY_STATE} {lane().name}", before)
            for action in before_result:
                action()


def _state_of(numpy: Any) -> list[Any] | None:
    """Return the state of NumPy's global generator, unless the agent has set one of another kind."""
    state = numpy.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return None
    return [state["state"]["key"].tolist(), state["state"]["pos"], state["has_gauss"], state["gauss"]]


def _work(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap a worker's loop, which is given its queues of tasks and of results first."""
    tasks = _Tasks(is_process=hasattr(args[0], "_reader"))  # a `ThreadPool` has queues with no pipe
    return wrapped(_WorkerQueue(args[0], tasks), _WorkerQueue(args[1], tasks), *args[2:], **kwargs)


def _map_async(wrapped: Any, pool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Cut a map into the same tasks as in the recording, where the pool may have had more workers."""
    scope, items = current(), argument(args, kwargs, 1, "iterable")
    if scope and argument(args, kwargs, 3, "chunksize") is None and pool._pool:
        workers = ambient.read(scope, ReadKind.POOL_SIZE, "map", lambda: len(pool._pool))
        if workers != len(pool._pool):
            items = items if hasattr(items, "__len__") else list(items)
            args, kwargs = with_argument(args, kwargs, 1, "iterable", items)
            args, kwargs = with_argument(args, kwargs, 3, "chunksize", -(-len(items) // (workers * 4)))
    return wrapped(*args, **kwargs)


def install_pool(module: Any) -> None:
    patch(module, "worker", _work)
    patch(module.Pool, "apply_async", partial(_name_task, 0, "func"))
    # Every kind of map makes its tasks with this private method.
    patch(module.Pool, "_guarded_task_generation", partial(_name_task, 1, "func"))
    patch(module.Pool, "_map_async", _map_async)


def install_executor(module: Any) -> None:
    patch(module, "_process_worker", _work)
    patch(module.ProcessPoolExecutor, "submit", partial(_name_task, 0, "fn"))
