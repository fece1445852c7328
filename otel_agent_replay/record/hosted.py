"""The run of one request or job, inside a longer process."""

from contextlib import suppress
from typing import Any

from ..hooks.session import RunEntry, contained, within
from ..wire import attributes as names
from ..wire.jsontext import dumps
from . import redaction, span_log
from .process import RecordedProcess
from .recorder import Recorder


class HostedRecorder(Recorder):
    """A web request touches the disk only once it takes a step, or crashes."""

    def __init__(
        self,
        process: RecordedProcess,
        log: span_log.SpanLog,
        entry: RunEntry,
        labels: dict[str, Any],
        *,
        failures_only: bool,
    ) -> None:
        super().__init__(process, log, process.recorder.redactor.child())
        self._entry, self._failures_only = entry, failures_only
        is_request = entry.kind in ("asgi", "wsgi")
        self._agent = process.handover.agent if is_request else entry.name
        attributes = {
            names.KIND: "run",
            names.FORMAT: names.VERSION,
            names.HOST: process.recorder.trace_id,
            names.HOST_SCOPE: process.recorder.scope_id,
            names.COMMAND: tuple(process.command),
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self._agent,
        } | process.as_worker()
        with within(None), span_log.lock:
            log.write({"trace": self.trace_id, "resource": process.resource})
            self._span = log.start(
                f"invoke_agent {self._agent}", None, attributes | redaction.attributes(self.redactor, labels)
            )
            self.scope_id = span_log.span_id(self._span)
            if is_request:
                process.recorder.note({names.SERVES: True})
            else:
                self.on_step()

    def on_step(self) -> None:
        if self.log.is_held:
            if self._failures_only:
                with suppress(OSError):
                    self.log.writer.mark_tentative()
            else:
                self.process.keep()
            self.process.before_hosting()
            self.log.release()
            self.log.update(
                self._span, {names.ORDINAL: next(self.process.ordinals), names.ENTRY: self._described(None)}
            )

    def end(self, error: BaseException | None = None, result: dict[str, Any] | None = None) -> None:
        if self.ended:
            return
        with contained(self, "ending a run"), within(None), span_log.lock:
            status = (result or {}).get("status") or 0
            if isinstance(error, SystemExit) and not error.code:
                error = None
            # Not 503 and the like, which a health check may answer every second.
            if self.declared_failure or isinstance(error, Exception) or status == 500:
                self.on_step()
            if not self.log.is_held:
                self.process.before_hosting()
                failed = error is not None or status >= 500 or self.declared_failure
                attributes = {
                    names.ENTRY: self._described(result),
                    "http.response.status_code": status or None,
                }
                attributes["error.type"] = f"HTTP {status}" if status >= 500 else None
                self.close(
                    self._span, error, attributes, f"{self._entry.name} failed" if status >= 500 else None
                )
                with suppress(OSError):
                    self._settle(keep=failed or not self._failures_only)
        self.ended = True

    def _settle(self, *, keep: bool) -> None:
        writer, span = self.log.writer, self._span
        if keep:
            self.process.keep()
            writer.keep()
            writer.close()
        else:
            writer.discard(
                self.trace_id, self.scope_id, self._agent, span.start_time or 0, span.end_time or 0
            )

    def _described(self, result: dict[str, Any] | None) -> str:
        entry = self._entry
        for name, value in entry.data.get("headers", ()):
            self.redactor.learn_header(name, value)
        described = {"kind": entry.kind, "name": self.redactor.text(entry.name)}
        return dumps(
            described
            | {"data": redaction.payload(self.redactor, entry.data), "result": self.redactor.value(result)}
        )
