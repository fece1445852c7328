"""Has a real model go on from a checkpoint. No tool is ever run."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ...attempts.budget import Budget
from ...config.limits import FORK_EXTRA_CALLS
from ...diagnose.excerpt import outgoing_redactor
from ...errors import AgentReplayError
from ...ingest.prices import price_steps
from ...llm import conversation
from ...llm.client import ChatModel
from ...model.kinds import Kind
from ...model.message import Message, Part, PartType, Role
from ...model.run import Failure, Fidelity, Run, Status, Step, replay_id
from ...model.verdict import Divergence, DivergenceReason
from ...providers import ModelReply, parts
from ...providers.loose_json import as_count, sum_counts
from ...record.ids import new_span_id, new_trace_id
from ...replay.policy import Fork, raised_by
from ...verify.options import LiveOptions
from ...wire.lossless_json import dumps
from .checkpoint import LogCheckpoint
from .tool_results import CALLS, LoggedToolResults, call_key, has_result, told

_USAGE = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens")


class _Stopped(Exception):
    def __init__(self, summary: str, advice: str) -> None:
        self.stop = Divergence(DivergenceReason.UNANSWERED, summary, advice=advice)


class LogContinuation:
    def __init__(
        self, start: LogCheckpoint, change: Fork, live: LiveOptions, model: ChatModel, budget: Budget
    ) -> None:
        self._start, self._change, self._live = start, change, live
        self._model, self._budget = model, budget
        self._recorded = LoggedToolResults(start.run, start.at, start.parent)
        self._steps = list(start.steps)
        self._sent = start.messages[: len(start.messages) - len(start.unsent)]
        self._new = list(start.unsent)
        self._shown_first: list[Message] = []
        if (system := change.request.get("system")) is not None:
            self._shown_first = [{"role": Role.SYSTEM, "parts": parts.text(system)}] if system else []
            self._sent = self._shown_first + _without_system(self._sent)
            self._new = _without_system(self._new)
        self._redactor = outgoing_redactor()
        self._began, self._calls = datetime.now(UTC), 0

    def go(self) -> tuple[Run, Divergence | None]:
        stop = None
        try:
            for step in self._start.pending:
                self._answer_pending(step)
            while calls := self._ask():
                for call in calls:
                    self._answer(call)
        except _Stopped as stopped:
            stop = stopped.stop
            stop.step = len(self._steps)
        return self._run(stop), stop

    def _ask(self) -> list[Part]:
        self._check_limits()
        settings = self._change.request.get("settings") or {}
        messages = self._redactor.value([*self._sent, *self._new])
        body = conversation.request(self._model, messages, self._start.tools, settings)
        ceiling = sum_counts(*(as_count(body.get(name)) for name in ("max_tokens", "max_completion_tokens")))
        reserved = self._reserve(ModelReply(input_tokens=len(dumps(body)) // 3, output_tokens=ceiling or 0))
        began = datetime.now(UTC), time.monotonic()
        try:
            reply = conversation.send(self._model, body)
        except AgentReplayError as error:
            if not self._calls:
                raise
            raise _Stopped(f"It stopped after step {len(self._steps)}.", str(error)) from None
        self._calls += 1
        step = self._priced(reply)
        self._budget.add(0 if step.cost_usd is None else step.cost_usd - reserved)
        step.started_at, step.latency_ms = began[0], (time.monotonic() - began[1]) * 1000
        step.input, step.output = [*self._shown_first, *self._new], reply.messages[:1]
        step.settings, step.tools = settings or None, self._start.tools or None
        step.finish_reason = reply.messages[0].get("finish_reason")
        self._add(step)
        self._sent, self._new, self._shown_first = [*self._sent, *self._new, *step.output], [], []
        if step.finish_reason == "length":
            raise _Stopped(
                f"It stopped at step {step.step}, where the answer was cut off.",
                "Raise the limit with --set max_tokens=N.",
            )
        return [part for part in reply.messages[0]["parts"] if part["type"] == PartType.TOOL_CALL]

    def _check_limits(self) -> None:
        where = f"It stopped after step {len(self._steps)}"
        seconds = self._live.timeout
        if seconds and (datetime.now(UTC) - self._began).total_seconds() > seconds:
            raise _Stopped(f"{where}, having run for over {seconds:g} seconds.", "Raise --timeout.")
        if self._calls >= FORK_EXTRA_CALLS + sum(
            step.kind == Kind.MODEL for step in self._start.run.steps[self._start.at - 1 :]
        ):
            raise _Stopped(
                f"{where}, having made {FORK_EXTRA_CALLS} more model calls than the log.",
                "It may be in a loop.",
            )

    def _reserve(self, guess: ModelReply) -> float:
        if self._budget.limit is None:
            return 0.0
        if (estimate := self._priced(guess).cost_usd) is None:
            raise AgentReplayError(
                f"The price of {self._model.name} is unknown, so --max-cost cannot hold. "
                "Give it in AGENT_REPLAY_PRICES."
            )
        if not self._budget.add(estimate, if_it_fits=True):
            raise _Stopped(
                f"It stopped after step {len(self._steps)}: the next call to {self._model.name} could take "
                f"the cost past ${self._budget.limit:g}.",
                "Raise --max-cost.",
            )
        return estimate

    def _priced(self, reply: ModelReply) -> Step:
        step = Step(0, Kind.MODEL, self._model.name, "", datetime.now(UTC), provider=self._model.protocol)
        step.response_model = reply.model
        for member in _USAGE:
            setattr(step, member, getattr(reply, member))
        price_steps([step])
        return step

    def _answer_pending(self, step: Step) -> None:
        call = parts.tool_call(step.call_id, step.name, step.input)
        if has_result(step) and not self._is_overridden(call):
            self._replay(step, call)
        else:
            self._answer(call)

    def _is_overridden(self, call: Part) -> bool:
        step = self._start.run.steps[self._start.at - 1]
        is_same = call_key(call["name"], call["arguments"]) == call_key(step.name, step.input)
        return is_same and bool(self._change.outcome)

    def _override(self, call: Part) -> None:
        outcome = self._change.outcome
        if "error" in outcome:
            self._give(call, outcome["error"], Failure(*raised_by(outcome["error"])))
        else:
            self._recorded.use(self._start.run.steps[self._start.at - 1])
            self._give(call, outcome["result"])

    def _answer(self, call: Part) -> None:
        known = {conversation.wire_name(tool.get("name")): tool.get("name") for tool in self._start.tools}
        call = call | {"name": known.get(call["name"]) or call["name"]}
        name, found = call["name"], self._recorded.find(call["name"], call["arguments"])
        if self._is_overridden(call):
            self._override(call)
        elif isinstance(found, Step):
            self._replay(found, call)
        elif name in self._live.stubs:
            self._recorded.stubbed(name, call["arguments"])
            self._give(call, self._live.stubs[name])
        else:
            self._add(_step_for(call))
            raise _Stopped(
                f"It stopped at step {len(self._steps)}, {name}({dumps(call['arguments'])[:200]}): {found}.",
                f"Give its result with --stub-tool {name}=JSON, or go on in your own loop with `-- COMMAND`.",
            )

    def _replay(self, recorded: Step, call: Part) -> None:
        self._recorded.use(recorded)
        self._add(replace(recorded, call_id=call["id"], started_at=datetime.now(UTC), latency_ms=0.0))
        self._new.append({"role": Role.TOOL, "parts": [told(self._start.run, recorded) | {"id": call["id"]}]})

    def _give(self, call: Part, result: Any, error: Failure | None = None) -> None:
        self._add(replace(_step_for(call), output=None if error else result, error=error, latency_ms=0.0))
        part = parts.tool_response(call["id"], result) | ({"is_error": True} if error else {})
        self._new.append({"role": Role.TOOL, "parts": [part]})

    def _add(self, step: Step) -> None:
        step.step, step.span_id, step.parent = len(self._steps) + 1, new_span_id(), self._start.parent
        step.input, step.output, step.settings = self._redactor.value(
            [step.input, step.output, step.settings]
        )
        if error := step.error:
            step.error = Failure(error.type, self._redactor.text(error.message), step.step)
        self._steps.append(step)

    def _run(self, stop: Divergence | None) -> Run:
        origin, trace_id = self._start.run, new_trace_id()
        run = Run(
            trace_id,
            replay_id(trace_id),
            origin.agent,
            origin.source,
            self._began,
            Status.OK,
            Fidelity.VIEW_ONLY,
        )
        run.origin, run.goal, run.steps = origin.trace_id, origin.goal, self._steps
        run.redactions = sorted({*origin.redactions, *self._redactor.rules})
        run.duration_ms = (datetime.now(UTC) - self._began).total_seconds() * 1000
        if stop:
            run.status, run.gaps = Status.UNKNOWN, [stop.summary]
        models = [step for step in self._steps if step.kind == Kind.MODEL]
        run.model_calls, run.tool_calls = len(models), sum(step.kind in CALLS for step in self._steps)
        run.compactions = sum(step.kind == Kind.COMPACTION and not step.error for step in self._steps)
        for member in "input_tokens", "cached_tokens", "output_tokens":
            setattr(run, member, sum_counts(*(getattr(step, member) for step in models)))
        return run


def _step_for(call: Part) -> Step:
    return Step(
        0, Kind.TOOL, call["name"], "", datetime.now(UTC), input=call["arguments"], call_id=call["id"]
    )


def _without_system(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message.get("role") not in (Role.SYSTEM, "developer")]
