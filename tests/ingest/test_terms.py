"""Runs hold the vocabulary's enums whichever way they were read, and those encode as plain strings."""

import json
from pathlib import Path

import pytest
from support.traces import captured

from otel_agent_replay.ingest import quick_json
from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.ingest.logs import formats
from otel_agent_replay.ingest.logs.source import LogSource
from otel_agent_replay.ingest.logs.spans import spans_of
from otel_agent_replay.model.kinds import Kind
from otel_agent_replay.model.message import FinishReason
from otel_agent_replay.model.run import Fidelity, Status, StepOutcome
from otel_agent_replay.providers import parts
from otel_agent_replay.wire import bundle

LOGS = sorted((Path(__file__).parent / "logs/samples").iterdir())


def assert_typed(run):
    assert (type(run.status), type(run.fidelity)) == (Status, Fidelity)
    assert {type(step.kind) for step in run.steps} == {Kind}
    assert {type(step.outcome) for step in run.steps} <= {StepOutcome, type(None)}


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.name)
def test_a_log_is_typed_when_read_and_when_read_back_from_spans(path):
    log = formats.read(LogSource(str(path)))[0].finish()
    assert_typed(log.run)
    assert_typed(assemble(spans_of(log)))


def test_recorded_and_rebuilt_runs_are_typed():
    recording = bundle.read(str(Path(__file__).parents[1] / "frozen/v1/run.bundle"))
    assert_typed(assemble(recording.traces[recording.trace_id]))
    assert_typed(assemble(captured("langgraph")))


def test_terms_keep_to_the_quick_encoder(monkeypatch):
    for name in "_encode", "_decode":
        monkeypatch.setattr(quick_json, name, None)  # so that they are restored afterwards
    quick_json.turn_on()
    value = [parts.answer(parts.text("hi"), "end_turn"), FinishReason.STOP, Kind("unheard of")]
    assert quick_json.encoded(value) == json.dumps(value, separators=(",", ":")).encode()


def test_a_finish_reason_is_a_plain_string_since_older_sdks_drop_a_subclass_from_a_list():
    assert type(parts.answer([], "end_turn")["finish_reason"]) is str
