"""Records one request or job as a run of its own, inside a longer process."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from ..hooks.containment import contained
from ..hooks.session import RunEntry, within
from ..wire import attributes as names
from ..wire.lossless_json import dumps, pack_bytes
from ..wire.own_errors import suppress_own
from ..wire.spool.spills import SpillForm
from . import redaction, span_log
from .recorder import Recorder, RecorderOwner
from .spill_buffers import SpillingBytes

_MAX_REUSED_BODY_BYTES = 4096


class HostingProcess(RecorderOwner, Protocol):
    """What a hosted run needs from its process, which is a `RecordedProcess`."""

    recorder: Recorder
    command: list[str]
    resource: dict[str, str]
    ordinals: Iterator[int]
    serves: bool

    def keep(self) -> None: ...

    def flush(self) -> None: ...


class _WrittenEntry(NamedTuple):
    """A request or a job's arguments, kept so that the end of the run need not redact them again."""

    data: dict[str, Any]
    clean: Any
    knowledge: int  # the redactor's, before it made `clean`


class HostedRecorder(Recorder):
    """The recorder of one request or job.

    A job is written from its start. A web request is held in memory until it takes a step or crashes, so
    that one which does neither never touches the disk unless memory is short.
    """

    process: HostingProcess
    shares_files = True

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
        self.keeps_success = not failures_only
        self._written: _WrittenEntry | None = None
        self._is_run = False  # it is a job, or has taken a step or crashed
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
            if not is_request:
                self.on_step()
            elif not process.serves:
                process.recorder.note({names.SERVES: True})
                process.serves = True

    def start_writing(self) -> None:
        """Write a request that is still held, but hide it, since it may yet end without a step."""
        if self.log.is_held and not self.ended:
            with suppress_own(OSError):
                self.log.writer.mark_tentative()
            self._start_entry({})

    def on_step(self) -> None:
        """Make this a run, and start writing it to the disk if it is still held in memory."""
        if not self._is_run:
            self._is_run = True
            with suppress_own(OSError):
                if self._failures_only:
                    self.log.writer.mark_tentative()
                else:
                    self.process.keep()
                    self.log.writer.keep()
            self.process.flush()
            self._start_entry({names.ORDINAL: next(self.process.ordinals)})

    def _start_entry(self, attributes: dict[str, Any]) -> None:
        """Write how the run began, after whatever is held in memory."""
        self.log.release()
        self.log.update(self._span, attributes | {names.ENTRY: self._entry_json()})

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
            if self._is_run:
                self.process.flush()
                is_server_error = status >= 500
                failed = error is not None or is_server_error or self.declared_failure
                attributes = {
                    names.ENTRY: self._entry_json(result, is_last=True),
                    "http.response.status_code": status or None,
                    "error.type": f"HTTP {status}" if is_server_error else None,
                }
                failure = f"{self._entry.name} failed" if is_server_error else None
                self.close(self._span, error, attributes, failure=failure)
                with suppress_own(OSError):
                    self._keep_or_discard(keep=failed or not self._failures_only)
            else:
                self.drop_reads()
                if not self.log.is_held:
                    with suppress_own(OSError):
                        self.log.writer.erase()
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

    def _entry_json(self, result: dict[str, Any] | None = None, *, is_last: bool = False) -> str:
        """Return the redacted JSON that says how the run began and what its result was."""
        entry, redactor = self._entry, self.redactor
        if result and isinstance(body := result.get("body"), SpillingBytes):
            if (whole := body.whole()) is None:
                result = redactor.value(result | {"body": None}) | {"body": body.stored(SpillForm.SEARCHABLE)}
            else:
                result = redactor.value(result | {"body": pack_bytes(whole)})
        else:
            result = redactor.value(result)
        data = self._entry_data(is_last=is_last)
        return dumps({"kind": entry.kind, "name": redactor.text(entry.name), "data": data, "result": result})

    def _entry_data(self, *, is_last: bool) -> Any:
        """Return the redacted request or arguments. A body may grow until the run ends."""
        data, body = dict(self._entry.data), self._entry.data.get("body")
        if isinstance(body, SpillingBytes) and body.is_spilled:
            self._learn_headers()
            return self.payload(data | {"body": None}) | {"body": body.stored() if is_last else body.so_far()}
        if isinstance(body, SpillingBytes):
            data["body"] = body = body.whole() if is_last else body.so_far()
        elif isinstance(body, bytearray):
            data["body"] = body = bytes(body)
        written, redactor = self._written, self.redactor
        if (
            written
            and written.data == data
            and (written.knowledge == redactor.knowledge() or not redactor.recognises(dumps(written.clean)))
        ):
            return written.clean
        self._learn_headers()
        knowledge = redactor.knowledge()
        clean = self.payload(data)
        # Other bytes are packed in a form that cannot be searched again.
        if not body or (isinstance(body, bytes) and len(body) <= _MAX_REUSED_BODY_BYTES and body.isascii()):
            self._written = _WrittenEntry(data, clean, knowledge)
        return clean

    def _learn_headers(self) -> None:
        for name, value in self._entry.data.get("headers", ()):
            self.redactor.learn_header(name, value)
