"""Two outcomes are compared, shown and stored."""

import json

import pytest

from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.model.kinds import Kind
from otel_agent_replay.verify.outcome import Action, Behaviour, Scope
from otel_agent_replay.verify.outcome_diff import compare
from otel_agent_replay.wire.attributes import OUTPUT

CHECK, PAY = (
    Action(Kind.TOOL, "check", ""),
    Action(Kind.HTTP, "POST /pay", '{"cents": 5}', "pay", writes=True),
)


def behaviour(*actions, printed="", **others):
    return Behaviour(list(actions), scopes=[Scope("", {OUTPUT: json.dumps({"text": printed})})], **others)


def test_order_counts_unless_the_steps_ran_side_by_side():
    assert compare(behaviour(CHECK, PAY), behaviour(PAY, CHECK)).lines
    assert not compare(behaviour(CHECK, PAY, is_concurrent=True), behaviour(PAY, CHECK)).lines
    twice = compare(behaviour(CHECK, PAY, is_concurrent=True), behaviour(PAY, CHECK, PAY))
    assert twice.has_new_write and twice.lines == ['+ request in pay: POST /pay {"cents": 5}']


def test_a_diff_is_brief_and_shows_where_a_long_line_differs():
    old, new = (Action(Kind.TOOL, "send", "x" * 900 + end) for end in ("Ann", "Bob"))
    lines = compare(behaviour(old), behaviour(new, printed="".join(f"row {n}\n" for n in range(50)))).lines
    assert lines[0].endswith("xAnn") and lines[1].endswith("xBob") and lines[-1] == "+ stdout: … and 42 more"
    assert len(lines) == 11 and max(map(len, lines)) < 170


def test_a_stored_outcome_comes_back_the_same():
    stored = behaviour(CHECK, PAY, printed="Paid\n", files=[{"path": "a", "verb": "write", "digest": "1"}])
    assert Behaviour.from_json(json.loads(json.dumps(stored.to_json()))) == stored


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 2},
        {"actions": [{}]},
        {"files": [{"path": 1}]},
        {"scopes": [{"name": "", "output": {OUTPUT: "["}}]},
    ],
)
def test_a_damaged_one_is_refused(damage):
    with pytest.raises(AgentReplayError, match="damaged"):
        Behaviour.from_json(behaviour(PAY).to_json() | damage)
