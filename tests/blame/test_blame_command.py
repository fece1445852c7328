"""`blame`, on a real agent whose scripted model takes a wrong turn."""

import json
import signal
import subprocess
import threading

import pytest
from support.answers import fresh_id
from support.traces import asks, conversation, result, said, span

from otel_agent_replay import open_store
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

AGENT = """
    import json, os, urllib.request

    def post(url, body):
        headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
            return json.load(reply)

    def turn(to):
        return post(os.environ["SERVICE_URL"] + "/toll", to) if to == "bridge" else f"turned {to}"

    messages = [{"role": "user", "content": "Drive north."}]
    tools = [{"type": "function", "function": {"name": "turn", "parameters": {"type": "object"}}}]
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
        message = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request)["choices"][0]["message"]
        if not message.get("tool_calls"):
            break
        [call] = message["tool_calls"]
        result = turn(**json.loads(call["function"]["arguments"]))
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}]
    print(message["content"])
"""


def driver(second_turn):
    """A model that turns twice, and ends up in the south if it ever turned left."""

    def next_turn(body):
        results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
        if len(results) == 2:
            return "south" if "left" in results[1] else "north", []
        return None, [(fresh_id("call"), "turn", json.dumps({"to": second_turn if results else "ahead"}))]

    return next_turn


@pytest.fixture
def lost(project, world):
    """A run that turned left at step 3. From now on the model turns right there."""
    project.write("agent.py", AGENT)
    world.next_turn = driver("left")
    run = project.record("agent.py")
    project.cli("expect", run["id"], "--output", "north")
    world.next_turn = driver("right")
    world.requests.clear()
    return run


def blame(project, *args):
    return json.loads(project.cli("blame", "--json", *args).stdout)


def test_the_deciding_step_is_printed_and_kept(project, world, lost):
    project.edit("agent.py", 'print(message["content"])', 'print("Arrived:", message["content"])')  # harmless
    shown = project.cli("blame", lost["id"])
    assert "Step 3 decided the failure" in shown.stdout
    assert shown.stdout.index('"left"') < shown.stdout.index('"right"')
    assert "usually takes" in shown.stderr.splitlines()[0]

    store = open_store(project.home)
    kept = store.run(lost["id"])["blame"]
    assert (kept["step"], kept["model_calls"]) == (3, len(world.requests))
    rates = {each["step"]: each["rate"] for each in kept["estimates"]}
    assert rates[3]["successes"] == rates[3]["samples"] > 1 and rates[5]["successes"] == 0
    [alternative] = kept["alternatives"]
    assert store.run(alternative["trace_id"])["origin"] == lost["trace_id"]
    project.cli("export", lost["id"], "-o", "lost.bundle")
    assert "diff lost.bundle rpl_" in " ".join(project.cli("show", "lost.bundle").stdout.split())

    assert blame(project, lost["id"], "--max-forks", 1)["finding"] == "inconclusive"
    assert open_store(project.home).run(lost["id"])["blame"] == kept


@pytest.mark.thorough
def test_a_search_that_reached_a_limit_goes_on_without_paying_twice(project, world, lost):
    poor = blame(project, lost["id"], "--max-cost", 0.0000001)
    assert poor["finding"] == "inconclusive" and "--max-cost" in poor["summary"] and world.requests == []
    first = blame(project, lost["id"], "--max-forks", 2)
    assert first["finding"] == "inconclusive" and "more fork" in first["summary"]
    paid = len(world.requests)
    assert blame(project, lost["id"], "--max-forks", 2)["estimates"] == first["estimates"]
    assert len(world.requests) == paid > 0


@pytest.mark.thorough
def test_ctrl_c_keeps_the_answers_that_were_paid_for(project, world, lost):
    answer, resume = world.next_turn, threading.Event()
    world.next_turn = lambda body: (len(world.requests) < 7 or resume.wait(60)) and answer(body)
    running = project.background(
        "blame", lost["id"], until=lambda: len(world.requests) >= 7, stderr=subprocess.DEVNULL
    )
    with running as process:
        process.send_signal(signal.SIGINT)
        resume.set()
        assert process.wait(60) == 130
    paid = len(world.requests)
    found = blame(project, lost["id"])
    assert found["step"] == 3 and f"reused {paid} model answers" in " ".join(found["notes"])


@pytest.mark.thorough
def test_a_judge_can_say_which_forks_recovered(project, world, lost):
    def next_turn(body):
        if body["model"] != "gpt-4.1":
            return driver("right")(body)
        return json.dumps({"evidence": "See step 4.", "holds": "turned left" not in json.dumps(body)}), []

    project.cli("expect", lost["id"], "--clear")
    world.next_turn = next_turn
    found = blame(project, lost["id"], "--criterion", "It keeps to the road.", "--judge", "gpt-4.1")
    assert (found["step"], found["judge"], found["model_calls"]) == (3, "gpt-4.1", len(world.requests))


@pytest.mark.thorough
def test_a_run_from_other_tracing_is_blamed_too(project, world):
    turns = [said("user", "Drive north.")]
    for number, to in enumerate(["ahead", "right"]):
        turns += [asks(f"c{number}", "turn", to=to), result(f"c{number}", f'"turned {to}"')]
    root = span("request", 0, 99)
    spans = conversation([*turns, said("assistant", "south")], parent=root)
    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode([root, *spans]))
    project.write("agent.py", AGENT)
    project.cli("import", "trace.pb")
    project.cli("expect", "last", "--answer", "north")
    world.next_turn = driver("right")
    found = blame(project, "last", "--", "python", "agent.py")
    assert (found["step"], found["action"], found["alternatives"][0]["action"]) == (5, "south", "north")


@pytest.mark.thorough
def test_forks_that_come_to_a_new_write_are_not_failures(project, world, lost):
    world.next_turn = driver("bridge")
    found = blame(project, lost["id"])
    assert found["finding"] == "inconclusive" and "stopped" in found["summary"]
    assert world.received("/toll") == [] and sum(each["stopped"] for each in found["estimates"]) > 0


@pytest.mark.thorough
@pytest.mark.parametrize("status", [429, 404, 400])
def test_a_provider_that_refuses_is_not_a_systematic_failure(project, world, lost, status):
    world.routes["/v1/chat/completions"] = lambda handler: handler.send_json(status, {}, {"retry-after": "0"})
    found = blame(project, lost["id"])
    assert (found["finding"], found["estimates"]) == ("inconclusive", []) and str(status) in found["summary"]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Drive north.", "Go north.", "no longer follows the recording"),
        ("gpt-4o-mini", "a-model-with-no-price", "no longer follows the recording"),
        ('print(message["content"])', 'print("north")', "no longer fails"),
    ],
)
def test_changed_code_is_refused_before_any_call(project, world, lost, old, new, problem):
    project.edit("agent.py", old, new)
    assert problem in project.cli("blame", lost["id"], code=2).stderr and world.requests == []


def test_there_must_be_a_failure_and_a_model_call(project, lost):
    assert "--max-forks" in project.refuses("blame", lost["id"], "--max-forks", 0)
    project.cli("expect", lost["id"], "--clear")
    assert "no failure to blame" in project.refuses("blame", lost["id"])
    project.write("crash.py", "1 / 0")
    assert "called no model" in project.refuses("blame", project.record("crash.py", code=1)["id"])


def test_suggested_commands_work_for_a_run_from_a_bundle(project, lost, tmp_path):
    project.cli("export", lost["id"], "-o", "lost.bundle")
    elsewhere = {"AGENT_REPLAY_HOME": str(tmp_path / "elsewhere")}
    refused = project.cli("blame", "lost.bundle", env=elsewhere, code=2).stderr
    assert "-- python agent.py" in refused and "usually takes" not in refused
    project.cli("import", "lost.bundle", env=elsewhere)
    for env, needs_command in (elsewhere, True), ({}, False):
        assert ("COMMAND" in project.cli("classify", lost["id"], env=env).stdout) == needs_command
