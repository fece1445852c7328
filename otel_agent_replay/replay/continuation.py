"""Decides what `verify` and `fork` do with an effect, where a plain replay would answer it or diverge.

The policy only returns a decision. `Replayer` carries it out.

An attempt follows the recording until a fork's step, or until the first effect that is answered from
somewhere else. From then on it has "left the recording". Each answer from elsewhere is recorded with its
`AnswerSource`, so that a later attempt can reuse it offline. Those are that attempt's "spare" answers.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..model.effect import Effect, End
from ..model.kinds import Kind
from ..model.requests import AnswerSource, HttpRequest
from ..wire.effects import RecordedEffect, read_effects
from . import invented
from .changed_request import changed_request
from .compare import Difference
from .matcher import ExpectedEffect, Matcher
from .policy import AttemptRules, Continuation

# Stands in for the parent span of a spare answer, which may then be matched in any scope.
_ANY_SCOPE = "spare"


@dataclass(frozen=True)
class FollowRecording:
    """Do what a plain replay does: serve the recorded answer, or diverge if there is none."""


@dataclass(frozen=True)
class ServeAnswer:
    """Serve the answer of another effect: a spare one, or an identical one from the recording."""

    source: AnswerSource
    recorded: RecordedEffect
    is_spare: bool = False


@dataclass(frozen=True)
class GiveOutcome:
    """Answer a tool with what the user gave: a stub, or the result or error that a fork injects."""

    source: AnswerSource
    outcome: dict[str, Any]  # has `result` or `error`


@dataclass(frozen=True)
class PerformGuarded:
    """Give no answer, so that the hook runs the tool or asks the person. The guard stays on."""

    source: AnswerSource
    recorded: RecordedEffect | None = None  # an earlier call of the tool, which answers the effects inside it
    is_spare: bool = False


@dataclass(frozen=True)
class RunStubbed:
    """Run a tool under the guard until an effect that nothing answers, and then give it its stub."""

    stub: dict[str, Any] | RecordedEffect  # the user's `result`, or an earlier call that was given one
    is_certain: bool  # False for a recorded call, which needs no stub while it follows the recording
    recorded: RecordedEffect | None = None  # the call that answers the effects inside it


@dataclass(frozen=True)
class RunUnguarded:
    """Run a tool for real, with the guard lifted."""


@dataclass(frozen=True)
class CallModel:
    """Go live: send the request to the real model."""

    changes: dict[str, Any]  # what a fork changes in the request


@dataclass(frozen=True)
class HaltAttempt:
    """End the attempt, which has left the recording and needs an answer that nothing can give."""


@dataclass(frozen=True)
class RejectOptions:
    """End the attempt with no verdict, because the options ask for something that cannot be done."""

    message: str


ContinuationDecision = (
    FollowRecording
    | ServeAnswer
    | GiveOutcome
    | PerformGuarded
    | RunStubbed
    | RunUnguarded
    | CallModel
    | HaltAttempt
    | RejectOptions
)


class ContinuationPolicy:
    """The decisions for one run of one attempt. Its methods list the rules in order of precedence."""

    def __init__(
        self,
        rules: AttemptRules,
        *,
        recording: Matcher,
        spare: Matcher,
        root_scope: str,
        run_tools: Collection[str] = (),
    ) -> None:
        """`root_scope` is the span that the run's steps are under. `run_tools` is from `--run-tool`."""
        self._rules, self._recording, self._spare = rules, recording, spare
        self._root_scope, self._run_tools = root_scope, run_tools
        self._optional_calls: set[str] = set()  # by recorded span
        # Live answers by id. The provider has not stored them, so a request for one is answered from here.
        self.retrievable: dict[str, RecordedEffect] = {}
        self.has_left_recording = False
        # Code that is to end as the recording did, as the old code is, must not go on past it.
        self._runs_new_code = rules.runs_new_code and not rules.interrupts

    def decide(
        self, effect: Effect, recorded: RecordedEffect | None, *, scope: str, lane: str
    ) -> ContinuationDecision:
        """Return what to do with `effect`, whose match in the recording, if it has one, is `recorded`.

        `scope` is the recorded span that the effect lies within. A spare answer is returned only once.
        """
        if (fork := self._rules.fork) and fork.at is not None:
            if self._is_before_step(fork.at, recorded):
                return FollowRecording()
            self.has_left_recording = True
        elif fork and (self.overridden_part(effect) if recorded else not effect.background):
            self.has_left_recording = True
        if effect.kind == Kind.TOOL:
            return self._decide_tool(effect, recorded, scope, lane)
        return self._decide_other(effect, recorded, scope, lane)

    def overridden_part(self, effect: Effect) -> Difference | None:
        """Return the first thing that the fork changes in a model call, or None if it changes nothing."""
        fork = self._rules.fork
        return changed_request(effect, fork.request) if fork and effect.kind == Kind.MODEL else None

    def _asks_again(self, effect: Effect) -> bool:
        """True if a fork has the model answer this effect, even though the recording has its answer."""
        fork = self._rules.fork
        if not fork or effect.kind != Kind.MODEL:
            return False
        return fork.at is not None or self.overridden_part(effect) is not None

    def _is_before_step(self, step: int, recorded: RecordedEffect | None) -> bool:
        if recorded:
            recorded_step = self._recording.step_of(recorded)
            return recorded_step is None or recorded_step < step
        return not self.has_left_recording and self._recording.has_steps_left(self._root_scope, before=step)

    def _decide_other(
        self, effect: Effect, recorded: RecordedEffect | None, scope: str, lane: str
    ) -> ContinuationDecision:
        rules, traits = self._rules, effect.kind.traits
        if recorded and not self._asks_again(effect):
            return FollowRecording()
        if recorded is None and (spare := self._take_spare(effect, scope, lane)):
            source = spare.effect.details.get("live")
            kept = source if source in (AnswerSource.BORROWED, AnswerSource.READ) else AnswerSource.STORED
            return ServeAnswer(AnswerSource(kept), spare, is_spare=True)
        if retrieved := self._retrieved_answer(effect):
            return ServeAnswer(AnswerSource.AGAIN, retrieved)
        if rules.live and traits.may_go_live:
            self.has_left_recording = True
            if effect.kind == Kind.MODEL:
                return CallModel(rules.fork.request if rules.fork else {})
            if rules.is_unattended:
                return HaltAttempt()
            return PerformGuarded(AnswerSource.ASKED)  # an approval covers one action, so it is never reused
        if self._runs_new_code and effect.details.get("python") and self._is_past_the_end():
            self.has_left_recording = True
            return PerformGuarded(AnswerSource.RUN)
        if not self.has_left_recording:
            return FollowRecording()
        if not traits.needs_answer:
            return PerformGuarded(AnswerSource.OBSERVED)
        may_repeat = traits.is_repeatable and not (rules.is_unattended and is_write(effect))
        identical = self._recording.last_identical(effect) if may_repeat else None
        if identical and invented.fits(identical.outcome, effect):
            return ServeAnswer(AnswerSource.AGAIN, identical)
        return HaltAttempt()

    def _is_past_the_end(self) -> bool:
        return self.has_left_recording or not self._recording.has_steps_left(self._root_scope)

    def _retrieved_answer(self, effect: Effect) -> RecordedEffect | None:
        if effect.kind != Kind.HTTP or not self.retrievable:
            return None
        request = effect.request_as(HttpRequest)
        url = urlsplit(request["url"])
        if request["method"] != "GET" or "stream=true" in url.query:
            return None
        return self.retrievable.get(url.path.rpartition("/")[2])

    def _decide_tool(
        self, effect: Effect, recorded: RecordedEffect | None, scope: str, lane: str
    ) -> ContinuationDecision:
        rules, name = self._rules, effect.name
        # Offline, an unrecorded call in the middle of the recording is a divergence, whatever the options.
        may_leave = self.has_left_recording or (
            recorded is None and (rules.live or not self._recording.has_steps_left(self._root_scope))
        )
        if injected := self._injected_outcome(effect):
            return GiveOutcome(AnswerSource.INJECTED, injected)
        can_run = self._runs_new_code and has_code(effect) and name not in rules.served
        must_run = recorded is not None and bool(rules.run.get(recorded.span.span_id))
        if name in rules.stubs and (may_leave or (must_run and name in rules.served)):
            self.has_left_recording = True
            stub = {"result": rules.stubs[name]}
            if can_run:
                return RunStubbed(stub, True, recorded or self._take_spare(effect, scope, lane))
            return GiveOutcome(AnswerSource.STUB, stub)
        runs_anyway = must_run or (recorded is not None and name in self._run_tools)
        if name in rules.allowed and (may_leave or runs_anyway):
            if effect.is_mcp_tool:
                return RejectOptions(
                    f"{name} is in an MCP server, which a replay does not start. Use --stub-tool."
                )
            if recorded is None:
                self.has_left_recording = True
            return RunUnguarded()
        if recorded:
            if can_run and name in rules.stubs and recorded.span.span_id in rules.run:
                return RunStubbed({"result": rules.stubs[name]}, False, recorded)
            return FollowRecording()
        if spare := self._take_spare(effect, scope, lane):
            source = AnswerSource(str(spare.effect.details.get("live", AnswerSource.STORED)))
            if can_run and source == AnswerSource.STUB:
                return RunStubbed(spare, True, spare)
            if can_run:
                self._optional_calls.add(spare.span.span_id)
            if can_run or (source == AnswerSource.RUN and name not in rules.served):
                return PerformGuarded(AnswerSource.RUN, spare, is_spare=True)
            return ServeAnswer(source, spare, is_spare=True)
        if may_leave and name in self._run_tools and has_code(effect):
            self.has_left_recording = True
            return PerformGuarded(AnswerSource.RUN)
        fork_runs_it = rules.allow_reads or (rules.is_unattended and name not in rules.served)
        may_run = can_run or (rules.fork is not None and fork_runs_it and has_code(effect))
        if not (self.has_left_recording or (may_leave and may_run)):
            return FollowRecording()
        self.has_left_recording = True
        if (
            identical := self._recording.last_identical(effect)
        ) and identical.span.span_id not in rules.writes:
            if self.reason_to_run(identical) is not None:
                return PerformGuarded(AnswerSource.AGAIN, identical)
            return ServeAnswer(AnswerSource.AGAIN, identical)
        return PerformGuarded(AnswerSource.RUN) if may_run else HaltAttempt()

    def _injected_outcome(self, effect: Effect) -> dict[str, Any] | None:
        """Return the fork's outcome if this is the forked call. A retry of that call gets it too."""
        fork, recording = self._rules.fork, self._recording
        if not (fork and fork.outcome):
            return None
        forked = next(recorded for recorded in recording.effects if recording.step_of(recorded) == fork.at)
        return fork.outcome if recording.is_identical(forked, effect) else None

    def next_spare(self, effect: Effect, scope: str, lane: str) -> ExpectedEffect | None:
        """Return the spare answer that was next in turn for an effect that matches none."""
        return self._spare.expected(scope, effect, lane) or self._spare.expected(_ANY_SCOPE, effect, lane)

    def _take_spare(self, effect: Effect, scope: str, lane: str) -> RecordedEffect | None:
        spare = self._spare.take(scope, effect, lane) or self._spare.take(_ANY_SCOPE, effect, lane)
        if spare:
            self.has_left_recording = True
        return spare

    # Tools that run although the recording has their answer. These are "optional": if the guard stops
    # one, the next attempt serves its recorded answer instead.

    def reason_to_run(self, recorded: RecordedEffect) -> str | None:
        """Return why this recorded tool call is to run, and mark it as optional. Return None to serve it.

        The reason is empty for a tool that only computes, which the user need not be told about.
        """
        rules, span_id, name = self._rules, recorded.span.span_id, served_key(recorded)
        is_pure = self.has_left_recording and span_id in rules.pure
        if name in rules.served or not (span_id in rules.run or is_pure):
            return None
        self._optional_calls.add(span_id)
        return rules.run.get(span_id, "")

    def require_run(self, recorded: RecordedEffect) -> None:
        """Mark a tool call as not optional, because an edit to its code has made its answer stale."""
        self._optional_calls.discard(recorded.span.span_id)

    def is_optional(self, recorded: RecordedEffect) -> bool:
        return recorded.span.span_id in self._optional_calls

    def why_not_run(self, call: RecordedEffect) -> str | None:
        """Return why a tool or Python child is answered, to follow "since". Return None for other effects."""
        effect, key = call.effect, served_key(call)
        if effect.is_mcp_tool:
            return "it is in an MCP server"
        if "traced" in effect.details and effect.kind == Kind.TOOL:
            return f"the trace does not show what it did (--run-tool {key} runs it)"
        if key in self._rules.served:
            return self._rules.why_served.get(
                key, f"it does not run here as recorded (--run-tool {key} runs it)"
            )
        if effect.details.get("python"):
            return "it was not recorded as code of the project"
        return None


def has_code(tool: Effect) -> bool:
    """True unless the tool is in another program, such as an MCP server."""
    return not (tool.is_mcp_tool or tool.details.get("is_reported"))


def is_write(effect: Effect) -> bool:
    """True if it would change the world, unlike opening a connection or a transaction."""
    return effect.changes_world and not invented.only_prepares(effect)


def served_key(call: RecordedEffect) -> str:
    """Return what stands for a tool or child in `AttemptRules.served`."""
    return call.effect.name if call.effect.kind == Kind.TOOL else call.span.span_id


def spare_answers(continuations: list[Continuation]) -> list[RecordedEffect]:
    """Return the effects that earlier attempts answered past the recording, and those inside such tools."""
    spare = []
    for continuation in continuations:
        effects = read_effects(continuation.spans)
        live_tools = {
            recorded.span.span_id
            for recorded in effects
            if recorded.effect.kind == Kind.TOOL and recorded.effect.details.get("live")
        }
        for recorded in effects:
            source = recorded.effect.details.get("live")
            is_child = source == AnswerSource.RUN and recorded.effect.kind == Kind.PROCESS
            if is_child or source in (AnswerSource.INVENTED, AnswerSource.CAPTURED):  # each is made anew
                continue
            if recorded.span.parent_id not in live_tools:
                if not source:
                    continue
                recorded.span.parent_id = _ANY_SCOPE
            # The attempt may have been stopped at this effect, which then has no answer to give. A response
            # whose body the agent never read is unfinished too, but it has begun.
            outcome = recorded.outcome
            if not recorded.damaged and outcome and (outcome.times or outcome.end != End.UNFINISHED):
                spare.append(recorded)
    return spare
