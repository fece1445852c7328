"""What an agent does with a running process: it reads, writes, polls, waits, gives up and signals.

A recording counts these. A replay keeps the stand-in running until the same have happened again.
"""

import asyncio.base_subprocess
import asyncio.unix_events
import os
import signal
import subprocess
import traceback
from contextlib import suppress
from typing import Any

from .. import callers
from ..patches import argument, patch
from ..session import END, contained
from .pace import PATIENCE, PIPES
from .watch import WATCH, PipeWatch, pipe_at

_Arguments = tuple[Any, ...]
_delayed_exits: set[asyncio.Task[None]] = set()


def _watch_of(process: Any) -> PipeWatch | None:
    return getattr(process, WATCH, None)


def _poll(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    watch = _watch_of(process)
    if watch is None or process.returncode is not None:
        result = wrapped(*args, **kwargs)
    elif watch.recorded and watch.pace.polls < watch.recorded.polls:
        watch.pace.polls += 1
        return None
    else:
        if watch.recorded and watch.recorded.ended_in_poll and watch.pace.polls == watch.recorded.polls:
            with suppress(subprocess.TimeoutExpired):
                process._wait(PATIENCE)
        result = wrapped(*args, **kwargs)
        watch.pace.polls += result is None
        watch.pace.ended_in_poll = result is not None
    if watch:
        watch.exited(process)
    return result


def _slack(watch: PipeWatch) -> float:
    """A wait that did not time out in the recording must not now, on a slower machine."""
    return PATIENCE if watch.recorded and watch.pace.timeouts >= watch.recorded.timeouts else 0


def _wait(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    watch, timeout = _watch_of(process), argument(args, kwargs, 0, "timeout")
    if watch is None:
        return wrapped(*args, **kwargs)
    try:
        if isinstance(timeout, int | float) and _slack(watch):
            with suppress(subprocess.TimeoutExpired):
                wrapped(_slack(watch))
        return wrapped(*args, **kwargs)
    except subprocess.TimeoutExpired as error:
        _timed_out(watch, process, error)
        raise
    finally:
        watch.exited(process)


def _communicate(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    watch = _watch_of(process)
    if watch is None:
        return wrapped(*args, **kwargs)
    if len(args) == 3 and args[1] is not None:
        args = args[0], args[1] + _slack(watch), args[2]
    watch.busy = True
    try:
        return wrapped(*args, **kwargs)
    except subprocess.TimeoutExpired as error:
        _timed_out(watch, process, error)
        raise
    finally:
        with contained(watch.session, "recording a process"):
            watch.communicated(process)


def _timed_out(watch: PipeWatch, process: Any, error: BaseException) -> None:
    """`communicate` ends in `wait`, and one exception that passes through both counts once."""
    passed = traceback.walk_tb(error.__traceback__)
    names = [frame.f_code.co_name for frame, _ in passed if callers.module_of(frame).endswith("subprocess")]
    if not ("wait" in names and names[0].endswith("communicate")):
        watch.pace.timeouts += 1
        _release_if_due(watch, process)


def _send_signal(wrapped: Any, owner: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    watch = _watch_of(owner)
    if watch is None:
        return wrapped(*args, **kwargs)
    if watch.recorded and watch.pace.signals < watch.recorded.signals:
        owner.poll()  # as the real method does
        watch.pace.signals += 1
        return _release_if_due(watch, owner)
    result = wrapped(*args, **kwargs)
    watch.pace.signals += owner.returncode is None
    return result


def _release_if_due(watch: PipeWatch, process: Any) -> None:
    recorded, pace = watch.recorded, watch.pace
    if (
        not (watch.answer and recorded)
        or pace.timeouts < recorded.timeouts
        or pace.signals < recorded.signals
    ):
        return
    awaits_killpg = not recorded.signals and ((watch.answer.outcome.value or {}).get("exit_code") or 0) < 0
    if recorded.is_held and not awaits_killpg and process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)


def _by_descriptor(wrapped: Any, _: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """`os.read` and `os.write`, which go round a pipe's own methods."""
    result = wrapped(*args, **kwargs)
    pipe = pipe_at(args[0])
    if pipe and not callers.module_of(callers.caller()).startswith(("subprocess", "asyncio")):
        watch, name = pipe
        watch.saw(name, memoryview(args[1]).cast("B")[:result] if name == "stdin" else result)
        if result == b"" and args[1]:
            watch.saw_end(name)
    return result


# asyncio.


def _popen_of(transport: Any) -> Any:
    return getattr(transport, "_proc", None)


def _pipe_data(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    if watch := _watch_of(_popen_of(transport)):
        watch.saw(PIPES[args[0]], args[1])
    return wrapped(*args, **kwargs)


def _pipe_write(wrapped: Any, pipe: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    result = wrapped(*args, **kwargs)
    if watch := _watch_of(_popen_of(getattr(pipe.get_protocol(), "proc", None))):
        watch.saw("stdin", bytes(argument(args, kwargs, 0, "data")))
    return result


async def _await(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    popen = _popen_of(process._transport)
    try:
        return await wrapped(*args, **kwargs)
    except asyncio.CancelledError as error:
        if watch := _watch_of(popen):
            _timed_out(watch, popen, error)
        raise


def _process_exited(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> None:
    popen = _popen_of(transport)
    watch = _watch_of(popen)

    def deliver(*_: object) -> None:
        wrapped(*args, **kwargs)
        if watch:
            watch.exited(popen)

    if watch is None or watch.answer is None:
        return deliver()
    watch.has_had_its_turn = True
    task = transport._loop.create_task(watch.answer.async_turn(END))
    _delayed_exits.add(task)
    task.add_done_callback(_delayed_exits.discard)
    task.add_done_callback(deliver)
    return None


def _transport_signal(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Later releases of Python signal the process themselves, and earlier ones ask its `Popen` to."""
    popen = _popen_of(transport)
    watch = _watch_of(popen)
    if watch is None:
        return wrapped(*args, **kwargs)
    sent = watch.pace.signals
    if watch.recorded and sent < watch.recorded.signals:
        watch.pace.signals += 1
        return _release_if_due(watch, popen)
    result = wrapped(*args, **kwargs)
    watch.pace.signals = sent + 1
    return result


def install() -> None:
    for name, wrapper in (
        ("poll", _poll),
        ("wait", _wait),
        ("_communicate", _communicate),
        ("send_signal", _send_signal),
    ):
        patch(subprocess.Popen, name, wrapper)
    for name in "read", "write":
        patch(os, name, _by_descriptor)
    transport = asyncio.base_subprocess.BaseSubprocessTransport
    patch(transport, "_pipe_data_received", _pipe_data)
    patch(transport, "_process_exited", _process_exited)
    for name in "send_signal", "terminate", "kill":
        patch(transport, name, _transport_signal)
    for name in "wait", "communicate":
        patch(asyncio.subprocess.Process, name, _await)
    patch(vars(asyncio.unix_events)["_UnixWritePipeTransport"], "write", _pipe_write)
