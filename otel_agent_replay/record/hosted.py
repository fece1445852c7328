"""Records one request or job as a run of its own, inside a longer process."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

from ..hooks.containment import contained
from ..hooks.session import RunEntry, within
from ..wire import attributes as names
from ..wire.lossless_json import dumps
from . import redaction, span_log
from .recorder import Recorder, RecorderOwner


class HostingProcess(RecorderOwner, Protocol):
    """What a hosted run needs from its process, which is a `RecordedProcess`."""

    recorder: Recorder
    command: list[str]
    resource: dict[str, str]
    ordinals: Iterator[int]

    def keep(self) -> None: ...

    def flush(self) -> None: ...


class HostedRecorder(Recorder):
    """The recorder of one request or job.

    A job is written from its start. A web request is held in memory until it takes a step or crashes, so
    that one which does neither never touches the disk.
    """

    process: HostingProcess

    def __init__(
        self,
        process: HostingProcess,
        log: span_log.SpanLog,
        entry: RunEntry,
        labels: dict[str, Any],
        *,
        failures_only: bool,
    ) -> None:
        super().__init__(process, log, process.recorder.redactor.child())
        self._entry, self._failures_only = entry, failures_only
        is_request = entry.kind.is_request
        self._agent = process.handover.agent if is_request else entry.name
        attributes = {
            names.KIND: names.DataKind.RUN,
            names.FORMAT: names.VERSION,
            names.HOST: process.recorder.trace_id,
            names.HOST_SCOPE: process.recorder.scope_id,
            names.COMMAND: tuple(process.command),
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self._agent,
        } | process.worker_attributes()
        with within(None), span_log.lock:
            log.write({"trace": self.trace_id, "resource": process.resource})
            self._span = log.start(
                f"invoke_agent {self._agent}", None, attributes | redaction.attributes(self.redactor, labels)
            )
            self.scope_id = self._span.span_id
            if is_request:
                process.recorder.note({names.SERVES: True})
            else:
                self.on_step()

    def on_step(self) -> None:
        """Start writing the run to the disk, if it is still held in memory."""
        if self.log.is_held:
            if self._failures_only:
                with suppress(OSError):
                    self.log.writer.mark_tentative()
            else:
                self.process.keep()
            self.process.flush()
            self.log.release()
            self.log.update(
                self._span, {names.ORDINAL: next(self.process.ordinals), names.ENTRY: self._entry_json(None)}
            )

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        if self.ended:
            return
        with contained(self, "ending a run"), within(None), span_log.lock:
            status = (result or {}).get("status") or 0
            if isinstance(error, SystemExit) and not error.code:
                error = None
            # Of the server errors, only 500 makes a request worth keeping. A health check may answer 503
            # every second.
            if self.declared_failure or isinstance(error, Exception) or status == 500:
                self.on_step()
            if not self.log.is_held:
                self.process.flush()
                is_server_error = status >= 500
                failed = error is not None or is_server_error or self.declared_failure
                attributes = {
                    names.ENTRY: self._entry_json(result),
                    "http.response.status_code": status or None,
                    "error.type": f"HTTP {status}" if is_server_error else None,
                }
                failure = f"{self._entry.name} failed" if is_server_error else None
                self.close(self._span, error, attributes, failure=failure)
                with suppress(OSError):
                    self._keep_or_discard(keep=failed or not self._failures_only)
        self.ended = True

    def _keep_or_discard(self, *, keep: bool) -> None:
        """Keep the run's spool file, or discard it and leave only a count."""
        writer, span = self.log.writer, self._span
        if keep:
            self.process.keep()
            writer.keep()
            writer.close()
        else:
            writer.discard(self.trace_id, self.scope_id, self._agent, span.start_ns, span_log.now())

    def _entry_json(self, result: dict[str, Any] | None) -> str:
        """Return the redacted JSON that says how the run began and what its result was."""
        entry = self._entry
        for name, value in entry.data.get("headers", ()):
            self.redactor.learn_header(name, value)
        described = {"kind": entry.kind, "name": self.redactor.text(entry.name)}
        return dumps(
            described
            | {"data": redaction.payload(self.redactor, entry.data), "result": self.redactor.value(result)}
        )
