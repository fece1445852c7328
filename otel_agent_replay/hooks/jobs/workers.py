"""Keeps a worker's own traffic with its broker out of the recording, and answers its jobs' calls to it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...model.effect import Effect
from ...model.kinds import Kind
from ...model.requests import EnqueueRequest, QueryRequest, QueryResult
from ...wire import attributes as names
from .. import playback
from ..containment import contained
from ..databases.queries import Query
from ..lanes import call_site
from ..patches import Wrapper
from ..session import (
    Call,
    Scope,
    Session,
    current,
    is_unguarded,
    process_session,
    replay_session,
    set_process_session,
    within,
)
from .values import encode, encode_call

_worker_session: Session | None = None  # a forked child inherits it


def job_host() -> Session | None:
    """Return the process's session if a job that begins here is a run of its own."""
    if (scope := current()) is None:
        return _worker_session
    return scope.session if scope.session is process_session() and scope.tool is None else None


def is_replay() -> bool:
    """True if there is no broker to talk to."""
    return replay_session() is not None and not is_unguarded()


def main_loop(replay: Callable[[Session, Any], Any]) -> Wrapper:
    """Return a wrapper for a worker's method that waits for jobs. A replay calls `replay` instead."""

    def wrapper(wrapped: Any, worker: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (scope := current()) is None or (host := job_host()) is None:
            return wrapped(*args, **kwargs)
        if not scope.session.is_live:
            return replay(host, worker)
        with _working(host):
            return wrapped(*args, **kwargs)

    return wrapper


@contextmanager
def _working(host: Session) -> Iterator[None]:
    global _worker_session
    _worker_session = host
    host.note({names.SERVES: True})
    # The worker's threads, such as the one for heartbeats, would fall back on the process's scope. A worker
    # that is itself on a thread leaves that scope to the rest of the program.
    owns_process = threading.current_thread() is threading.main_thread()
    set_process_session(host, everywhere=not owns_process)
    try:
        with within(None):
            yield
    finally:
        set_process_session(host)


def housekeeping(instead: Callable[..., Any] = lambda *_, **__: None) -> Wrapper:
    """Return a wrapper for a call to the broker that is not recorded.

    A replay calls `instead`, with the instance and the arguments.
    """

    def wrapper(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_replay():
            return instead(instance, *args, **kwargs)
        with within(None):
            return wrapped(*args, **kwargs)

    return wrapper


def begin_enqueue(scope: Scope, system: str, task: str, args: Any, kwargs: Any) -> Call:
    """Begin the effect of sending one task to a queue."""
    with contained(scope.session, "describing a task"):
        # Arguments of the wrong type are for the library to refuse.
        call = encode_call(
            args if isinstance(args, Sequence) else (), kwargs if isinstance(kwargs, dict) else {}
        )
        request = EnqueueRequest(system=system, task=task, args=call["args"], kwargs=call["kwargs"])
        attributes = {"messaging.system": system, "messaging.operation.type": "send"}
        effect = Effect(Kind.ENQUEUE, task, request, site=call_site(scope), attributes=attributes)
        return scope.session.begin(scope, effect)
    return Call()


def ask_backend(
    scope: Scope,
    request: QueryRequest,
    perform: Callable[[], Any],
    *,
    writes: bool = False,
    store: Callable[[Any], Any] = lambda value: value,
    restore: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """Make one query of a call about a task, such as a wait for its result, and return the call's value.

    `store` makes plain data of that value, and in a replay `restore` makes the value again.
    """
    request["parameters"] = encode(request.get("parameters"))
    query = Query(scope, request, operation=request["statement"], writes=writes)
    try:
        with within(None):
            if answer := query.answer:
                value = restore(answer.decoder.decode(playback.result(answer)["reply"]))
            else:
                value = perform()
    except BaseException as error:
        query.fail(error)
        raise
    with contained(scope.session, "recording a task's state"), within(None):
        query.finish(QueryResult(reply=encode(store(value))))
    return value
