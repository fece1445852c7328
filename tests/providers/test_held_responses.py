"""Gemini's interactions and responses that run in the background, through the real SDKs."""

import json

import pytest
from support.project import outline

from otel_agent_replay import providers
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.providers import parts, writers
from otel_agent_replay.providers.live.history import HeldHistory

INTERACTIONS = providers.by_name("gemini.interactions")
RESPONSES = providers.by_name("openai.responses")
REFUND = """
    import json, sys, time

    def refund(order):
        print("TOOL RAN", file=sys.stderr)
        return "refunded"

    tools = [{"type": "function", "name": "refund", "parameters": {"type": "object"}}]
"""


def answer(protocol, request, name):
    """Ask for a refund, or say that it is done."""
    has_result = "refunded" in json.dumps(request["input"])
    said = parts.text("Done") if has_result else [parts.tool_call(f"call_{name}", "refund", {"order": "A1"})]
    reply = providers.ModelReply([parts.answer(said, "stop")], id=name, input_tokens=100, output_tokens=10)
    return writers.respond(protocol.name, "/", request, reply)


def serve(world, protocol, path):
    """Answer at once, or on the second poll. Like Google, give no id to an interaction that is not stored."""

    def create(handler):
        request, name = handler.received.body, f"r{len(world.requests)}"
        written = answer(protocol, request, name)
        body = b"".join(written.chunks)
        if protocol is INTERACTIONS and request.get("store") is False:
            body = body.replace(f'"id":"{name}",'.encode(), b"")
        if request.get("background"):
            waiting = json.dumps({"id": name, "status": "in_progress", "output": []}).encode()
            bodies, body = [body, waiting], waiting
            world.routes[f"{path}/{name}"] = lambda poll: poll.send(200, bodies.pop())
        handler.send(200, body, dict(written.headers)["content-type"])

    world.routes[path] = create


def test_interactions_are_model_calls_and_fork_without_stored_history(project, world):
    serve(world, INTERACTIONS, "/v1/interactions")
    run = project.round_trip(
        REFUND,
        """
        from google import genai

        client = genai.Client(api_key="dummy", http_options={"api_version": "v1"})

        def interact(**fields):
            reply = client.interactions.create(model="gemini-2.5-flash", tools=tools, **fields)
            while reply.status == "in_progress":
                reply = client.interactions.get(reply.id)
            return reply

        for options in {}, {"background": True}:
            first = interact(input="Refund A1", **options)
            [call] = first.steps
            result = {"type": "function_result", "call_id": call.id, "result": refund(**call.arguments)}
            print(interact(previous_interaction_id=first.id, input=[result], **options).output_text)

        for event in client.interactions.create(model="gemini-2.5-flash", tools=tools, input="Again", stream=True):
            if event.event_type == "step.delta":
                arguments = json.loads(event.delta.arguments)
        print(refund(**arguments))
        """,
    )
    turn = [("model", "gemini-2.5-flash"), ("tool", "refund"), ("model", "gemini-2.5-flash")]
    assert outline(run) == turn * 2 + turn[:2]
    assert (run["input_tokens"], run["output_tokens"], run["gaps"]) == (500, 50, [])

    world.requests.clear()
    forked = project.cli(
        "fork", run["id"], "--at", "3", "--system", "Be brief", "--stub-tool", 'refund="refunded"'
    )
    assert "TOOL RAN" not in forked.stderr
    sent = [request.body for request in world.requests]
    assert [len(body["input"]) for body in sent if isinstance(body["input"], list)] == [3, 3]
    assert [step["type"] for step in sent[0]["input"]] == ["user_input", "function_call", "function_result"]
    for body in sent:
        assert (body["store"], body["system_instruction"]) == (False, "Be brief")
        assert not {"previous_interaction_id", "background"} & body.keys()


def test_a_background_response_is_one_step_and_its_replay_does_not_wait(project, world):
    serve(world, RESPONSES, "/v1/responses")
    project.write(
        "agent.py",
        REFUND,
        """
        import openai, os

        client = openai.OpenAI()

        def respond(**fields):
            reply = client.responses.create(model="gpt-5", tools=tools, background=True, **fields)
            while reply.status == "in_progress":
                time.sleep(0.01)
                reply = client.responses.retrieve(reply.id)
            return reply

        first = respond(input="Refund A1")
        [call] = first.output
        result = {"type": "function_call_output", "call_id": call.call_id}
        result["output"] = refund(**json.loads(call.arguments))
        print(respond(previous_response_id=first.id, input=[result]).output_text)
        """,
    )
    run = project.record("agent.py")
    assert outline(run) == [("model", "gpt-5"), ("tool", "refund"), ("model", "gpt-5")]
    assert (run["input_tokens"], run["output_tokens"]) == (200, 20)
    assert run["steps"][2]["output"][0]["parts"] == [{"type": "text", "content": "Done"}]
    project.edit("agent.py", "0.01", "3600")
    assert "TOOL RAN" not in project.reproduces(run).stderr

    world.requests.clear()
    project.cli("fork", run["id"], "--at", "3", "--system", "Be brief")
    [sent] = world.requests
    assert (len(sent.body["input"]), sent.body["store"], "background" in sent.body) == (3, False, False)


@pytest.mark.parametrize("field", ["agent", "environment"])
def test_an_interaction_that_needs_googles_state_does_not_go_live(field):
    with pytest.raises(AgentReplayError, match="was not sent"):
        HeldHistory().stateless(INTERACTIONS, {"input": "Hi", field: "remote"}, replaces_system=False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("tool", "name", "arguments"),
    [
        ("shell", "shell", {"commands": ["ls"]}),
        ("local_shell", "local_shell", {"type": "exec", "command": ["ls"], "env": {}}),
        ("apply_patch", "apply_patch", {"type": "delete_file", "path": "a"}),
        ("computer", "computer", {"actions": [{"type": "wait"}, {"type": "screenshot"}]}),
        ("computer_use_preview", "computer", {"actions": [{"type": "wait"}]}),
        ("tool_search", "tool_search", {"query": "orders"}),
        ("video_metadata", "video_metadata", {"video_id": "v1"}),
    ],
)
def test_the_call_of_a_built_in_tool_is_written_and_read(tool, name, arguments, stream):
    request = {"model": "gpt-5", "input": "Go", "tools": [{"type": tool}], "stream": stream}
    message = parts.answer([parts.tool_call("call_1", name, arguments)], "stop")
    body = b"".join(writers.respond(RESPONSES.name, "/", request, providers.ModelReply([message])).chunks)
    assert f'"{name}_call"'.encode() in body
    assert RESPONSES.parse_reply(body, "").messages == [message]
    assert RESPONSES.parse_request("/", request).tools[0]["name"] == name


def test_a_call_that_the_provider_runs_is_no_tool_call():
    output = [
        {"type": "shell_call", "call_id": "1", "environment": {"type": "container_reference"}},
        {"type": "shell_call", "call_id": "2"},
        {"type": "shell_call_output", "call_id": "2", "output": []},
        {"type": "tool_search_call", "execution": "server"},
    ]
    [message] = RESPONSES.parse_reply(json.dumps({"output": output}).encode(), "").messages
    assert [part["type"] for part in message["parts"]] == [item["type"] for item in output]
