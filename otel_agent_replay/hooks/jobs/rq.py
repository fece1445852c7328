"""Makes a run of each job that an RQ worker takes, and one effect of each call that queues or reads a job."""

import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...model.effect import EntryKind
from ...model.requests import QueryRequest
from ...wire.own_errors import suppress_own
from .. import callers, playback
from ..containment import contained
from ..patches import Wrapper, argument, patch
from ..session import Call, RunEntry, Scope, Session, current, within
from . import FAILURES_ONLY_MARK
from .runs import JobRun, decoded, replaying, time_limit
from .values import encode, encode_call
from .workers import ask_backend, begin_enqueue, housekeeping, is_replay, job_host, main_loop

_SYSTEM = "rq"
# The attributes of a job that RQ keeps in Redis, other than its function and arguments. `description` is
# left out: it repeats the arguments as text, in which redaction cannot tell a secret by its name.
_STATE_FIELDS = (
    *("id", "origin", "meta", "timeout", "ttl", "result_ttl", "failure_ttl", "worker_name", "group_id"),
    *("created_at", "enqueued_at", "started_at", "ended_at", "retries_left", "number_of_retries"),
    *("retry_intervals", "_status", "_result", "_exc_info", "_dependency_ids"),
)
_CALL_FIELDS = ("func_name", "instance", "args", "kwargs")
_RESULT_FIELDS = ("job_id", "type", "id", "created_at", "return_value", "exc_string", "worker_name")

_inline_caller: ContextVar[Scope | None] = ContextVar("agent_replay_rq_caller", default=None)


def _state_of(job: Any) -> dict[str, Any]:
    return {name: getattr(job, name) for name in _STATE_FIELDS if hasattr(job, name)}


def _set_state(job: Any, state: dict[str, Any]) -> Any:
    for name in (*_STATE_FIELDS, *_CALL_FIELDS):
        if name in state:
            setattr(job, name, state[name])
    if "func_name" in state:
        job.description = job.get_call_string()
    return job


# The worker.


def _execute(wrapped: Any, job: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Job._execute`, which calls the job's function in the worker or in its forked child."""
    if caller := _inline_caller.get():
        with within(caller):
            return wrapped(*args, **kwargs)
    if (host := job_host()) is None:
        return wrapped(*args, **kwargs)
    run = None
    try:
        with within(Scope(host)):  # this imports its module, which later jobs may find imported
            function = job.func
    except Exception as error:
        with contained(host, "starting a job"):
            JobRun(host, RunEntry(EntryKind.RQ, _name_of(job), _describe(job, []))).end(error)
        raise
    with contained(host, "starting a job"):
        opaque: list[str] = []
        entry = RunEntry(EntryKind.RQ, _name_of(job), _describe(job, opaque))
        run = JobRun(host, entry, opaque=opaque, failures_only=getattr(function, FAILURES_ONLY_MARK, False))
    if run is None:
        return wrapped(*args, **kwargs)
    try:
        with run.inside():
            result = wrapped(*args, **kwargs)
    except BaseException as error:
        run.end(error)
        raise
    run.end(None, result)
    return result


def _unpickle(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record what the modules of a job's arguments read as a worker imports them."""
    with within(Scope(host) if (host := job_host()) else current()):
        return wrapped(*args, **kwargs)


def _call_of(job: Any) -> dict[str, Any]:
    """Return a job's function and arguments, or nothing if they cannot be unpickled in this process."""
    try:
        return {name: getattr(job, name) for name in _CALL_FIELDS}
    except import_module("rq.exceptions").DeserializationError:
        return {}


def _name_of(job: Any) -> str:
    return str(_call_of(job).get("func_name", "job"))


def _describe(job: Any, opaque: list[str]) -> dict[str, Any]:
    call = _call_of(job)
    return encode_call(call.get("args", ()), call.get("kwargs", {}), opaque) | {
        "instance": encode(call.get("instance"), opaque),
        "job": encode(_state_of(job), opaque),
    }


def _replay(session: Session, worker: Any) -> bool:
    """Do what a worker's `work` does, but with the recorded jobs, and in this process."""
    for entry in session.entries(EntryKind.RQ):
        with replaying(entry):
            # Unpickling the job imported these. A worker has imported none of the project by itself.
            for module in _modules_of([entry.data[name] for name in ("instance", "args", "kwargs")]):
                _check_allowed(session, entry, module)
                import_module(module)
            job = worker.job_class(connection=worker.connection, serializer=worker.serializer)
            call = {name: decoded(entry, name) for name in ("instance", "args", "kwargs")}
            call |= {"func_name": entry.name, "args": tuple(call["args"])}
            _set_state(job, decoded(entry, "job") | call)
            if not entry.is_trusted:
                if job.instance is None:
                    _check_allowed(session, entry, entry.name)
                _check_allowed(session, entry, str(getattr(job.func, "__module__", "builtins")))
            seconds = job.timeout or worker.queue_class.DEFAULT_TIMEOUT
            message = f"Task exceeded maximum timeout value ({seconds} seconds)"  # as RQ words it
            with time_limit(entry, seconds, import_module("rq.timeouts").JobTimeoutException(message)):
                job.perform()
    return True


def _modules_of(tagged: Any) -> Iterator[str]:
    """Yield the module of each object in a tagged value, unless it is imported already."""
    if isinstance(tagged, dict) and tagged.get("$") in ("object", "enum"):
        module = tagged["class"].partition(":")[0]
        if module not in sys.modules:
            yield module
    if isinstance(tagged, dict | list):
        for member in tagged.values() if isinstance(tagged, dict) else tagged:
            yield from _modules_of(member)


def _check_allowed(session: Session, entry: RunEntry, name: str) -> None:
    """Stop at a name outside the project's own source, if the recording that gives it is not trusted.

    A job can name any function at all, such as `exec`.
    """
    if entry.is_trusted:
        return
    spec = find_spec(name.partition(".")[0])
    path = spec and (next(iter(spec.submodule_search_locations or ()), None) or spec.origin)
    if not (
        path and os.path.isabs(path) and "-packages" not in path and callers.classify(path) is callers.USER
    ):
        session.refuse(
            f"start an RQ job from {name}",
            "A job that was recorded elsewhere may name only the project's own source. "
            "Replay it in a checkout, or with the package installed by `pip install -e`.",
        )


def _create_worker(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with within(None):  # `prepare_for_work` names the connection, and asks Redis for its address
        return wrapped(*args, **(kwargs | {"prepare_for_work": False} if is_replay() else kwargs))


# Calls about other jobs.


def _enqueue(wrapped: Any, queue: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap a queue's `enqueue_job` or `schedule_job`, in which `enqueue`, `enqueue_at` and `delay` end up."""
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    job = argument(args, kwargs, 0, "job")
    if not queue.is_async and wrapped.__name__ == "enqueue_job":
        return _run_inline(scope, job, lambda: wrapped(*args, **kwargs))
    return _enqueue_all(scope, [job], kwargs, lambda: [wrapped(*args, **kwargs)])[0]


def _run_inline(scope: Scope, job: Any, perform: Any) -> Any:
    """Run the job of a queue with `is_async=False`, whose steps are those of its caller."""
    job.id = job.id  # RQ makes the id on first use, and here that is recorded
    token = _inline_caller.set(scope)
    try:
        with within(None):
            if not is_replay():
                return perform()
            with suppress_own(Exception):  # RQ only marks the job as failed
                job.perform()
            return job
    finally:
        _inline_caller.reset(token)


def _enqueue_many(wrapped: Any, queue: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    rest = {name: value for name, value in kwargs.items() if name != "job_datas"}
    given = list(argument(args, kwargs, 0, "job_datas"))
    with within(None):
        jobs = [queue.create_job(each.func, args=each.args, kwargs=each.kwargs) for each in given]
    return _enqueue_all(scope, jobs, kwargs, lambda: wrapped(given, *args[1:], **rest))


def _enqueue_all(scope: Scope, jobs: list[Any], options: dict[str, Any], perform: Any) -> list[Any]:
    """Make an effect of each job that one call queues, and return the jobs as they were queued."""
    if options.get("pipeline") is not None:
        scope.session.gap(
            "An RQ job was queued through the caller's own pipeline, which a replay leaves empty, so it "
            "diverges there. Leave out `pipeline`, or move the call into a @tool function."
        )
    calls: list[Call] = [begin_enqueue(scope, _SYSTEM, job.func_name, job.args, job.kwargs) for job in jobs]
    answers = [call.answer for call in calls if call.answer]
    try:
        with within(None):
            states = [answer.decoder.decode(playback.result(answer)) for answer in answers]
            queued: list[Any] = list(map(_set_state, jobs, states)) if is_replay() else perform()
    except BaseException as error:
        for call in calls:
            call.finish(error=error)
        raise
    with contained(scope.session, "recording a queued job"), within(None):
        for call, job in zip(calls, queued, strict=False):
            call.finish(encode(_state_of(job)))
    return queued


def _job_query(statement: str, *, writes: bool = False, is_whole: bool = False) -> Wrapper:
    """Return a wrapper for a job's method that goes to Redis, and may change the job's attributes."""

    def wrapper(wrapped: Any, job: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (scope := current()) is None:
            return wrapped(*args, **kwargs)

        def store(value: Any) -> dict[str, Any]:
            return {"value": value, "job": _state_of(job) | (_call_of(job) if is_whole else {})}

        def restore(stored: dict[str, Any]) -> Any:
            _set_state(job, stored["job"])
            return job.meta if statement == "get_meta" else stored["value"]

        request = QueryRequest(system=_SYSTEM, statement=statement, parameters={"id": job.id})
        return ask_backend(
            scope, request, lambda: wrapped(*args, **kwargs), writes=writes, store=store, restore=restore
        )

    return wrapper


def _latest_result(wrapped: Any, job: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    result_class = import_module("rq.results").Result
    return ask_backend(
        scope,
        QueryRequest(system=_SYSTEM, statement="latest_result", parameters={"id": job.id}),
        lambda: wrapped(*args, **kwargs),
        store=lambda result: result and {name: getattr(result, name) for name in _RESULT_FIELDS},
        restore=lambda fields: fields and result_class(connection=job.connection, **fields),
    )


def install_job(module: Any) -> None:
    patch(module.Job, "_execute", _execute)
    patch(module.Job, "_deserialize_data", _unpickle)
    patch(module.Job, "refresh", _job_query("refresh", is_whole=True))
    patch(module.Job, "latest_result", _latest_result)
    for name in "get_status", "get_meta":
        patch(module.Job, name, _job_query(name))
    for name in "cancel", "delete", "save":
        patch(module.Job, name, _job_query(name, writes=True))
    for name in "save_meta", "heartbeat":
        patch(module.Job, name, housekeeping())


def install_queue(module: Any) -> None:
    for name in "enqueue_job", "schedule_job":
        patch(module.Queue, name, _enqueue)
    patch(module.Queue, "enqueue_many", _enqueue_many)


def install_worker(module: Any) -> None:
    patch(module.BaseWorker, "__init__", _create_worker)
    patch(module.BaseWorker, "work", main_loop(_replay))


def install_pool(module: Any) -> None:
    patch(module.WorkerPool, "start", main_loop(_replay))


def install_suspension(module: Any) -> None:
    patch(module, "is_suspended", housekeeping())
