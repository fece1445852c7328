"""Logs what is written to stdout, for the run as a whole and for each tool.

A replay can then print a tool's output without running the tool, and be held to the run's output.

There are two logs for a run. `printed` has the text that was given to `sys.stdout`, whatever that was at the
time. `output` has what reached the process's real stdout, as text or as bytes, less log records.
"""

import codecs
import sys
from _thread import _count as count_threads
from _thread import get_ident
from asyncio import _get_running_loop, current_task
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from io import TextIOWrapper
from itertools import groupby
from typing import Any

from ...config.limits import BODY_BYTES, PRINTED_CHARACTERS
from ...wire.own_errors import suppress_own
from ..containment import contained
from ..output_log import end_of
from ..patches import hide_our_frames
from ..session import RunState, Scope, ToolFrame, current, within
from .log_records import is_log_record

_WRITE_BYTES = 64  # an estimate of the memory that a write or a flush takes, besides its text

# Set only while a tool's output is printed again, when the call stack says nothing about what the text is.
_is_repeating_a_log = ContextVar[bool]("agent_replay_repeating_a_log")
_text_frames: set[int] = set()  # the ids of the code of the hooks on text streams
_last_stream = 0  # the id of the `sys.stdout` that `watch_real_stdout` last looked at


class _Aside(str):
    """Text that a tool printed and that a replay is not held to: a log record, or a prompt."""

    __slots__ = ()


class _Bytes(str):
    """Text that a tool wrote to `sys.stdout.buffer`, where it overtakes what the text stream still holds."""

    __slots__ = ()


class _Flush(str):
    """An empty text that marks where a tool flushed stdout."""

    __slots__ = ()


# What ends an entry of `printed_parts`, for each kind of text.
_ROUTES: dict[type, list[str]] = {_Bytes: ["bytes"], _Flush: ["flush"]}


def log_tool_output(tool: ToolFrame | None, prompt: str) -> None:
    """Add a prompt, which the hooks on stdout do not see, to the log of a tool and of each tool around it."""
    _add_to_tools(tool, _Aside(prompt))


def _add_to_tools(tool: ToolFrame | None, text: str) -> None:
    while tool is not None:
        tool.printed_size += len(text) + _WRITE_BYTES
        if has_printed_too_much(tool):
            tool.printed.clear()
        else:
            tool.printed.append(text)
        tool = tool.outer


def has_printed_too_much(tool: ToolFrame) -> bool:
    return tool.printed_size > BODY_BYTES


def take_printed(tool: ToolFrame) -> dict[str, Any]:
    """Return the members of a tool's outcome that hold what it has printed since this was last called."""
    writes, tool.printed = tool.printed, []
    members: dict[str, Any] = {"printed": "".join(writes)}
    kinds = set(map(type, writes))
    if _Bytes not in kinds and _Flush in kinds:  # only bytes make the place of each flush matter
        writes = [text for text in writes if type(text) is not _Flush]
        members["flushed"] = True
    if not kinds.isdisjoint((_Aside, _Bytes)):
        members["printed_parts"] = [
            ["".join(texts), kind is _Aside, *_ROUTES.get(kind, ())] for kind, texts in groupby(writes, type)
        ]
    return members


def print_again(members: Mapping[str, Any]) -> None:
    """Print what `take_printed` returned, for a tool that is answered and not run."""
    for text, is_aside, *route in members.get("printed_parts") or [(members.get("printed", ""), False)]:
        token = _is_repeating_a_log.set(is_aside)
        try:
            if route == _ROUTES[_Flush]:
                sys.stdout.flush()
            elif route == _ROUTES[_Bytes] and type(sys.stdout) is TextIOWrapper:
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        finally:
            _is_repeating_a_log.reset(token)
    if members.get("flushed"):
        sys.stdout.flush()


def printed_tail(state: RunState) -> str:
    """Return the end of what the run has printed."""
    return end_of("".join(state.printed))


def watch_stdout() -> None:
    """Start logging the current `sys.stdout`, unless that has been done or the stream does not allow it."""
    watch_real_stdout()
    _watch_text(sys.stdout, is_real=False)


def watch_real_stdout() -> None:
    """Start logging the process's own stdout, and any new stream that the agent has opened on it."""
    global _last_stream
    if id(sys.stdout) == _last_stream:
        return
    _last_stream = id(sys.stdout)
    for stream in sys.__stdout__, sys.stdout:
        with suppress_own(ValueError, OSError):  # it is closed or detached, or has no descriptor
            if type(stream) is TextIOWrapper and "write" not in vars(stream) and stream.fileno() == 1:
                _watch_bytes(stream.buffer)
                if stream is not sys.__stdout__:
                    stream.flush()  # so that the text which it holds is logged as bytes
                _watch_text(stream, is_real=True)
                _mark_flushes(stream)


def _watch_text(stream: Any, *, is_real: bool) -> None:
    """Shadow `write` on the stream itself, which leaves its type and every reference to it alone."""
    with suppress(AttributeError, TypeError):
        if "write" in vars(stream):
            return
        original_write = stream.write

        def write(text: Any) -> Any:
            try:
                written = original_write(text)
            except BaseException as error:
                hide_our_frames(error)
                raise
            if (scope := current()) and isinstance(text, str) and text:
                is_aside = _is_repeating_a_log.get(is_log_record(sys._getframe().f_back))
                if scope.tool and is_real and not _is_watched(sys.stdout):
                    _add_to_tools(scope.tool, _Aside(text) if is_aside else text)
                elif stream is sys.stdout:
                    if scope.tool:
                        _add_to_tools(scope.tool, _Aside(text) if is_aside else text)
                    state = scope.session.state
                    state.printed.append(text)
                    state.printed_size += len(text) + 1
                    if state.printed_size > 4 * PRINTED_CHARACTERS:
                        state.printed = [printed_tail(state)]
                        state.printed_size = PRINTED_CHARACTERS
                if is_real and not is_aside:
                    _add_to_output(scope, text)
            return written

        vars(stream)["write"] = write
        if is_real:
            _text_frames.add(id(write.__code__))


def _is_watched(stream: Any) -> bool:
    """False for a stream that a tool has put in the place of `sys.stdout`, as prompt_toolkit does."""
    with suppress(AttributeError, TypeError):
        return "write" in object.__getattribute__(stream, "__dict__")
    return False


def _mark_flushes(stream: TextIOWrapper) -> None:
    """Shadow `flush` with a function whose frame shows that the bytes which follow were logged as text."""
    original = stream.flush

    def flush() -> None:
        if (scope := current()) and scope.tool:
            _add_to_tools(scope.tool, _Flush())
        try:
            return original()
        except BaseException as error:
            hide_our_frames(error)
            raise

    vars(stream)["flush"] = flush
    _text_frames.add(id(flush.__code__))


def _watch_bytes(buffer: Any) -> None:
    """Shadow `write` on `sys.stdout.buffer`."""
    if "write" in vars(buffer):
        return
    original = buffer.write
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(data: Any) -> Any:
        try:
            written = original(data)
        except BaseException as error:
            hide_our_frames(error)
            raise
        # A text stream passes its text on through this method, from within its `write` or its `flush`.
        caller = sys._getframe().f_back
        if caller and id(caller.f_code) not in _text_frames and (scope := current()) and written:
            with contained(scope.session, "logging stdout"):
                text = decoder.decode(bytes(data)[:written])
                is_aside = _is_repeating_a_log.get(is_log_record(caller))
                # Any other has given the tool this text already.
                if type(sys.stdout) is TextIOWrapper or not _is_watched(sys.stdout):
                    _add_to_tools(scope.tool, _Aside(text) if is_aside else _Bytes(text))
                if text and not is_aside:
                    _add_to_output(scope, text)
        return written

    vars(buffer)["write"] = write


def _add_to_output(scope: Scope, text: str) -> None:
    output, loop = scope.session.state.output, _get_running_loop()
    if loop or count_threads():
        output.note_concurrency()
    if output.add(text, id(current_task(loop)) if loop else get_ident()):
        with contained(scope.session, "logging stdout"), within(None):
            output.shrink()
