"""Listens to a subprocess's pipes without changing their types or their timing."""

import time
import weakref
from dataclasses import asdict
from typing import Any

from ...config.limits import BODY_BYTES, MIB
from ..patches import hide
from ..session import END, Call, Scope, contained
from .pace import PIPES, Pace
from .redirected import RedirectedFiles

WATCH = "_agent_replay_watch"
"""The attribute of a `Popen` that holds its watch."""

_now = time.monotonic
_by_descriptor: dict[int, tuple[weakref.ref[Any], "PipeWatch", str]] = {}


def pipe_at(fd: Any) -> tuple["PipeWatch", str] | None:
    """The watch that an open descriptor belongs to, and which of its pipes it is."""
    found = _by_descriptor.get(fd) if type(fd) is int else None
    return found[1:] if found and (pipe := found[0]()) and not pipe.closed else None


class PipeWatch:
    """Follows one process until it has ended and the agent is done with its output."""

    def __init__(self, scope: Scope, call: Call, process: Any, files: RedirectedFiles) -> None:
        self._scope, self._call, self._files = scope, call, files
        self.session, self.answer = scope.session, call.answer
        self.pace = Pace()
        self.recorded = Pace.of(call.answer.outcome.value) if call.answer else None
        self.busy = self.has_had_its_turn = self._finished = self._has_gone_quiet = False
        self._start = _now()
        self._data = {name: bytearray() for name in PIPES if getattr(process, name) is not None}
        self._open = set(self._data) - {"stdin"}
        self._size = 0
        self._exit_code: int | None = None
        self._communicated: dict[str, int] = {}
        scope.session.state.unfinished[id(self)] = self.finish
        for name in self._data:
            self._listen(name, getattr(process, name))

    def _listen(self, name: str, pipe: Any) -> None:
        """Weak references let a pipe close as soon as the agent drops it."""
        pipe = getattr(pipe, "buffer", pipe)
        pipe = getattr(pipe, "raw", pipe)
        kind, raw = type(pipe), weakref.ref(pipe)
        _by_descriptor[pipe.fileno()] = raw, self, name

        def tee(method: str) -> Any:
            def call(*args: Any) -> Any:
                try:
                    result = getattr(kind, method)(file, *args) if (file := raw()) else None
                except BaseException as error:
                    hide(error)
                    raise
                if result:
                    self.saw(name, memoryview(args[0]).cast("B")[:result] if type(result) is int else result)
                if method in ("close", "readall") or (
                    result in (0, b"") and args[:1] != (0,) and name != "stdin"
                ):
                    self.saw_end(name)
                return result

            return call

        methods = ("write", "close") if name == "stdin" else ("read", "readinto", "readall", "close")
        vars(pipe).update({method: tee(method) for method in methods})

    def saw(self, name: str, data: bytes | memoryview) -> None:
        self._size += len(data)
        if self._size > BODY_BYTES or name not in self._data or not data:
            return
        if name == "stdin" and (sizes := self._sizes())[1:] != (self.pace.turns or [[0, 0, 0]])[-1][1:]:
            self.pace.turns.append(sizes)
        self._data[name] += data

    def saw_end(self, name: str) -> None:
        if name != "stdin":
            self._has_gone_quiet = True
        elif not self._has_gone_quiet and self._exit_code is None:
            self.pace.awaits_end = True
        self._open.discard(name)
        self._finish_if_done()

    def exited(self, process: Any) -> None:
        self._exit_code = process.returncode
        self._finish_if_done()

    def communicated(self, process: Any) -> None:
        """`communicate` works on the descriptors itself, and leaves all that it has seen on the process."""
        self.busy = False
        seen = vars(process).get("_fileobj2output", {})
        totals = {name: b"".join(seen.get(getattr(process, name), ())) for name in PIPES[1:]}
        for name, data in (totals | {"stdin": bytes(vars(process).get("_input") or b"")}).items():
            self.saw(name, data[self._communicated.get(name, 0) :])
            self._communicated[name] = len(data)
        self._finish_if_done()

    def _sizes(self) -> list[int]:
        return [len(self._data.get(name, b"")) for name in PIPES]

    def _finish_if_done(self) -> None:
        if self._exit_code is not None and not (self._open or self.busy):
            self.finish()

    def finish(self) -> None:
        if self._finished:
            return
        self._finished, session = True, self.session
        session.state.unfinished.pop(id(self), None)
        value: dict[str, Any] = {"exit_code": self._exit_code}
        with contained(session, "recording a process"):
            value |= self._streams()
            self.pace.turns.append([len(value.get(name, b"")) for name in PIPES])
            self.pace.seconds = round(_now() - self._start, 3)
            value["pace"] = asdict(self.pace)
            self._call.confirm("stdin", value.get("stdin", b""))
            if self.answer and self._exit_code is not None and not self.has_had_its_turn:
                self.answer.turn(END)
        self._call.finish(value, attributes=ending(self._exit_code))

    def _streams(self) -> dict[str, bytes]:
        piped, self._data, files = self._data, {}, self._files.contents()
        if self._size + sum(map(len, files.values())) <= BODY_BYTES:
            return {name: bytes(data) for name, data in piped.items()} | files
        self.session.gap(
            f"A process's input and output were larger than {BODY_BYTES // MIB} MiB and were not recorded. "
            "Start it inside a @tool function that returns only what the agent needs.",
            blocks_replay=self._scope.tool is None,
        )
        return {}


def ending(exit_code: int | None) -> dict[str, Any]:
    """The attributes of a process that has ended."""
    failed = {"error.type": "ExitCode", "error.message": f"exit code {exit_code}"} if exit_code else {}
    return {"process.exit.code": exit_code} | failed
