"""One effect on its way into a span."""

from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import Span

from ..config.limits import BODY_BYTES
from ..hooks.patches import hide
from ..hooks.session import Call, contained, is_unguarded, within
from ..hooks.tools.state import is_data
from ..model.effect import Outcome
from ..wire import attributes as names
from ..wire.effects import outcome_to_json
from ..wire.handover import VARIABLE
from ..wire.jsontext import dumps
from ..wire.values import Encoder
from . import redaction, span_log

if TYPE_CHECKING:
    from .recorder import Recorder

_MOST_CHUNKS = BODY_BYTES // 64


class RecordedCall(Call):
    def __init__(self, recorder: "Recorder", span: Span) -> None:
        super().__init__()
        self.span_id = span_log.span_id(span)
        self._recorder, self._span = recorder, span
        self._start = span.start_time or 0
        self._outcome: Outcome | None = Outcome()

    def opened(self, value: Any) -> None:
        if self._outcome is not None:
            self._outcome.value = value
            self._outcome.times.append((span_log.now() - self._start) // 1000)

    def chunk(self, item: Any) -> None:
        outcome = self._outcome
        if outcome is None:
            return
        if len(outcome.chunks) < _MOST_CHUNKS:
            outcome.chunks.append(item)
            outcome.times.append((span_log.now() - self._start) // 1000)
        elif outcome.end != "lost":
            outcome.end = "lost"
            sentence = f"A stream of more than {_MOST_CHUNKS:,} pieces passed through unrecorded."
            self._recorder.gap(sentence, blocks_replay=True)

    def finish(
        self,
        value: Any = None,
        *,
        error: BaseException | None = None,
        end: str = "complete",
        attributes: dict[str, Any] | None = None,
    ) -> None:
        outcome, self._outcome = self._outcome, None
        if outcome is None:
            return
        ended, recorder = span_log.now(), self._recorder
        with contained(recorder, "recording an outcome"), within(None), span_log.lock:
            redactor = recorder.redactor
            outcome.value = redaction.payload(redactor, outcome.value if value is None else value)
            outcome.end = "lost" if outcome.end == "lost" else end
            if outcome.end == "lost":
                outcome.chunks = []
            elif outcome.chunks and isinstance(outcome.chunks[0], bytes):
                outcome.chunks = redactor.chunks(outcome.chunks)
            else:
                outcome.chunks = redactor.value(outcome.chunks)
            clean = redaction.attributes(redactor, attributes or {})
            message, events = clean.pop("error.message", ""), []
            if error is not None:
                hide(error)
                tagged = error.tagged if isinstance(error, redaction.ForeignError) else None
                outcome.error = redactor.value(tagged or Encoder(is_data).encode(error))
                events.append(("exception", event := redaction.exception(redactor, error)))
                clean["error.type"], message = event["exception.type"], event["exception.message"]
                recorder.failures.append((id(error), type(error), self.span_id))
            clean[names.OUTCOME] = dumps(outcome_to_json(outcome))
            recorder.flush()
            recorder.log.end(self._span, clean, message if "error.type" in clean else None, events, ended)

    def child_environment(self) -> dict[str, str]:
        if is_unguarded():  # the child of a tool that runs for real is no part of the replay
            return {VARIABLE: ""}
        handover = self._recorder.process.handover
        return handover._replace(trace_id=self._recorder.trace_id, parent=self.span_id, pid=0).variables()
