"""Hooks for code that sends Celery tasks or asks after them. Each call is one effect, whatever the broker."""

import sys
from importlib import import_module
from typing import Any

from ...installation import MODULE_NAME
from ...model.requests import QueryRequest
from .. import callers, playback
from ..patches import Wrapper, argument, patch
from ..session import Call, current, within
from .workers import ask_backend, begin_enqueue, housekeeping, is_replay

_SYSTEM = "celery"
_PLUMBING = ("celery.", "kombu.", "vine.", "wrapt", MODULE_NAME)

_hooked_backends: set[type] = set()


def _is_sent_by_worker() -> bool:
    """True if the worker itself is sending a task: the next of a chain, a callback, or an automatic retry."""
    for frame in callers.stack(sys._getframe(1)):
        module = callers.module_of(frame)
        if module == "celery.app.trace":
            return not frame.f_locals.get("eager")
        if not module.startswith(_PLUMBING):
            break
    return False


def _send_task(wrapped: Any, app: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Celery.send_task`, in which `delay`, `retry` and every canvas end up."""
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    call = Call()
    if not (is_by_worker := _is_sent_by_worker()):
        task = [argument(args, kwargs, at, name) for at, name in enumerate(("name", "args", "kwargs"))]
        call = begin_enqueue(scope, _SYSTEM, str(task[0]), *task[1:])
    try:
        with within(None):
            if call.answer or (is_by_worker and is_replay()):
                sent = playback.result(call.answer) if call.answer else {"id": _SYSTEM, "ignored": True}
                result = (kwargs.get("result_cls") or app.AsyncResult)(kwargs.get("task_id") or sent["id"])
                result.ignored = sent["ignored"]
            else:
                result = wrapped(*args, **kwargs)
    except BaseException as error:
        call.finish(error=error)
        raise
    call.finish({"id": str(result.id), "ignored": bool(result.ignored)})
    return result


def _result_query(statement: str, *, writes: bool = False, **conversions: Any) -> Wrapper:
    """Return a wrapper for a method of a task's result, or of a group's."""

    def wrapper(wrapped: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (scope := current()) is None:
            return wrapped(*args, **kwargs)
        if kwargs.get("callback") or kwargs.get("on_message"):
            scope.session.gap(
                f"A replay does not call the callback that was given to a Celery result's {statement}(). "
                "Use the value that it returns."
            )
        parameters: dict[str, Any] = {"id": [each.id for each in result] if _is_set(result) else result.id}
        parameters |= {
            name: kwargs[name] for name in ("propagate", "disable_sync_subtasks") if name in kwargs
        }
        request = QueryRequest(system=_SYSTEM, statement=statement, parameters=parameters)
        return ask_backend(scope, request, lambda: wrapped(*args, **kwargs), writes=writes, **conversions)

    return wrapper


def _is_set(result: Any) -> bool:
    return isinstance(result, import_module("celery.result").ResultSet)


def _store_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a task's state with its children, which may be results, as the tuples that a backend keeps."""
    children = state.get("children") or ()
    return state | {"children": [each.as_tuple() if hasattr(each, "as_tuple") else each for each in children]}


def _restore_state(state: dict[str, Any]) -> dict[str, Any]:
    return state | {
        "children": list(map(import_module("celery.result").result_from_tuple, state["children"]))
    }


def _broadcast(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Control.broadcast`, through which tasks are revoked and workers inspected."""
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    command, parameters = argument(args, kwargs, 0, "command"), argument(args, kwargs, 1, "arguments")
    request = QueryRequest(system=_SYSTEM, statement=str(command), parameters=parameters)
    return ask_backend(scope, request, lambda: wrapped(*args, **kwargs), writes=True)


def _check_result(backend: Any, task_id: str, result: Any, state: str, *_: Any, **__: Any) -> Any:
    """Store nothing, but fail as the worker does if the result cannot be serialised."""
    if not isinstance(backend, import_module("celery.backends.base").DisabledBackend):
        backend.encode(backend.encode_result(result, state))
    return result


def _second_argument(_: Any, result: Any, *__: Any, **___: Any) -> Any:
    return result


# The methods in which a result backend keeps its books, and what a replay does in their place.
_BACKEND_HOUSEKEEPING = {
    "store_result": housekeeping(_check_result),
    **dict.fromkeys(("add_pending_result", "remove_pending_result"), housekeeping(_second_argument)),
    **dict.fromkeys(
        ("apply_chord", "add_to_chord", "set_chord_size", "on_chord_part_return"), housekeeping()
    ),
    **dict.fromkeys(("save_group", "delete_group", "process_cleanup"), housekeeping()),
}


def _get_backend(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Hook the class of the app's backend, since each kind of backend overrides some of these methods."""
    backend = wrapped(*args, **kwargs)
    if (cls := type(backend)) not in _hooked_backends:
        _hooked_backends.add(cls)
        for name, wrapper in _BACKEND_HOUSEKEEPING.items():
            if hasattr(cls, name):
                patch(cls, name, wrapper)
    return backend


def install_app(module: Any) -> None:
    patch(module.Celery, "send_task", _send_task)
    patch(module.Celery, "_get_backend", _get_backend)


def install_task(module: Any) -> None:
    patch(module.Task, "send_event", housekeeping())


def install_control(module: Any) -> None:
    patch(module.Control, "broadcast", _broadcast)


def install_results(module: Any) -> None:
    for name in "get", "wait":
        patch(module.AsyncResult, name, _result_query("get"))
    for name in "join", "join_native":
        patch(module.ResultSet, name, _result_query("join"))
    patch(module.AsyncResult, "forget", _result_query("forget", writes=True))
    # `state`, `result`, `ready()` and the like all read this.
    state = _result_query("state", store=_store_state, restore=_restore_state)
    patch(module.AsyncResult, "_get_task_meta", state)
