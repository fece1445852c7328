"""Reads the session logs of coding agents from files, with a progress bar for large ones."""

import gc
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .. import config
from ..config import limits
from ..errors import AgentReplayError, warn
from ..ingest.logs import formats
from ..ingest.logs.session import ParsedLog
from ..ingest.logs.source import LogSource
from ..ingest.logs.spans import spans_of
from ..model.run import Run
from ..model.span import Span

_PROGRESS_BAR_BYTES = 20 * limits.MIB  # smaller logs show no progress
_PROGRESS_LINES_BYTES = 200 * limits.MIB  # the same, where stderr is not a terminal
_PACK_ABOVE_BYTES = 100 * limits.MIB  # a larger log is packed in memory, if it is only being classified
_COMPRESSION_RATIO = 10  # a rough figure for .gz and .zst
_MAX_RUNS_LISTED = 10
_BAR_WIDTH = 24
_REDRAW_SECONDS = 0.1
_OTLP_STARTS = (b'{"resourceSpans"', b'{"resourceLogs"', b'{"resourceMetrics"')


class LogFile:
    """A file that may be a session log."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []  # sentences on what the last `read` left out
        self.included_paths: list[str] = []  # the real paths of the sub-agents' logs that it also read

    def read(self, *, to_keep: bool) -> list[ParsedLog] | None:
        """Return the file's sessions, or None if it is not a session log.

        With `to_keep`, they are complete and redacted, so they can be stored or shown. Without it, they are
        read faster and in less memory, but keep their secrets.
        """
        if not os.path.isfile(self.path) or self._is_otlp():
            return None
        size = os.path.getsize(self.path) * (_COMPRESSION_RATIO if self.path.endswith((".gz", ".zst")) else 1)
        with _ProgressBar() as bar, gc_paused():
            source = LogSource(
                self.path, not to_keep, bar.show, packed=not to_keep and size > _PACK_ABOVE_BYTES
            )
            try:
                if (sessions := formats.read(source)) is None:
                    return None
                logs = []
                for session in sessions:
                    if to_keep:
                        from ..redact import Redactor

                        redactor = Redactor(config.redaction_patterns())
                        logs.append(session.finish(redactor.value))
                        session.run.redactions = sorted(redactor.rules)
                    else:
                        logs.append(session.finish())
            except RecursionError:
                raise self._nesting_error() from None
        self.notes = source.notes(self.path)
        self.included_paths = [other.path for other in source.others]
        return logs

    def trace_ids(self) -> list[str] | None:
        """Return the trace id of each session, or None if the file is not a session log."""
        logs = self.read(to_keep=False)
        return None if logs is None else [log.run.trace_id for log in logs]

    def spans(self, log: ParsedLog) -> list[Span]:
        try:
            with gc_paused():
                return spans_of(log)
        except RecursionError:
            raise self._nesting_error() from None

    def parts(self) -> Iterator[tuple[list[Span], int]]:
        """Yield each session's spans, with roughly their size in bytes."""
        logs = (self.read(to_keep=True) or [])[::-1]
        # Popping lets each session be freed as soon as it has been converted.
        while logs:
            spans = self.spans(logs.pop())
            yield spans, sum(len(value) for span in spans for value in span.attributes.values())

    def _is_otlp(self) -> bool:
        """True if the file starts as OTLP JSON does. This check saves parsing a large export twice."""
        try:
            with open(self.path, "rb") as file:
                return b"".join(file.read(100).split()).startswith(_OTLP_STARTS)
        except OSError as error:
            raise AgentReplayError(
                f"{self.path} cannot be read ({error.strerror}). Check the path."
            ) from None

    def _nesting_error(self) -> AgentReplayError:
        return AgentReplayError(f"{self.path} holds a value that is nested too deeply. Remove that record.")


def only_session(file: LogFile, *, to_keep: bool) -> ParsedLog | None:
    """Return the only session in a file that the user gave as a run, or None if it is not a session log."""
    if (logs := file.read(to_keep=to_keep)) is None:
        return None
    for note in file.notes:
        warn(note)
    if not logs:
        raise AgentReplayError(f"{file.path} is a session log with no conversation in it yet.")
    if len({log.run.trace_id for log in logs}) > 1:
        raise several_runs_error(file.path, [log.run for log in logs])
    return max(logs, key=lambda log: log.extent)


def several_runs_error(path: str, runs: list[Run]) -> AgentReplayError:
    """Return the error for a file that was given as one run but holds several."""
    lines = [
        f"  {run.id}  {run.started_at:%Y-%m-%d %H:%M:%S}  {run.agent}" for run in runs[:_MAX_RUNS_LISTED]
    ]
    lines += [f"  and {len(runs) - _MAX_RUNS_LISTED:,} more"] if len(runs) > _MAX_RUNS_LISTED else []
    command = shlex.join(["agent-replay", "import", path])
    heading = f"{path} holds {len(runs):,} runs. Run `{command}`, then name one:"
    return AgentReplayError("\n".join([heading, *lines]))


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector.

    Reading a log creates millions of objects and no reference cycles, so its passes would only cost time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _ProgressBar:
    """Shows progress on stderr: a bar on a terminal, and otherwise a line for each tenth of the file."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._next_draw = 0.0  # a monotonic time on a terminal, and otherwise a fraction of the file

    def __enter__(self) -> "_ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._next_draw and self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, _: str, done: int, size: int) -> None:
        if size < (_PROGRESS_BAR_BYTES if self._on_terminal else _PROGRESS_LINES_BYTES):
            return
        fraction = min(done / size, 1)
        now = time.monotonic() if self._on_terminal else fraction
        if now < self._next_draw:
            return
        self._next_draw = now + (_REDRAW_SECONDS if self._on_terminal else 0.1)
        bar = ("#" * round(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        line = f"Reading [{bar}] {fraction:4.0%} of {size / 1e6:,.0f} MB"
        print(f"\r{line}" if self._on_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
