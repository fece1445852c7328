"""What a verified or forked run gets where a plain replay would answer from the recording, or diverge."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn
from urllib.parse import urlsplit

from ..hooks.lanes import lane
from ..hooks.session import Call, ReturnType, Scope, unguarded, within
from ..hooks.tools.state import is_data
from ..model.effect import Effect, Outcome
from ..model.span import Span
from ..model.verdict import Divergence
from ..record.ids import new_span_id
from ..wire.effects import RecordedEffect, read_effects
from ..wire.values import Encoder
from . import broker_client
from .answers import MatchedCall, RecordedAnswer
from .compare import Difference
from .descriptions import described
from .matcher import Matcher
from .policy import AttemptRules, raised_by
from .rebuilt import results
from .replayer import OBSERVED, Replayer

_SPARE = "spare"
_Begin = Callable[..., MatchedCall]


class ContinuationPolicy:
    """Steps that the recording did not answer are marked `live`, so that a later attempt can have them."""

    def __init__(self, replayer: Replayer, policy: AttemptRules) -> None:
        self._replayer, self._replay, self._policy = replayer, replayer.replay, policy
        self.is_free = False  # past the fork, or past the first step that the recording did not answer
        self._optional: dict[str, str] = {}  # the span of a tool that need not have run -> its name
        spare = []
        for continuation in policy.continuations:
            effects = read_effects(continuation.spans)
            live = {
                item.span.span_id
                for item in effects
                if item.effect.details.get("live") and item.effect.kind == "tool"
            }
            for item in effects:
                if item.span.parent_id in live or item.effect.details.get("live"):
                    item.span.parent_id = item.span.parent_id if item.span.parent_id in live else _SPARE
                    spare += [] if item.damaged else [item]
        for continuation in policy.continuations[:1]:
            replayer.reads.go_on_with(continuation.spans, continuation.scope, replayer.scope_id)
        self._spare = Matcher(spare, self._difference, self._replay.report)

    def begin(
        self, scope: Scope, effect: Effect, recorded: RecordedEffect | None, start_ns: int | None
    ) -> Call | None:
        """None leaves the effect to the replayer."""
        policy, step = self._policy, self._replayer.step_of(recorded)
        if fork := policy.fork:
            if recorded and (step is None or step < fork.at):
                return None
            if not (recorded or self.is_free) and self._replayer.has_steps_left(before=fork.at):
                return None
            self._go_free()
        begin = partial(self._begin, scope, effect, start_ns)
        if effect.kind == "tool":
            return self._tool(scope, effect, recorded, begin)
        if recorded and not (policy.fork and effect.kind == "model"):
            return None
        if recorded is None and (spare := self._take_spare(scope, effect)):
            return self._answered(begin("stored", spare), effect)
        if effect.kind == "model" and policy.live:
            return self._ask_the_model(effect, begin)
        if self.is_free and effect.kind in OBSERVED:
            return begin("observed")
        if effect.kind == "approval" and policy.live:  # an approval is for one action, so a person is asked
            self._go_free()
            return begin("asked")
        if (
            self.is_free
            and effect.kind in ("http", "mcp", "process")
            and (again := self._same_as_earlier(effect))
        ):
            return self._answered(begin("again", again), effect)
        return self._halt(scope, effect, start_ns) if self.is_free else None

    def why_run(self, recorded: RecordedEffect) -> str | None:
        """The reason to run a tool that the recording could answer, if there is one."""
        span_id, name = recorded.span.span_id, recorded.effect.name
        if name in self._policy.served:
            return None
        reason = self._policy.run.get(span_id) or (
            "" if self.is_free and span_id in self._policy.pure else None
        )
        if reason is not None:
            self._optional[span_id] = name
        return reason

    def before_diverging(self, scope: Scope) -> None:
        """A tool that the guard stops is answered in the next attempt, unless it had to run."""
        if isinstance(scope.parent, MatchedCall) and (
            name := self._optional.get(scope.parent.recorded.span.span_id)
        ):
            self._replay.report.add("unrunnable", name)

    def must_run(self, recorded: RecordedEffect) -> None:
        self._optional.pop(recorded.span.span_id, None)

    def _tool(
        self, scope: Scope, effect: Effect, recorded: RecordedEffect | None, begin: _Begin
    ) -> Call | None:
        policy, name = self._policy, effect.name
        may_leave = self.is_free or (
            recorded is None and (policy.live or not self._replayer.has_steps_left())
        )
        if injected := self._injection(effect):
            return self._given(begin("injected"), effect, injected)
        if may_leave and name in policy.stubs:
            self._go_free()
            self._note_stub(name)
            return self._given(begin("stub"), effect, {"result": policy.stubs[name]})
        runs_anyway = recorded and (
            recorded.span.span_id in policy.run or name in self._replay.plan.run_tools
        )
        if name in policy.allowed and (may_leave or runs_anyway):
            if "mcp" in effect.request:
                self._replay.stop(
                    f"{name} is in an MCP server, which a replay does not start. Use --stub-tool."
                )
            self._replay.note(f"The tool {name} ran for real, since --allow-tool names it.")
            if recorded:
                self._replay.report.add("allowed", recorded.span.span_id)
            else:
                self._go_free()
            return _Allowed(self._replayer, begin("allowed"))
        if recorded:
            return None
        if spare := self._take_spare(scope, effect):
            how = spare.effect.details.get("live", "stored")
            call = begin(how, spare)
            if how == "stub":
                self._note_stub(name)
            return call if how == "run" else self._answered(call, effect, final=how == "stub")
        if may_leave and name in self._replay.plan.run_tools and "mcp" not in effect.request:
            self._go_free()
            return begin("run")
        if self.is_free and (again := self._same_as_earlier(effect)):
            call = begin("again", again)
            return call if self.why_run(again) is not None else self._answered(call, effect)
        return self._halt(scope, effect, None) if self.is_free else None

    def _injection(self, effect: Effect) -> dict[str, Any] | None:
        """It holds for the rest of the run, so a call that is tried again gets the same."""
        fork, steps = self._policy.fork, self._replay.plan.steps
        if not (fork and fork.outcome):
            return None
        forked = (
            item for item in self._replayer.matcher.everything() if steps.get(item.span.span_id) == fork.at
        )
        return fork.outcome if self._is_same_call(next(forked).effect, effect) else None

    def _same_as_earlier(self, effect: Effect) -> RecordedEffect | None:
        earlier = reversed(self._replayer.matcher.everything())
        return next((item for item in earlier if self._is_same_call(item.effect, effect)), None)

    def _is_same_call(self, recorded: Effect, effect: Effect) -> bool:
        return (
            recorded.kind == effect.kind and self._replayer.difference(recorded, effect, commit=False) is None
        )

    def _take_spare(self, scope: Scope, effect: Effect) -> RecordedEffect | None:
        for under in self._replayer.scope_of(scope), _SPARE:
            with self._replayer.lock:
                if found := self._spare.take(under, effect, lane().name):
                    self._go_free()
                    self._replay.note(
                        "Steps past the recording were answered from an earlier `verify --live`."
                    )
                    return found
        return None

    def _difference(self, recorded: Effect, effect: Effect, *, commit: bool) -> Difference | None:
        """A model may have been reached at another address that day."""
        if recorded.kind != "model" or effect.kind != "model":
            return Replayer.difference(self._replayer, recorded, effect, commit=commit)
        old, new = (each.request | {"url": urlsplit(each.request["url"]).path} for each in (recorded, effect))
        return self._replay.comparer.difference(old, new, commit=commit)

    def _ask_the_model(self, effect: Effect, begin: _Begin) -> Call:
        self._go_free()
        changes = self._policy.fork.request if self._policy.fork else {}
        if changes:
            effect.details["changed"] = changes
            effect.name = changes.get("model", effect.name)
            effect.attributes["gen_ai.request.model"] = effect.name
        call = begin("model")
        headers, body = effect.sent or ({}, b"")
        question = {"url": effect.request["url"], "headers": headers, "body": body, "changes": changes}
        answer = broker_client.ask(self._replay.scratch, question | {"protocol": effect.details["protocol"]})
        if "problem" in answer:
            self._replay.stop(answer["problem"])
        if "halt" in answer:
            self._replay.halt(Divergence("unanswered", answer["halt"], advice="Raise --max-cost to go on."))
        call.recorded.outcome = Outcome(
            answer["head"], None, answer["chunks"], [0] * (len(answer["chunks"]) + 1)
        )
        return self._answered(call, effect, final=True)

    def _begin(
        self,
        scope: Scope,
        effect: Effect,
        start_ns: int | None,
        how: str,
        recorded: RecordedEffect | None = None,
    ) -> MatchedCall:
        effect.details["live"] = how
        with within(None):
            span = Span(self._replayer.recorded_id, new_span_id(), None, effect.name, 0)
        inner = self._replayer.recorder.begin(scope, effect, start_ns)
        return MatchedCall(
            self._replayer, recorded or RecordedEffect(span, effect, Outcome(), lane().name), inner
        )

    def _answered(self, call: MatchedCall, effect: Effect, *, final: bool = False) -> MatchedCall:
        traced = "traced" in call.recorded.effect.details
        call.answer = self._replayer.answer(call, effect) if traced else RecordedAnswer(self._replayer, call)
        call.answer.is_final = final
        return call

    def _given(self, call: MatchedCall, effect: Effect, given: dict[str, Any]) -> MatchedCall:
        call.answer = _Given(self._replayer, call, given, mcp="mcp" in effect.request)
        return call

    def _note_stub(self, name: str) -> None:
        self._replay.note(f"The tool {name} was stubbed, so nothing that follows vouches for it.")

    def _go_free(self) -> None:
        if not self.is_free:
            self.is_free = True
            self._replayer.reads_stdin = self._replayer.reads_stdin or self._policy.live
            self._replay.report.add("free", self._replayer.recorded_id)

    def _halt(self, scope: Scope, effect: Effect, start_ns: int | None) -> NoReturn:
        self.before_diverging(scope)
        self._replayer.recorder.begin(scope, effect, start_ns)
        summary = f"The agent asked for {described(effect)}, which the recording cannot answer."
        site = str(effect.site) if effect.site else None
        divergence = Divergence("unanswered", summary, None, None, None, described(effect), site)
        self._replay.halt(
            divergence, scope.tool.name if scope.tool else effect.name if effect.kind == "tool" else None
        )


class _Allowed(Call):
    """A tool that runs for real, and is recorded as it would be by `run`."""

    def __init__(self, replayer: Replayer, call: MatchedCall) -> None:
        super().__init__()
        self._replayer, self._call, self.span_id = replayer, call, call.span_id
        vars(self).update(opened=call.opened, chunk=call.chunk, finish=call.finish)

    def inside(self, scope: Scope) -> within:
        return unguarded(scope._replace(session=self._replayer.recorder))


class _Given(RecordedAnswer):
    """A result or an error that the user has named."""

    is_final = True

    def __init__(self, replayer: Replayer, call: MatchedCall, given: dict[str, Any], *, mcp: bool) -> None:
        super().__init__(replayer, call)
        self._given = given
        if mcp:
            said: Any = given.get("error", given.get("result"))
            whole = isinstance(said, dict) and isinstance(said.get("content"), list)
            text = [{"type": "text", "text": said if isinstance(said, str) else json.dumps(said)}]
            result = {"content": text, "isError": "error" in given, "resultType": "complete"}
            result |= {"structuredContent": said if isinstance(said, dict) else {"result": said}}
            self.outcome = Outcome({"result": Encoder(is_data).encode(result | said if whole else result)})

    def fit(self, returns: ReturnType) -> None:
        if "error" in self._given:
            self.outcome = Outcome({}, results.exception(*raised_by(self._given["error"])))
        else:
            self.outcome = Outcome(
                {"result": Encoder(is_data).encode(results.as_annotated(self._given["result"], returns))}
            )
