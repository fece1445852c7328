"""What `verify` and `fork` decide for each effect. No process is started."""

import json
import threading

import pytest

from otel_agent_replay.model.effect import Effect, Outcome
from otel_agent_replay.model.kinds import Kind
from otel_agent_replay.model.requests import AnswerSource
from otel_agent_replay.model.span import Span
from otel_agent_replay.replay.compare import Difference
from otel_agent_replay.replay.continuation import (
    CallModel,
    ContinuationPolicy,
    FollowRecording,
    GiveOutcome,
    HaltAttempt,
    PerformGuarded,
    RejectOptions,
    RunUnguarded,
    ServeAnswer,
    spare_answers,
)
from otel_agent_replay.replay.matcher import Matcher
from otel_agent_replay.replay.policy import AttemptRules, Continuation, Fork
from otel_agent_replay.replay.report import ReportFile
from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire.effects import RecordedEffect

ROOT = "root"


def effect(kind, name="x", **request):
    return Effect(kind, name, request)


def model(text):
    return effect(Kind.MODEL, "gpt-4o", text=text)


def tool(name, **request):
    return effect(Kind.TOOL, name, **request)


def earlier_span(span_id, performed, *, source=None, parent="their root"):
    """Return an effect's span in the recording of an earlier attempt."""
    attributes = {
        names.KIND: performed.kind,
        names.NAME: performed.name,
        names.REQUEST: json.dumps(performed.request),
        names.DETAILS: json.dumps({"live": source} if source else {}),
        names.OUTCOME: json.dumps({"value": None, "end": "complete"}),
    }
    return Span("earlier", span_id, parent, performed.name, 0, 1, attributes=attributes)


def compare(recorded, actual, *, commit):
    is_same = (recorded.name, recorded.request) == (actual.name, actual.request)
    return None if is_same else Difference((), recorded, actual)


class Attempt:
    """A policy over a recording, whose step N has the span id "N"."""

    def __init__(self, report, effects, *, earlier=(), run_tools=(), **rules):
        self.steps = [
            RecordedEffect(Span("trace", str(number), ROOT, each.name, number), each, Outcome(), "")
            for number, each in enumerate(effects, 1)
        ]
        numbers = {step.span.span_id: int(step.span.span_id) for step in self.steps}
        self.recording = Matcher(self.steps, compare, report, steps=numbers, lock=threading.RLock())
        self.spare = spare_answers([Continuation(list(earlier), "their root")])
        self.policy = ContinuationPolicy(
            AttemptRules(**rules),
            recording=self.recording,
            spare=Matcher(self.spare, compare, report, steps={}, lock=threading.RLock()),
            root_scope=ROOT,
            run_tools=run_tools,
        )

    def decide(self, actual, scope=ROOT):
        return self.policy.decide(actual, self.recording.take(scope, actual, ""), scope=scope, lane="")


@pytest.fixture
def attempt(tmp_path):
    (tmp_path / "claims").mkdir()
    return lambda *effects, **options: Attempt(ReportFile(str(tmp_path)), effects, **options)


@pytest.fixture
def past_the_recording(attempt):
    """Like `attempt`, after every recorded step and then a live model call."""

    def start(*effects, **options):
        started = attempt(*effects, live=True, **options)
        assert [started.decide(each) for each in effects] == [FollowRecording()] * len(effects)
        assert not started.policy.has_left_recording
        assert started.decide(model("new")) == CallModel({})
        assert started.policy.has_left_recording
        return started

    return start


@pytest.mark.parametrize("kind", [Kind.MODEL, Kind.TOOL, Kind.HTTP, Kind.APPROVAL, Kind.RETRIEVAL])
def test_offline_an_unrecorded_effect_is_left_to_diverge(attempt, kind):
    offline = attempt()
    assert offline.decide(effect(kind)) == FollowRecording()
    assert not offline.policy.has_left_recording


@pytest.mark.parametrize(
    ("kind", "decision"),
    [
        (Kind.MODEL, CallModel({})),
        (Kind.APPROVAL, PerformGuarded(AnswerSource.ASKED)),
        (Kind.HTTP, FollowRecording()),
        (Kind.PROCESS, FollowRecording()),
        (Kind.TOOL, FollowRecording()),
    ],
)
def test_only_model_calls_and_approvals_go_live(attempt, kind, decision):
    live = attempt(live=True)
    assert live.decide(effect(kind)) == decision
    assert live.policy.has_left_recording == (decision != FollowRecording())


@pytest.mark.parametrize("kind", [Kind.HTTP, Kind.PROCESS, Kind.MCP, Kind.TOOL])
def test_past_the_recording_an_identical_request_is_answered_again(past_the_recording, kind):
    live = past_the_recording(effect(kind, id=1), effect(kind, id=1))
    assert live.decide(effect(kind, id=1)) == ServeAnswer(AnswerSource.AGAIN, live.steps[1])
    assert live.decide(effect(kind, id=2)) == HaltAttempt()


@pytest.mark.parametrize(
    ("kind", "decision"),
    [
        (Kind.APPROVAL, PerformGuarded(AnswerSource.ASKED)),
        (Kind.CONNECTION, HaltAttempt()),
        (Kind.VERIFICATION, PerformGuarded(AnswerSource.OBSERVED)),
    ],
)
def test_other_answers_are_never_reused(past_the_recording, kind, decision):
    assert past_the_recording(effect(kind)).decide(effect(kind)) == decision


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ({"stubs": {"mail": 7}}, GiveOutcome(AnswerSource.STUB, {"result": 7})),
        ({"allowed": ["mail"]}, RunUnguarded()),
        ({"run_tools": ["mail"]}, PerformGuarded(AnswerSource.RUN)),
    ],
)
def test_offline_a_tools_options_apply_only_after_the_last_step(attempt, options, decision):
    offline = attempt(tool("mail", to="ada"), **options)
    assert offline.decide(tool("mail", to="bob")) == FollowRecording()
    offline.decide(tool("mail", to="ada"))
    assert not offline.policy.has_left_recording
    assert offline.decide(tool("mail", to="bob")) == decision
    assert offline.policy.has_left_recording


def test_an_allowed_tool_that_the_recording_answers_runs_only_if_it_must(attempt):
    offline = attempt(tool("mail"), tool("mail"), allowed=["mail"], run={"2": "the run failed in it"})
    assert [offline.decide(tool("mail")) for _ in range(2)] == [FollowRecording(), RunUnguarded()]
    assert not offline.policy.has_left_recording


def test_an_mcp_tool_never_runs(past_the_recording):
    live = past_the_recording(allowed=["mail"], run_tools=["search"])
    assert isinstance(live.decide(tool("mail", mcp={})), RejectOptions)
    assert live.decide(tool("search", mcp={})) == HaltAttempt()


def test_a_fork_asks_the_model_again_from_its_step_on(attempt):
    steps = model("a"), model("b"), tool("search"), model("c")
    fork = attempt(*steps, live=True, fork=Fork(2, request={"model": "o3"}))
    assert fork.decide(model("too early")) == FollowRecording()
    changed = CallModel({"model": "o3"})
    assert list(map(fork.decide, steps)) == [FollowRecording(), changed, FollowRecording(), changed]


def test_an_injected_outcome_holds_for_retries_of_that_call_only(attempt):
    fork = attempt(tool("pay", id=1), tool("pay", id=2), fork=Fork(1, outcome={"error": "down"}))
    injected = GiveOutcome(AnswerSource.INJECTED, {"error": "down"})
    assert [fork.decide(tool("pay", id=n)) for n in (1, 1, 2)] == [injected, injected, FollowRecording()]


def test_a_spare_answer_is_served_once_and_before_going_live(attempt):
    earlier = [earlier_span("a", model("old")), earlier_span("b", model("new"), source="model")]
    live = attempt(earlier=earlier, live=True)
    [spare] = live.spare
    assert live.decide(model("new")) == ServeAnswer(AnswerSource.STORED, spare, is_spare=True)
    assert live.decide(model("new")) == CallModel({})


def test_a_spare_tool_that_ran_runs_again_with_its_inner_effects_served(attempt):
    fetch = effect(Kind.HTTP)
    earlier = [earlier_span("a", tool("search"), source="run"), earlier_span("b", fetch, parent="a")]
    offline = attempt(earlier=earlier)
    search, inner = offline.spare
    assert offline.decide(tool("search")) == PerformGuarded(AnswerSource.RUN, search, is_spare=True)
    assert offline.decide(fetch) == HaltAttempt()
    assert offline.decide(fetch, scope="a") == ServeAnswer(AnswerSource.STORED, inner, is_spare=True)


def test_a_pure_tool_runs_only_past_the_recording(attempt):
    live = attempt(tool("total"), live=True, pure={"1"})
    [total] = live.steps
    live.decide(tool("total"))
    assert live.policy.reason_to_run(total) is None
    live.decide(model("new"))
    assert live.decide(tool("total")) == PerformGuarded(AnswerSource.AGAIN, total)


def test_a_tool_is_optional_until_its_code_is_known_to_have_changed(attempt):
    offline = attempt(tool("total"), tool("mail"), run={"1": "why", "2": "why"}, served={"mail"})
    policy, (total, mail) = offline.policy, offline.steps
    assert (policy.reason_to_run(total), policy.reason_to_run(mail)) == ("why", None)
    assert policy.is_optional(total) and not policy.is_optional(mail)
    policy.require_run(total)
    assert not policy.is_optional(total)
