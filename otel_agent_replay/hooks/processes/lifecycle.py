"""Hooks for what an agent does with a running process: it reads, writes, polls, waits, times out and signals.

A recording counts these actions. A replay keeps the stand-in process running until the same have happened
again.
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
from ..containment import contained
from ..patches import argument, patch
from ..session import END
from .pace import GRACE_SECONDS, PIPES
from .watch import WATCH_ATTRIBUTE, PipeWatch, pipe_at

_Arguments = tuple[Any, ...]
_delayed_exits: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


def _watch_of(process: Any) -> PipeWatch | None:
    return getattr(process, WATCH_ATTRIBUTE, None)


def _poll(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Count the polls that find the process running. A replay answers that many with None."""
    watch = _watch_of(process)
    if watch is None or process.returncode is not None:
        result = wrapped(*args, **kwargs)
    elif watch.recorded and watch.pace.polls < watch.recorded.polls:
        watch.pace.polls += 1
        return None
    else:
        if watch.recorded and watch.recorded.ended_in_poll and watch.pace.polls == watch.recorded.polls:
            with suppress(subprocess.TimeoutExpired):
                process._wait(GRACE_SECONDS)  # `Popen`'s private method, which no hook counts
        result = wrapped(*args, **kwargs)
        watch.pace.polls += result is None
        watch.pace.ended_in_poll = result is not None
    if watch:
        watch.on_exit(process)
    return result


def _extra_timeout(watch: PipeWatch) -> float:
    """Return the seconds to add to a timeout.

    A wait that did not time out in the recording must not do so in a replay on a slower machine.
    """
    return GRACE_SECONDS if watch.recorded and watch.pace.timeouts >= watch.recorded.timeouts else 0


def _wait(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    watch, timeout = _watch_of(process), argument(args, kwargs, 0, "timeout")
    if watch is None:
        return wrapped(*args, **kwargs)
    try:
        if isinstance(timeout, int | float) and _extra_timeout(watch):
            with suppress(subprocess.TimeoutExpired):
                wrapped(_extra_timeout(watch))
        return wrapped(*args, **kwargs)
    except subprocess.TimeoutExpired as error:
        _count_timeout(watch, process, error)
        raise
    finally:
        watch.on_exit(process)


def _communicate(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Wrap the private `Popen._communicate(input, endtime, orig_timeout)`, which transfers the data."""
    watch = _watch_of(process)
    if watch is None:
        return wrapped(*args, **kwargs)
    if len(args) == 3 and args[1] is not None:
        args = args[0], args[1] + _extra_timeout(watch), args[2]
    watch.is_communicating = True
    try:
        return wrapped(*args, **kwargs)
    except subprocess.TimeoutExpired as error:
        _count_timeout(watch, process, error)
        raise
    finally:
        with contained(watch.session, "recording a process"):
            watch.on_communicated(process)


def _count_timeout(watch: PipeWatch, process: Any, error: BaseException) -> None:
    """Count a timeout.

    `communicate` ends by calling `wait`, and an exception that passes both counts once.
    """
    frames = traceback.walk_tb(error.__traceback__)
    names = [frame.f_code.co_name for frame, _ in frames if callers.module_of(frame).endswith("subprocess")]
    if not ("wait" in names and names[0].endswith("communicate")):
        watch.pace.timeouts += 1
        _release_if_due(watch, process)


def _send_signal(wrapped: Any, owner: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Count a signal. A replay does not send a recorded one, but lets the stand-in end once all have come."""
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
    """Tell a stand-in to end, if the agent has timed out and signalled as often as in the recording."""
    recorded, pace = watch.recorded, watch.pace
    if not (watch.answer and recorded):
        return
    if pace.timeouts < recorded.timeouts or pace.signals < recorded.signals:
        return
    # A signal that was not counted ended the recorded process, as `os.killpg` does. The agent will send it
    # again.
    awaits_killpg = not recorded.signals and ((watch.answer.outcome.value or {}).get("exit_code") or 0) < 0
    if recorded.is_held and not awaits_killpg and process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)


def _read_or_write(wrapped: Any, _: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Wrap `os.read` and `os.write`, which bypass a pipe's own methods."""
    result = wrapped(*args, **kwargs)
    pipe = pipe_at(args[0])
    # What `subprocess` and asyncio transfer is seen by their own hooks.
    if pipe and not callers.module_of(callers.caller()).startswith(("subprocess", "asyncio")):
        watch, name = pipe
        watch.on_data(name, memoryview(args[1]).cast("B")[:result] if name == "stdin" else result)
        if result == b"" and args[1]:
            watch.on_pipe_closed(name)
    return result


# asyncio reads pipes and reaps processes in its own transports, so these hooks wrap their private methods.


def _popen_of(transport: Any) -> Any:
    """Return the `Popen` that an asyncio subprocess transport keeps in its private `_proc`."""
    return getattr(transport, "_proc", None)


def _pipe_data(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Wrap `_pipe_data_received(fd, data)`, through which all of a process's output arrives."""
    if watch := _watch_of(_popen_of(transport)):
        watch.on_data(PIPES[args[0]], args[1])
    return wrapped(*args, **kwargs)


def _pipe_write(wrapped: Any, pipe: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Record a write to a process's stdin. The pipe's protocol has the subprocess transport in `proc`."""
    result = wrapped(*args, **kwargs)
    if watch := _watch_of(_popen_of(getattr(pipe.get_protocol(), "proc", None))):
        watch.on_data("stdin", bytes(argument(args, kwargs, 0, "data")))
    return result


async def _async_wait(wrapped: Any, process: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Count a cancelled wait as a timeout, since that is how asyncio times out."""
    popen = _popen_of(process._transport)
    try:
        return await wrapped(*args, **kwargs)
    except asyncio.CancelledError as error:
        if watch := _watch_of(popen):
            _count_timeout(watch, popen, error)
        raise


def _process_exited(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> None:
    """In a replay, hold the news of a process's exit back until its turn in the recorded order."""
    popen = _popen_of(transport)
    watch = _watch_of(popen)

    def deliver(*_: object) -> None:
        wrapped(*args, **kwargs)
        if watch:
            watch.on_exit(popen)

    if watch is None or watch.answer is None:
        return deliver()
    watch.exit_is_ordered = True
    task = transport._loop.create_task(watch.answer.async_wait_for_turn(END))
    _delayed_exits.add(task)
    task.add_done_callback(_delayed_exits.discard)
    task.add_done_callback(deliver)
    return None


def _transport_signal(wrapped: Any, transport: Any, args: _Arguments, kwargs: dict[str, Any]) -> Any:
    """Count a signal that is sent through asyncio, exactly once.

    Later releases of Python signal the process themselves. Earlier ones ask its `Popen` to, which counts too.
    """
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
        patch(os, name, _read_or_write)
    transport = asyncio.base_subprocess.BaseSubprocessTransport
    patch(transport, "_pipe_data_received", _pipe_data)
    patch(transport, "_process_exited", _process_exited)
    for name in "send_signal", "terminate", "kill":
        patch(transport, name, _transport_signal)
    for name in "wait", "communicate":
        patch(asyncio.subprocess.Process, name, _async_wait)
    patch(vars(asyncio.unix_events)["_UnixWritePipeTransport"], "write", _pipe_write)
