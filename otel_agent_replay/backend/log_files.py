"""Reads session logs by path."""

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
from ..ingest.logs.session import Log
from ..ingest.logs.source import LogSource
from ..ingest.logs.spans import spans_of
from ..model.run import Run
from ..model.span import Span

_WORTH_A_BAR = 20 * limits.MIB
_WORTH_A_LINE = 200 * limits.MIB  # where stderr is no terminal
_WORTH_PACKING = 100 * limits.MIB
_COMPRESSION = 10  # roughly
_LISTED = 10
_BAR_WIDTH = 24
_REDRAW_SECONDS = 0.1
_OTLP_STARTS = (b'{"resourceSpans"', b'{"resourceLogs"', b'{"resourceMetrics"')


class LogFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.notes: list[str] = []  # what the last reading left out
        self.others: list[str] = []  # the real paths of the files that it took in

    def read(self, *, to_keep: bool) -> list[Log] | None:
        """None if it is no log. What is to be kept has its secrets taken out, and the rest is made small."""
        if not os.path.isfile(self.path) or self._is_otlp():
            return None
        size = os.path.getsize(self.path) * (_COMPRESSION if self.path.endswith((".gz", ".zst")) else 1)
        with _ProgressBar() as bar, uncollected():
            source = LogSource(self.path, not to_keep, bar.show, packed=not to_keep and size > _WORTH_PACKING)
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
                raise self._too_deep() from None
        self.notes, self.others = source.notes(self.path), [other.path for other in source.others]
        return logs

    def traces(self) -> list[str] | None:
        logs = self.read(to_keep=False)
        return None if logs is None else [log.run.trace_id for log in logs]

    def spans(self, log: Log) -> list[Span]:
        try:
            with uncollected():
                return spans_of(log)
        except RecursionError:
            raise self._too_deep() from None

    def parts(self) -> Iterator[tuple[list[Span], int]]:
        """Each session's spans, and roughly their size."""
        logs = (self.read(to_keep=True) or [])[::-1]
        while logs:
            spans = self.spans(logs.pop())
            yield spans, sum(len(value) for span in spans for value in span.attributes.values())

    def _is_otlp(self) -> bool:
        """Spares parsing a large export twice."""
        try:
            with open(self.path, "rb") as file:
                return b"".join(file.read(100).split()).startswith(_OTLP_STARTS)
        except OSError as error:
            raise AgentReplayError(
                f"{self.path} cannot be read ({error.strerror}). Check the path."
            ) from None

    def _too_deep(self) -> AgentReplayError:
        return AgentReplayError(f"{self.path} holds a value that is nested too deeply. Remove that record.")


def log_in(file: LogFile, *, to_keep: bool) -> Log | None:
    """The one session in a file that is named as a run, or None if it is no log."""
    if (logs := file.read(to_keep=to_keep)) is None:
        return None
    for note in file.notes:
        warn(note)
    if not logs:
        raise AgentReplayError(f"{file.path} is a session log with no conversation in it yet.")
    if len({log.run.trace_id for log in logs}) > 1:
        raise several(file.path, [log.run for log in logs])
    return max(logs, key=lambda log: log.extent)


def several(path: str, runs: list[Run]) -> AgentReplayError:
    lines = [f"  {run.id}  {run.started_at:%Y-%m-%d %H:%M:%S}  {run.agent}" for run in runs[:_LISTED]]
    lines += [f"  and {len(runs) - _LISTED:,} more"] if len(runs) > _LISTED else []
    importing = shlex.join(["agent-replay", "import", path])
    heading = f"{path} holds {len(runs):,} runs. Run `{importing}`, then name one:"
    return AgentReplayError("\n".join([heading, *lines]))


@contextmanager
def uncollected() -> Iterator[None]:
    """A log makes millions of objects and no cycles, which the collector would go over again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _ProgressBar:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._due = 0.0  # a time on a terminal, and otherwise a share of the file

    def __enter__(self) -> "_ProgressBar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._due and self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, _: str, done: int, size: int) -> None:
        if size < (_WORTH_A_BAR if self._on_terminal else _WORTH_A_LINE):
            return
        share = min(done / size, 1)
        if (now := time.monotonic() if self._on_terminal else share) < self._due:
            return
        self._due = now + (_REDRAW_SECONDS if self._on_terminal else 0.1)
        bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        line = f"Reading [{bar}] {share:4.0%} of {size / 1e6:,.0f} MB"
        print(f"\r{line}" if self._on_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
