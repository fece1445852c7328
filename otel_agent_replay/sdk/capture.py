"""`capture()`: recording from code, for those who cannot change the command, and one run per job."""

import asyncio
import functools
import inspect
import logging
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar, cast, overload

from .. import config
from ..hooks.lanes import Lane, in_lane
from ..hooks.patches import hide
from ..hooks.session import RunEntry, Scope, Session, contained, current, process_session, within
from ..hooks.tools.state import is_data
from ..model.run import replay_id
from ..wire.values import Encoder, NotRebuildableError
from .boot import start_alone

Function = TypeVar("Function", bound=Callable[..., Any])

_blocks: ContextVar[tuple["CapturedRun", ...]] = ContextVar("agent_replay_blocks", default=())


class CapturedRun:
    """What `with capture() as run` gives. Both ids are None when recording is switched off."""

    def __init__(self, options: "Capture", entry: RunEntry) -> None:
        self.trace_id: str | None = None
        self.id: str | None = None
        self._session: Session | None = None
        self._scopes = ExitStack()
        host, scope = _host(), current()
        if host is None:
            return
        if scope is not None and (scope.session is not host or scope.tool):  # it is part of the run around it
            session = scope.session
            if options._labels:
                session.note(options._labels)
        else:
            session = host
            with contained(host, "starting a run"):
                session = self._session = host.enter(
                    entry, options._labels, failures_only=options._failures_only
                )
                self._scopes.enter_context(within(Scope(session)))
                self._scopes.enter_context(in_lane(Lane()))
        self.trace_id, self.id = session.trace_id, replay_id(session.trace_id)

    def _end(self, error: BaseException | None) -> None:
        self._scopes.close()
        if self._session is not None:
            self._session.end(error)


class Capture:
    """A context manager, sync or async, and a decorator. One may be used many times at once."""

    def __init__(self, name: str | None, failures_only: bool, labels: dict[str, Any]) -> None:
        self._name, self._failures_only = name, failures_only
        self._labels = {key: str(value) for key, value in labels.items() if value is not None}

    def __enter__(self) -> CapturedRun:
        run = CapturedRun(self, RunEntry("block", self._name or "agent"))
        _blocks.set((*_blocks.get(), run))
        return run

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if blocks := _blocks.get():
            _blocks.set(blocks[:-1])
            blocks[-1]._end(error)

    async def __aenter__(self) -> CapturedRun:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self.__exit__(kind, error, None)

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "capture() cannot decorate a generator. Use `with capture():` where it is consumed."
            )
        name = self._name or getattr(function, "__name__", "agent")

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[CapturedRun, Any, Any]:
            entry = RunEntry(
                "function",
                name,
                {"args": list(map(_encoded, args)), "kwargs": {k: _encoded(v) for k, v in kwargs.items()}},
            )
            run = CapturedRun(self, entry)
            return (run, *_recorded_arguments(entry, args, kwargs)) if entry.decoder else (run, args, kwargs)

        @functools.wraps(function)
        def captured(*args: Any, **kwargs: Any) -> Any:
            run, args, kwargs = begin(args, kwargs)
            try:
                result = function(*args, **kwargs)
            except BaseException as error:
                hide(error)
                run._end(error)
                raise
            run._end(None)
            return result

        @functools.wraps(function)
        async def async_captured(*args: Any, **kwargs: Any) -> Any:
            run, args, kwargs = begin(args, kwargs)
            try:
                result = await function(*args, **kwargs)
            except BaseException as error:
                hide(error)
                run._end(error)
                raise
            run._end(None)
            return result

        def start_directly() -> None:
            try:
                asyncio.run(async_captured()) if is_async else captured()
            except Exception as error:
                hide(error)
                traceback.print_exception(error)

        is_async = inspect.iscoroutinefunction(function)
        if host := _host():
            host.offer(name, start_directly)
        return cast(Function, async_captured if is_async else captured)


@overload
def capture(name: Function, /) -> Function: ...
@overload
def capture(
    name: str | None = None,
    *,
    failures_only: bool = False,
    session_id: str | None = None,
    user_id: str | None = None,
    release: str | None = None,
) -> Capture: ...
def capture(
    name: Any = None,
    *,
    failures_only: bool = False,
    session_id: str | None = None,
    user_id: str | None = None,
    release: str | None = None,
) -> Any:
    """Record a block, or each call of a function, as a run of its own.

        with capture("support", user_id=user) as run: ...

        @capture(failures_only=True)
        async def handle(job): ...

    With `failures_only`, a run that ends well leaves only a count. A decorated function's arguments are
    recorded, so that a replay can call it with the same job. Inside another run, it only adds its labels.
    """
    labels = {"session.id": session_id, "user.id": user_id, "service.version": release}
    if callable(name):
        return Capture(None, failures_only, labels)(name)
    return Capture(name, failures_only, labels)


def _host() -> Session | None:
    if session := process_session():
        return session
    try:
        return None if config.disabled() else start_alone(everywhere=False)
    except Exception as error:
        if config.strict():
            raise
        logging.getLogger("otel_agent_replay").warning("agent-replay is not recording: %s", error)
        return None


def _encoded(value: Any) -> Any:
    with suppress(Exception):
        return Encoder(is_data).encode(value)
    return {"$": "opaque", "class": "argument"}


def _recorded_arguments(entry: RunEntry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The recorded job. Today's argument stands in for one that could not be recorded, such as a client."""
    assert entry.decoder is not None
    today, rebuilt = dict(enumerate(args)) | kwargs, {}
    for key, value in (dict(enumerate(entry.data["args"])) | entry.data["kwargs"]).items():
        try:
            rebuilt[key] = entry.decoder.decode(value)
        except NotRebuildableError:
            rebuilt[key] = today.get(key)
    return [rebuilt.pop(at) for at in range(len(entry.data["args"]))], rebuilt
