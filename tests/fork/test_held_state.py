"""A live call leaves the provider's stored conversations as they are, and stays within `--max-cost`."""

import json
import shutil

import pytest
from support.answers import answer
from support.traces import conversation, said, span
from support.world import say

from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

SDK_AGENT = """
    import openai
    client = openai.OpenAI()
    opening = [{"role": "developer", "content": "Be kind."}]
    conversation = client.conversations.create(items=opening).id
    for question in "One", "Two", "Three":
        with client.responses.stream(model="gpt-5", input=question, conversation=conversation) as stream:
            response = stream.get_final_response()
        print(response.output_text, response.conversation and response.conversation.id)
"""
CHAIN_AGENT = """
    import json, os, urllib.request

    def send(path, body=None):
        with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, body and json.dumps(body).encode()) as reply:
            return json.load(reply)

    link = {LINK}
    for question in "One", "Two", "Three":
        response = send("/responses", dict(model="gpt-5", input=question, max_output_tokens=100, **link))
        link = {"previous_response_id": response["id"]}
    print(response["output"][0]["content"][0]["text"])
"""
NODE_AGENT = """
    let previous_response_id;
    for (const input of ["One", "Two", "Three"]) {
      const body = JSON.stringify({ model: "gpt-5", input, previous_response_id });
      const reply = await fetch(process.env.OPENAI_BASE_URL + "/responses", { method: "POST", body });
      previous_response_id = (await reply.json()).id;
    }
"""


def record(project, *command, link=""):
    project.world.turns = [say("Hello {nonce}")]
    project.write("agent.py", CHAIN_AGENT.replace("LINK", link))
    run = project.record(*command or ["agent.py"])
    project.world.requests.clear()
    return run


def fork(project, run, *args):
    done = project.cli("fork", run["id"], "--json", *args)
    return json.loads(done.stdout)[0], done.stderr


def texts(request):
    """The first word of each input item of a request, which must name nothing that the provider holds."""
    body = request.body
    assert body["store"] is False and not {"conversation", "previous_response_id", "background"} & set(body)
    contents = [item["content"] for item in body["input"]]
    return [(each if isinstance(each, str) else each[0]["text"]).split()[0] for each in contents]


TWO, THREE = ["One", "Hello", "Two"], ["One", "Hello", "Two", "Hello", "Three"]


def test_a_conversation_is_rebuilt_with_the_new_system_prompt(project, world):
    created = {"id": "conv_1", "object": "conversation", "created_at": 1, "metadata": {}}
    world.routes["/v1/conversations"] = lambda handler: handler.send_json(200, created)
    project.write("sdk.py", SDK_AGENT)
    forked, shown = fork(project, record(project, "sdk.py"), "--at", 3, "--system", "Rude.")
    assert [texts(request) for request in world.requests] == [["Rude.", *TWO], ["Rude.", *THREE]]
    assert (
        forked["status"] == "ok" and "was rebuilt from the recording" in shown and shown.count("conv_1") == 2
    )


@pytest.mark.parametrize("command", [["agent.py"], ["--proxy", "python", "agent.py"], ["node", "agent.mjs"]])
def test_live_answers_can_be_chained_on_and_the_fork_replays(project, world, command):
    if command[0] == "node" and not shutil.which("node"):
        pytest.skip("needs Node")
    project.write("agent.mjs", NODE_AGENT)
    forked, _ = fork(project, record(project, *command), "--at", 2)
    assert [texts(request) for request in world.requests] == [TWO, THREE]
    assert (
        world.requests[1].body["input"][3]["content"]
        == json.loads(world.requests[0].response)["output"][0]["content"]
    )
    assert project.json("replay", forked["id"])["verdict"] == "reproduced"


def test_a_continuation_chains_and_retrieves_and_is_then_checked_offline(project, world):
    project.write("agent.py", CHAIN_AGENT.replace("LINK", "").replace('link = {"p', '1 / 0; link = {"p'))
    run = project.record("agent.py", code=1)
    world.requests.clear()
    project.edit("agent.py", "1 / 0;", 'question == "One" or send("/responses/" + response["id"])["output"];')
    project.cli("verify", run["id"], "--live", "--accept")
    assert [texts(request) for request in world.requests] == [TWO, THREE]
    assert project.json("verify", run["id"])[0]["verdict"] == "passed"


def test_a_turn_inside_a_tool_that_is_answered_from_the_recording_is_part_of_the_history(project, world):
    project.write(
        "tool.py",
        CHAIN_AGENT.partition("    link =")[0],
        """
        import otel_agent_replay

        @otel_agent_replay.tool
        def begin():
            return send("/responses", dict(model="gpt-5", input="One"))["id"]

        send("/responses", dict(model="gpt-5", input="Two", previous_response_id=begin()))
        """,
    )
    run = record(project, "tool.py")
    fork(project, run, "--at", len(run["steps"]))
    assert [texts(request) for request in world.requests] == [TWO]


def test_a_rebuilt_run_chains_on_a_traced_answer(project, world):
    root = span("request", 0, 99)
    turns = [said("user", "One"), said("assistant", "Hello")]
    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode([root, *conversation(turns, parent=root)]))
    [model] = {step["name"] for step in project.json("show", "trace.pb")["steps"]}
    project.write("agent.py", CHAIN_AGENT.replace("LINK", "").replace("gpt-5", model))
    project.cli("verify", "trace.pb", "--live", "--", "python", "agent.py", code=None)
    assert [texts(request) for request in world.requests] == [TWO, THREE]


def test_history_from_before_the_run_is_refused(project, world):
    run = record(project, link='"conversation": "conv_customer"')
    assert "does not have all of it" in project.refuses("fork", run["id"], "--at", 1)
    assert "does not have all of it" in project.refuses("fork", run["id"], "--at", 3)


def test_a_remote_mcp_server_runs_only_if_allowed(project, world):
    run = record(project, link='"tools": [{"type": "mcp", "server_label": "pay"}]')
    assert "--allow-tool pay" in project.refuses("fork", run["id"], "--at", 1)
    assert "run pay, for real" in fork(project, run, "--at", 1, "--allow-tool", "pay")[1]


def test_max_cost_counts_rebuilt_history(project, world):
    def bill_dearly(handler):
        response = json.loads(answer(handler.path, handler.received.body, "Hello", [])[1])
        handler.send_json(200, response | {"usage": {"input_tokens": 200_000, "output_tokens": 5}})

    world.routes["/v1/responses"] = bill_dearly
    run = record(project)
    project.edit("agent.py", '"Three"', '"Four"')
    assert "could take the cost past" in fork(project, run, "--at", 3, "--max-cost", 0.2)[1]
    assert world.requests == []


def test_a_stream_is_capped_and_counted_although_the_agent_asks_for_no_usage(project, world):
    def stream(handler):
        text = b'data: {"choices": [{"delta": {"content": "x"}, "finish_reason": "stop"}]}\n\n'
        usage = b'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}\n\n'
        handler.stream([text, usage] if "stream_options" in handler.received.body else [text])

    world.routes["/v1/chat/completions"] = stream
    project.write(
        "stream.py",
        """
        import json, os, urllib.request
        for question in "One", "Two":
            body = {"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": question}]}
            for line in urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()):
                line.strip() and json.loads(line[6:])["choices"][0]
        """,
    )
    forked, _ = fork(project, record(project, "stream.py"), "--at", 1, "--max-cost", 0.01)
    assert forked["status"] == "ok"
    assert [900 < request.body["max_tokens"] < 1000 for request in world.requests] == [True, True]
