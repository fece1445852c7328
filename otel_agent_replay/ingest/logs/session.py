"""Builds the run of one session from what a reader finds, in the order of the file."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ...model.message import Message
from ...model.run import Failure, Run, Step, replay_id
from ...providers.loose_json import Object, as_text
from ...wire.parts import digest
from . import edits, lean, verifications
from .source import LogSource
from .turns import answer_of, messages_of

_ERROR_CHARACTERS = 1000
_YEARS = range(1970, 2262)  # what a span's time can hold


@dataclass(slots=True)
class Thread:
    """One agent's side of a session: the main agent's, or a sub-agent's."""

    parent: Step | None = None
    unsent: list[Any] = field(default_factory=list)  # what its next model call is the first to see
    time: datetime | None = None  # of the last of those
    model: str = "unknown"


@dataclass(slots=True)
class Log:
    """A session as it was read, before it is priced."""

    run: Run
    extent: int  # how many records it was read from, which grows with the file
    totals: dict[str, list[int]]  # where calls have no usage of their own: see `costs.price`
    cumulative: bool  # each call was sent the whole conversation so far


class LogSession:
    """Until `finish`, a model step holds the items that `turns` makes messages of."""

    def __init__(self, source: LogSource, form: str, agent: str | None = None) -> None:
        self.source = source
        self.run = Run("", "", agent or form, form, source.modified(), "unknown", "view-only")
        self.identity: list[Any] = []  # what stays the same as the file grows, and no other session has
        self.main = Thread()
        self.now = self.run.started_at
        self.totals: dict[str, list[int]] = {}
        self.cumulative = False
        self.steps = self.run.steps
        self._first: datetime | None = None
        self._last = self.now
        self._files: list[int] = []  # where the steps of each further file start

    def at(self, timestamp: Any) -> None:
        """Sets the time of what follows. Without a valid one, it stays as it was."""
        try:
            now = datetime.fromisoformat(timestamp)
            if now.tzinfo is not UTC:
                now = now.astimezone(UTC) if now.tzinfo else now.replace(tzinfo=UTC)
        except (TypeError, ValueError, OverflowError):
            return
        if now.year not in _YEARS:
            return
        self.now = now
        if self._first is None:
            self._first = self._last = now
        elif now > self._last:
            self._last = now

    def next_file(self) -> None:
        """What follows went on beside the steps so far."""
        self._files.append(len(self.steps))

    def tell(self, thread: Thread, role: str, text: str, *, typed: bool = False) -> None:
        """A message to the model. `typed` says that a person wrote it."""
        if text:
            self.send(thread, {"role": role, "parts": [{"type": "text", "content": text}]})
            if typed and thread is self.main:
                self.run.goal = self.run.goal or text
                self.run.ending = None

    def send(self, thread: Thread, message: Message) -> None:
        thread.unsent.append(message)
        thread.time = self.now

    def model(self, thread: Thread, name: Any, provider: str | None = None) -> Step:
        """A model call, whose `output` takes texts and parts."""
        if name != thread.model:
            thread.model = as_text(name) or thread.model
        step = self.add(thread.parent, "model", thread.model)
        step.provider, step.input, step.output, thread.unsent = provider, thread.unsent, [], []
        if thread.time and thread.time < self.now:
            step.started_at = thread.time
        thread.time = None
        self.end(step)
        self.run.model_calls += 1
        if thread is self.main:
            self.run.ending = None
        return step

    def failed_request(self, thread: Thread, kind: str, message: str) -> Step:
        """A request that got no answer is a step, but counts as no model call."""
        step = self.add(thread.parent, "model", thread.model)
        step.input, step.output, thread.unsent = thread.unsent, [], []
        step.error = failure(kind, message)
        self.end(step)
        return step

    def call(self, thread: Thread, asker: Step | None, call_id: Any, name: Any, arguments: Any) -> Step:
        step = self.add(thread.parent, "tool", sys.intern(as_text(name) or "unknown"))
        step.call_id, step.input = as_text(call_id) or None, {} if arguments is None else arguments
        if verifications.is_verification(step.name, arguments):
            step.kind = "verification"
        if asker:
            asker.output.append(step)
        self.run.tool_calls += 1
        return step

    def result(
        self,
        thread: Thread | None,
        step: Step,
        output: Any,
        *,
        error: Failure | None = None,
        exit_code: int | None = None,
        diff: str | None = None,
    ) -> None:
        """`thread` is the one that is sent it. `exit_code` is given only for a command that has ended."""
        if exit_code and not error:
            error = failure("ExitCode", f"Exit code {exit_code}\n{as_text(output).strip()}".rstrip())
        step.output, step.error = output, error
        if step.outcome:  # it never ran
            step.kind = "tool"
        elif step.kind == "verification":
            step.outcome = verifications.outcome(step.input, output, error, exit_code)
        if not error and step.outcome not in ("denied", "cancelled"):
            edits.describe(step, diff)
        self.end(step)
        if thread:
            thread.unsent.append(step)
            thread.time = self.now
        if self.source.packed:
            lean.pack(step)

    def approval(self, call: Step | None, thread: Thread, action: Any = None) -> Step:
        step = self.add(call or thread.parent, "approval", call.name if call else "permission")
        step.call_id = call.call_id if call else None
        step.input = {"action": [{"name": call.name, "arguments": call.input}] if call else action}
        return step

    def decide(self, approval: Step, decision: str, actor: str | None, answer: str) -> None:
        approval.output = {"decision": decision, "actor": actor, "answer": answer}
        self.end(approval)

    def refuse(self, thread: Thread, step: Step, text: str, actor: str) -> None:
        """For logs that show a refusal only as the call's result."""
        self.decide(self.approval(step, thread), "denied", actor, text)
        step.outcome = "denied"
        self.result(thread, step, text)

    def compaction(self, thread: Thread, details: Object, error: Failure | None = None) -> Step:
        step = self.add(thread.parent, "compaction", "compaction")
        step.input = {key: value for key, value in details.items() if value is not None}
        step.error, step.latency_ms = error, 0.0
        if not error:
            thread.unsent = [item for item in thread.unsent if type(item) is dict and item["role"] != "tool"]
            self.run.compactions += 1
        return step

    def add(self, parent: Step | None, kind: str, name: str) -> Step:
        step = Step(len(self.steps) + 1, kind, name, "", self.now, parent.step if parent else None)
        self.steps.append(step)
        return step

    def end(self, step: Step) -> None:
        if self._first and self.now >= step.started_at:
            step.latency_ms = round((self.now - step.started_at).total_seconds() * 1e6) / 1000

    def finish(self, clean: Callable[[Any], Any] | None = None) -> Log:
        """`clean` takes the secrets out of a value."""
        run, source = self.run, self.source
        run.trace_id = digest(repr([run.source, *self.identity]))
        run.id = replay_id(run.trace_id)
        if self._first:
            run.started_at = self._first
            run.duration_ms = round((self._last - self._first).total_seconds() * 1e6) / 1000
        if self._files:
            self._interleave()
        for step in self.steps:
            if step.error:
                step.error.step = step.step
        self._conclude()
        if clean:
            _clean(run, clean)
        for step in self.steps:
            if step.kind == "model":
                if source.lean and not self.cumulative:
                    lean.defer(step)
                else:
                    step.input, step.output = (
                        messages_of(step.input),
                        answer_of(step.output, step.finish_reason),
                    )
        run.gaps += source.notes("The log")
        extent = source.count + sum(other.count for other in source.others)
        return Log(run, extent, self.totals, self.cumulative)

    def _interleave(self) -> None:
        """By time, though never out of a file's own order, nor before a step's parent."""
        times: list[datetime] = []
        starts = {0, *self._files}
        for at, step in enumerate(self.steps):
            time = step.started_at if at in starts else max(step.started_at, times[-1])
            times.append(max(time, times[step.parent - 1]) if step.parent else time)
        self.steps.sort(key=lambda step: times[step.step - 1])
        numbers = {step.step: number for number, step in enumerate(self.steps, 1)}
        for step in self.steps:
            step.step, step.parent = numbers[step.step], step.parent and numbers[step.parent]

    def _conclude(self) -> None:
        run = self.run
        models = [step for step in self.steps if step.kind == "model"]
        for step in models:
            if any(isinstance(item, Step) for item in step.output) and step.finish_reason != "length":
                step.finish_reason = "tool_call"
        for place, name in enumerate(("input_tokens", "cached_tokens", "output_tokens")):
            counts = [count for step in models if (count := getattr(step, name)) is not None]
            if self.totals:
                counts = [max(sum(counts), sum(total[place] for total in self.totals.values()))]
            if counts and getattr(run, name) is None:
                setattr(run, name, sum(counts))
        last = next((step for step in reversed(self.steps) if step.parent is None), None)
        if run.status == "unknown" and last and last.kind == "model" and last.error:
            run.status, run.error = "failed", Failure(last.error.type, last.error.message, last.step)


def failure(kind: str, message: str) -> Failure:
    """Of a long message, both ends: the whole is in the step's output."""
    if len(message) > _ERROR_CHARACTERS:
        message = f"{message[: _ERROR_CHARACTERS // 2]}\n…\n{message[-_ERROR_CHARACTERS // 2 :]}"
    return Failure(kind, message)


def _clean(run: Run, clean: Callable[[Any], Any]) -> None:
    run.goal = clean(run.goal)
    for step in run.steps:
        if step.kind == "model":
            for items in step.input, step.output:
                items[:] = [item if isinstance(item, Step) else clean(item) for item in items]
        else:
            step.input, step.output, step.diff, step.files = clean(
                [step.input, step.output, step.diff, step.files]
            )
        if step.error:
            step.error.message = clean(step.error.message)
    if run.error:
        run.error.message = clean(run.error.message)
