"""Makes a run of each task that a Celery worker takes, and replays it with no broker."""

import threading
import traceback
from functools import partial
from importlib import import_module
from typing import Any

from ...model.effect import EntryKind
from .. import callers
from ..containment import contained
from ..patches import argument, hide_our_frames, patch
from ..session import RunEntry, Scope, Session, within
from . import FAILURES_ONLY_MARK
from .runs import JobRun, decoded, replaying, time_limit
from .values import encode, encode_call
from .workers import job_host, main_loop

# These tasks are Celery's own, and only poll or clean the result backend.
_HOUSEKEEPING_TASKS = ("celery.chord_unlock", "celery.backend_cleanup")
# Each repeats the arguments, or is a part of the connection to the broker.
_UNRECORDED_FIELDS = ("args", "kwargs", "argsrepr", "kwargsrepr", "properties")
# Programs set up their clients and models in the handlers of these, which a worker sends in this order.
_START_UP_SIGNALS = ("celeryd_after_setup", "worker_process_init", "worker_ready")

_sent_signals: list[str] = []  # in this process, or before it was forked


def _build_tracer(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap the function through which every pool runs a task, with its handlers and its signals."""
    tracer, task = wrapped(*args, **kwargs), argument(args, kwargs, 1, "task")
    is_eager = argument(args, kwargs, 6, "eager")  # it is then a call within some other run
    return tracer if is_eager or task.name in _HOUSEKEEPING_TASKS else partial(_trace, tracer, task)


def _trace(tracer: Any, task: Any, uuid: str, args: Any, kwargs: Any, request: Any = None) -> Any:
    run = None
    if (host := job_host()) and isinstance(args, list | tuple) and isinstance(kwargs, dict):
        with contained(host, "starting a task"):
            run = _begin(host, task, uuid, args, kwargs, request or {})
    if run is None:
        return tracer(uuid, args, kwargs, request)
    try:
        with run.inside():
            outcome = tracer(uuid, args, kwargs, request)
    except BaseException as error:
        hide_our_frames(error)
        # At a hard time limit the pool signals its child, whose handler in this module calls `sys.exit`.
        modules = [callers.module_of(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SystemExit) and "billiard.common" in modules:
            run.data["terminated"] = encode(error.code)
        run.end(error)
        raise
    # The tracer catches what the task raises, and returns it in `info`.
    if outcome.info is None:
        run.end(None, outcome.retval)
    else:
        run.end(_failure_of(outcome.info), f"[{outcome.info.state}]")
    return outcome


def _begin(host: Session, task: Any, uuid: str, args: Any, kwargs: Any, request: dict[str, Any]) -> JobRun:
    opaque: list[str] = []
    data = encode_call(args, kwargs, opaque) | {
        "id": uuid,
        "request": encode({name: each for name, each in request.items() if name not in _UNRECORDED_FIELDS}),
        "signals": list(_sent_signals),
    }
    failures_only = getattr(task.run, FAILURES_ONLY_MARK, False)
    entry = RunEntry(EntryKind.CELERY, task.name, data)
    return JobRun(host, entry, opaque=opaque, failures_only=failures_only)


def _failure_of(info: Any) -> BaseException | None:
    """Return the exception that an attempt failed with. For a retry, that is the one that led to it."""
    error = info.retval
    if info.state == "RETRY":
        error = error.exc or error.__context__
    return error if info.state != "IGNORED" and isinstance(error, BaseException) else None


def _replay(session: Session, worker: Any) -> None:
    """Do what a worker's `start` does, but with the recorded tasks in place of a broker and a pool."""
    trace, app = import_module("celery.app.trace"), worker.app
    if threading.current_thread() is not threading.main_thread():  # the program may be waiting for it
        worker.ready_callback(worker.consumer)
    for entry in session.entries(EntryKind.CELERY):
        for name in _START_UP_SIGNALS:
            if name in entry.data["signals"] and name not in _sent_signals:
                _send_start_up_signal(name, worker)
        with replaying(entry):
            tracer = trace.build_tracer(
                entry.name, app.tasks[entry.name], app.loader, worker.hostname, app=app
            )
            args, request = decoded(entry, "args"), decoded(entry, "request")
            kwargs = decoded(entry, "kwargs")
            timeout = import_module("celery.exceptions").SoftTimeLimitExceeded()
            seconds = _soft_limit(worker, app.tasks[entry.name], request)
            if "terminated" in entry.data:
                timeout, seconds = SystemExit(entry.data["terminated"]), entry.data["seconds"]
            with time_limit(entry, seconds, timeout):
                tracer(entry.data["id"], args, kwargs, request | {"args": args, "kwargs": kwargs})


def _soft_limit(worker: Any, task: Any, request: dict[str, Any]) -> Any:
    """Return a task's soft time limit in seconds, or None. Only the prefork pool has one that interrupts."""
    _, of_request = request.get("timelimit") or (None, None)
    is_enforced = worker.pool_cls.__module__.endswith(".prefork")
    return (of_request or task.soft_time_limit or worker.soft_time_limit) if is_enforced else None


def _send_start_up_signal(name: str, worker: Any) -> None:
    details = {
        "celeryd_after_setup": {"sender": worker.hostname, "instance": worker, "conf": worker.app.conf},
        "worker_process_init": {"sender": worker.hostname},
        "worker_ready": {"sender": worker.consumer},
    }
    getattr(import_module("celery.signals"), name).send(**details[name])


def _send_signal(name: str, send: Any, *args: Any, **kwargs: Any) -> Any:
    """Record what the handlers of a start-up signal do, as a part of the process's own run."""
    if (host := job_host()) is None:
        return send(*args, **kwargs)
    _sent_signals.append(name)
    with within(Scope(host)):
        return send(*args, **kwargs)


def install_tracer(module: Any) -> None:
    patch(module, "build_tracer", _build_tracer)


def install_worker(module: Any) -> None:
    patch(module.WorkController, "start", main_loop(_replay))
    for name in _START_UP_SIGNALS:
        signal = getattr(module.signals, name)
        signal.send = partial(_send_signal, name, signal.send)
