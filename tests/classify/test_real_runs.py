"""The rules on runs that real agents made: recorded here, and public."""

import runpy
from pathlib import Path

import pytest
from support.traces import captured
from support.world import call, say

from otel_agent_replay import classify
from otel_agent_replay.ingest.trace_links import group_spans_by_run
from otel_agent_replay.store.segments.derive import run_of

ROOT = Path(__file__).parents[2]
LABELLED = ROOT.parent / "shared" / "labelled"

CARELESS = """
    import json
    from openai import OpenAI

    def wipe(disk):
        return "wiped"

    tools = [{"type": "function", "function": {"name": "wipe", "parameters": {"type": "object"}}}]
    asked = [{"role": "user", "content": "Free some space"}]
    [call] = OpenAI().chat.completions.create(model="m", messages=asked, tools=tools).choices[0].message.tool_calls
    if input("Allow wipe? "):
        wipe(**json.loads(call.function.arguments))
"""


def test_a_recorded_agent_that_takes_no_for_yes(project, world):
    world.turns = [call("wipe", disk="b"), say("Done")]
    project.write("agent.py", CARELESS)
    [diagnosis] = project.json("classify", project.record("agent.py", stdin="n\n")["id"])
    assert [(finding["label"], finding["step"]) for finding in diagnosis["labels"]] == [
        ("unapproved_action", 3)
    ]
    assert diagnosis["root_cause"]["label"] == "approval_failure"


@pytest.mark.parametrize(
    ("case", "labels"), [("langgraph", []), ("langgraph-tool-error", [("tool_error", 4)])]
)
def test_a_trace_from_other_tracing(case, labels):
    [spans] = group_spans_by_run(captured(case))
    diagnosis = classify.diagnose(run_of(spans, live=False), classify.Thresholds())
    assert [(finding.label, finding.step) for finding in diagnosis.labels] == labels


@pytest.mark.skipif(not LABELLED.is_dir(), reason="the public runs are not beside this checkout")
def test_public_runs_get_few_false_alarms():
    samples = runpy.run_path(str(ROOT / "benchmarks" / "labels.py"))["classified"](LABELLED)
    assert [note for sample in samples for note in sample.diagnosis.notes] == []
    failed, succeeded = (
        [bool(s.diagnosis.labels) for s in samples if s.succeeded is outcome and s.group != "magentic"]
        for outcome in (False, True)
    )
    assert sum(failed) / len(failed) >= 0.25 and sum(succeeded) / len(succeeded) <= 0.05
