"""A verdict says what is true, and its advice leads somewhere."""

import pytest
from support.fixes import LOOP, commit
from support.traces import asks, conversation, said, span
from support.world import call, say

from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf


def test_the_advice_for_a_renamed_tool_leads_to_an_acceptance(project):
    project.write("agent.py", "import otel_agent_replay\n@otel_agent_replay.tool\ndef pay(): return 1\npay()")
    project.record("agent.py")
    project.write("agent.py", project.read("agent.py").replace("pay(", "settle("))
    assert "add --live" in project.offline("verify", "last", code=1).stderr
    assert "--live --accept" in project.offline("verify", "last", "--live", code=1).stderr
    project.offline("verify", "last", "--live", "--accept")
    project.offline("verify", "last")


def test_an_error_whose_class_the_trace_lacks_is_no_new_failure(project):
    error = "Error", "'address'"
    root = span("request", 0, 99, error=error)
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ship", "gen_ai.tool.call.id": "c1"}
    spans = [root, *conversation([said("user", "Ship it"), asks("c1", "ship")], parent=root)]
    spans.append(span("ship", 5, 6, call, parent=root, error=error))
    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode(spans))
    project.write("lib.py", LOOP)
    project.write(
        "agent.py", "from lib import loop\ndef ship(): {}['address']\nloop('Ship it', {'ship': ship})"
    )
    project.cli("import", "trace.pb")
    verdict = project.offline("verify", "last", "--", "python", "agent.py", code=1).stderr
    assert "It still fails: KeyError: 'address'" in verdict


def import_failure_with_no_tool_span(project, tool):
    """The trace ends with a model that asks for `ship`, and an error that has no class or stack."""
    root = span("request", 0, 99, error=("Error", "'address'"))
    spans = [root, *conversation([said("user", "Ship it"), asks("c1", "ship")], parent=root)]
    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode(spans))
    project.write("lib.py", LOOP)
    project.write("agent.py", f"from lib import *\ndef ship(): {tool}\nloop('Ship it', {{'ship': ship}})")
    project.cli("import", "trace.pb")


def verdict_on(project, *flags):
    [verdict] = project.json("verify", "last", *flags, "--", "python", "agent.py", code=None)
    return verdict["verdict"], verdict["red"], verdict["summary"]


def test_a_tool_that_the_trace_lacks_is_run_to_show_the_failure(project):
    import_failure_with_no_tool_span(project, "return {}['address']")
    commit(project)
    failed = "failed", "recorded", "It still fails: KeyError: 'address'"
    assert verdict_on(project, "--stub-tool", "ship=1") == failed
    project.edit("agent.py", "['address']", ".get('address')")
    assert verdict_on(project, "--base", "HEAD")[:2] == ("cleared", "proved")


def test_a_stop_that_may_lie_before_the_failure_clears_nothing(project, world):
    import_failure_with_no_tool_span(project, "return service('/labels', {})['address']")
    verdict, _, summary = verdict_on(project, "--stub-tool", "ship=1", "--live", "--accept")
    assert verdict == "diverged" and "cannot prove a fix" in summary and world.requests == []


def test_the_stored_diff_follows_the_users_redaction_patterns(project):
    project.env["AGENT_REPLAY_REDACT"] = r"ACME-\d+"
    project.write("agent.py", "print(1)\n")
    project.record("agent.py")
    project.write("agent.py", "print(1)  # for ACME-4711\n")
    [verdict] = project.json("verify", "last")
    assert "# for __REDACTED_" in verdict["diff"] and "4711" not in verdict["diff"]


@pytest.mark.thorough
def test_old_code_that_was_run_is_not_asked_for(project, world):
    world.turns = [call("refund"), say("Refunded")]
    project.write("lib.py", LOOP)
    project.write(
        "agent.py", "from lib import loop\ndef refund(): return 'done'\nprint(loop('Go', {'refund': refund}))"
    )
    project.record("agent.py")
    project.cli("expect", "last", "--output", "Refused")
    project.edit("agent.py", "'done'", "'not allowed'")
    world.turns[-1] = say("Refused")
    verdict = project.cli("verify", "last", "--live", "--accept").stderr
    assert "only the recorded ones test it" in verdict and "--base" not in verdict
