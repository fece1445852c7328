"""Records what passes through a subprocess's pipes, without changing their types or their timing."""

import weakref
from dataclasses import asdict
from typing import Any

from ...config.limits import BODY_BYTES, MIB
from .. import real_clock
from ..buffers import ByteBuffer
from ..containment import contained
from ..patches import hide_our_frames
from ..session import END, Call, Scope
from .pace import PIPES, ProcessPace
from .redirected import RedirectedFiles

WATCH_ATTRIBUTE = "_agent_replay_watch"
"""The attribute of a `Popen` that holds its `PipeWatch`."""

_now = real_clock.monotonic
_pipes_by_descriptor: dict[int, tuple[weakref.ref[Any], "PipeWatch", str]] = {}


def pipe_at(fd: Any) -> tuple["PipeWatch", str] | None:
    """Return the watch that an open descriptor belongs to and the name of its pipe, or None."""
    found = _pipes_by_descriptor.get(fd) if type(fd) is int else None
    if found is None:
        return None
    pipe_ref, watch, name = found
    pipe = pipe_ref()
    return (watch, name) if pipe and not pipe.closed else None  # a closed pipe's number may have been reused


class PipeWatch:
    """Follows one process until it has ended and the agent is done with its output."""

    def __init__(self, scope: Scope, call: Call, process: Any, files: RedirectedFiles) -> None:
        self._scope, self._call, self._files = scope, call, files
        self.session, self.answer = scope.session, call.answer
        self.pace = ProcessPace()  # what the agent has done so far
        self.recorded = ProcessPace.from_outcome(call.answer.outcome.value) if call.answer else None
        self.is_communicating = False  # `communicate` is running, and has not reported what it transferred
        self.exit_is_ordered = False  # in a replay, the exit has already waited for its turn
        self._finished = self._has_closed_output = False
        self._start = _now()
        self._data = {name: scope.session.buffer() for name in PIPES if getattr(process, name) is not None}
        self._open_outputs = set(self._data) - {"stdin"}
        self._size = 0
        self._exit_code: int | None = None
        # By pipe, how many pieces of `communicate` are already recorded.
        self._communicated: dict[str, int] = {}
        scope.session.state.unfinished[id(self)] = self.finish
        for name in self._data:
            self._watch_pipe(name, getattr(process, name))

    def _watch_pipe(self, name: str, pipe: Any) -> None:
        """Shadow the methods of the raw file under a pipe, which its buffered and text methods call.

        They refer to the file weakly, so that it still closes as soon as the agent drops it.
        """
        pipe = getattr(pipe, "buffer", pipe)
        pipe = getattr(pipe, "raw", pipe)
        file_class, raw = type(pipe), weakref.ref(pipe)
        _pipes_by_descriptor[pipe.fileno()] = raw, self, name

        def tee(method: str) -> Any:
            def call(*args: Any) -> Any:
                try:
                    result = getattr(file_class, method)(file, *args) if (file := raw()) else None
                except BaseException as error:
                    hide_our_frames(error)
                    raise
                # `write` and `readinto` return a count of the bytes in their argument. The others return the
                # bytes.
                if result:
                    self.on_data(
                        name, memoryview(args[0]).cast("B")[:result] if type(result) is int else result
                    )
                is_end_of_file = name != "stdin" and result in (0, b"") and args[:1] != (0,)
                if method in ("close", "readall") or is_end_of_file:
                    self.on_pipe_closed(name)
                return result

            return call

        methods = ("write", "close") if name == "stdin" else ("read", "readinto", "readall", "close")
        vars(pipe).update({method: tee(method) for method in methods})

    def on_data(self, name: str, data: bytes | memoryview) -> None:
        """Record bytes that passed through a pipe. Input that follows new output starts a new turn."""
        self._size += len(data)
        if self._size > BODY_BYTES or name not in self._data or not data:
            return
        if name == "stdin":
            sizes = self._sizes()
            last_turn = self.pace.turns[-1] if self.pace.turns else [0, 0, 0]
            if sizes[1:] != last_turn[1:]:
                self.pace.turns.append(sizes)
        self._data[name].add(data)

    def on_pipe_closed(self, name: str) -> None:
        if name != "stdin":
            self._has_closed_output = True
        elif not self._has_closed_output and self._exit_code is None:
            self.pace.awaits_end = True
        self._open_outputs.discard(name)
        self._finish_if_done()

    def on_exit(self, process: Any) -> None:
        self._exit_code = process.returncode
        self._finish_if_done()

    def on_communicated(self, process: Any) -> None:
        """Record what `communicate` has transferred since the last call."""
        self.is_communicating = False
        # `communicate` uses the descriptors directly. So that it can resume after a timeout, it keeps all
        # output in the private `_fileobj2output`, and its input in `_input`.
        outputs = vars(process).get("_fileobj2output", {})
        totals = {name: outputs.get(getattr(process, name), ()) for name in PIPES[1:]}
        for name, pieces in (totals | {"stdin": [bytes(vars(process).get("_input") or b"")]}).items():
            for piece in pieces[self._communicated.get(name, 0) :]:
                self.on_data(name, piece)
            self._communicated[name] = len(pieces) if any(pieces) else 0
        self._finish_if_done()

    def _sizes(self) -> list[int]:
        return [self._data[name].size if name in self._data else 0 for name in PIPES]

    def _finish_if_done(self) -> None:
        if self._exit_code is not None and not (self._open_outputs or self.is_communicating):
            self.finish()

    def finish(self) -> None:
        """End the process's effect. Only the first call counts."""
        if self._finished:
            return
        self._finished, session = True, self.session
        session.state.unfinished.pop(id(self), None)
        value: dict[str, Any] = {"exit_code": self._exit_code}
        with contained(session, "recording a process"):
            value |= self._streams()
            self.pace.turns.append([_size(value.get(name, b"")) for name in PIPES])
            self.pace.seconds = round(_now() - self._start, 3)
            value["pace"] = asdict(self.pace)
            self._call.confirm("stdin", value.get("stdin", b""))
            if self.answer and self._exit_code is not None and not self.exit_is_ordered:
                self.answer.wait_for_turn(END)
        self._call.finish(value, attributes=exit_attributes(self._exit_code))

    def _streams(self) -> dict[str, bytes | ByteBuffer]:
        """Return the content of each stream, or nothing and a gap if they are too large."""
        piped, self._data, files = self._data, {}, self._files.contents()
        if self._size + sum(map(len, files.values())) <= BODY_BYTES:
            return {name: data.value() for name, data in piped.items()} | files
        for data in piped.values():
            data.discard()
        self.session.gap(
            f"A process's input and output were larger than {BODY_BYTES // MIB} MiB and were not recorded. "
            "Start it inside a @tool function that returns only what the agent needs.",
            blocks_replay=self._scope.tool is None,
        )
        return {}


def _size(stream: bytes | ByteBuffer) -> int:
    return len(stream) if isinstance(stream, bytes) else stream.size


def exit_attributes(exit_code: int | None) -> dict[str, Any]:
    """Return the span attributes of a process that has ended."""
    failed = {"error.type": "ExitCode", "error.message": f"exit code {exit_code}"} if exit_code else {}
    return {"process.exit.code": exit_code} | failed
