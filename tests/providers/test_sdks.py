"""The codecs on the bytes that real SDKs exchange with the loopback world."""

import json
import ssl
import urllib.request
from http.client import HTTPConnection

import pytest
from support.world import World, call, say

from otel_agent_replay.providers import detect
from otel_agent_replay.redact import Redactor

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
TOOL = {"name": "tides", "description": "Look up tides."}
TEXT = "Let me look \N{WATER WAVE} that up."


def openai_chat(url, stream, azure=False):
    import openai

    if azure:
        client = openai.AzureOpenAI(azure_endpoint=url, api_key="unused", api_version="2024-10-21")
    else:
        client = openai.OpenAI(base_url=f"{url}/gateway/v1", api_key="unused")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tides?"}]
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    while True:
        options = {"model": "m-1", "messages": messages, "tools": tools}
        if stream:
            with client.chat.completions.stream(**options) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**options).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        messages += [{"role": "tool", "tool_call_id": use.id, "content": "ebb"} for use in message.tool_calls]


def azure_chat(url, stream):
    return openai_chat(url, stream, azure=True)


def openai_responses(url, stream):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    items = [{"role": "user", "content": "Tides?"}]
    tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
    while True:
        result = client.responses.create(
            model="m-1", instructions="Be brief.", input=items, tools=tools, stream=stream
        )
        response = list(result)[-1].response if stream else result
        if not (uses := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        items += [{"type": "function_call_output", "call_id": use.call_id, "output": "ebb"} for use in uses]


def anthropic_loop(client, stream):
    messages = [{"role": "user", "content": "Tides?"}]
    options = {
        "model": "m-1",
        "max_tokens": 99,
        "system": "Be brief.",
        "tools": [TOOL | {"input_schema": SCHEMA}],
    }
    while True:
        if stream:
            with client.messages.stream(messages=messages, **options) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(messages=messages, **options)
        if not (uses := [block for block in message.content if block.type == "tool_use"]):
            return message.content[0].text
        results = [{"type": "tool_result", "tool_use_id": use.id, "content": "ebb"} for use in uses]
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def anthropic_direct(url, stream):
    import anthropic

    return anthropic_loop(anthropic.Anthropic(base_url=url, api_key="unused"), stream)


def anthropic_on_vertex(url, stream):
    import anthropic

    client = anthropic.AnthropicVertex(base_url=url, region="us-east5", project_id="p", access_token="unused")
    return anthropic_loop(client, stream)


def anthropic_on_bedrock(url, stream):
    import anthropic

    keys = {"aws_access_key": "unused", "aws_secret_key": "unused", "aws_region": "us-east-1"}
    return anthropic_loop(anthropic.AnthropicBedrock(base_url=url, **keys), stream)


def gemini(url, stream):
    from google import genai

    client = genai.Client(api_key="unused", vertexai=False, http_options={"base_url": url})
    contents = [{"role": "user", "parts": [{"text": "Tides?"}]}]
    tools = [{"function_declarations": [TOOL | {"parameters_json_schema": SCHEMA}]}]
    while True:
        options = {
            "model": "m-1",
            "contents": contents,
            "config": {"system_instruction": "Be brief.", "tools": tools},
        }
        chunks = (
            client.models.generate_content_stream(**options)
            if stream
            else [client.models.generate_content(**options)]
        )
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        if not (uses := [part.function_call for part in parts if part.function_call]):
            return "".join(part.text for part in parts)
        results = [{"function_response": {"name": use.name, "response": {"tide": "ebb"}}} for use in uses]
        contents += [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]


def bedrock(url, stream):
    import boto3

    session = boto3.Session(
        aws_access_key_id="unused", aws_secret_access_key="unused", region_name="us-east-1"
    )
    client = session.client("bedrock-runtime", endpoint_url=url)
    messages = [{"role": "user", "content": [{"text": "Tides?"}]}]
    tools = {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}]}
    while True:
        options = {
            "modelId": "m-1",
            "system": [{"text": "Be brief."}],
            "messages": messages,
            "toolConfig": tools,
        }
        if stream:
            events = list(client.converse_stream(**options)["stream"])
            deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
            starts = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
            content = [{"text": "".join(delta.get("text", "") for delta in deltas)}]
            content += [{"toolUse": start["toolUse"] | {"input": {}}} for start in starts]
        else:
            content = client.converse(**options)["output"]["message"]["content"]
        if not (uses := [block["toolUse"] for block in content if "toolUse" in block]):
            return content[0]["text"]
        results = [
            {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": "ebb"}]}} for use in uses
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]


def ollama(url, stream):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tides?"}]
    tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
    while True:
        body = json.dumps({"model": "m-1", "messages": messages, "tools": tools, "stream": stream})
        with urllib.request.urlopen(f"{url}/api/chat", body.encode()) as response:
            pieces = [json.loads(line)["message"] for line in response]
        message = pieces[-1] | {"content": "".join(piece["content"] for piece in pieces)}
        if "tool_calls" not in message:
            return message["content"]
        messages += [message, *[{"role": "tool", "tool_name": "tides", "content": "ebb"}] * 2]


AGENTS = {
    openai_chat: "openai.chat",
    azure_chat: "openai.chat",
    openai_responses: "openai.responses",
    anthropic_direct: "anthropic.messages",
    anthropic_on_vertex: "anthropic.messages",
    anthropic_on_bedrock: "anthropic.messages",
    gemini: "gemini",
    bedrock: "bedrock.converse",
    ollama: "ollama.chat",
}


@pytest.fixture(autouse=True)
def no_metadata_lookups(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_conversation_reads_the_same_in_every_protocol(world, agent, stream):
    world.turns = [say(TEXT) + call("tides", port="Brest") + call("tides", port="Cork"), say("It ebbs.")]
    assert agent(world.url, stream) == "It ebbs."

    first, second = world.requests
    path = first.path.split("?")[0]
    protocol = detect(path, first.body)
    assert protocol.name == AGENTS[agent]
    ask = protocol.parse_request(path, first.body)
    assert ask.model == "m-1"
    assert ask.tools == [TOOL | {"type": "function", "parameters": SCHEMA}]
    assert "Tides?" not in str(ask.settings) and "Be brief." not in str(ask.settings)

    reply = protocol.parse_reply(first.response, "")
    assert (reply.input_tokens, reply.output_tokens, reply.error) == (100, 10, None)
    [message] = reply.messages
    text, *uses = message["parts"]
    assert (message["finish_reason"], text) == ("tool_call", {"type": "text", "content": TEXT})
    assert [(use["name"], use["arguments"]) for use in uses] == [
        ("tides", {"port": "Brest"}),
        ("tides", {"port": "Cork"}),
    ]
    assert protocol.parse_reply(second.response, "").messages[0]["finish_reason"] == "stop"

    history = [message for item in protocol.history(second.body) for message in protocol.messages(item)]
    assert history[:2] == [
        {"role": "system", "parts": [{"type": "text", "content": "Be brief."}]},
        {"role": "user", "parts": [{"type": "text", "content": "Tides?"}]},
    ]
    results = [part for message in history if message["role"] == "tool" for part in message["parts"]]
    assert [result["id"] for result in results] == [use["id"] for use in uses]
    assert all(result["response"] in ("ebb", {"tide": "ebb"}) for result in results)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_sdk_can_read_a_stream_that_was_redacted(world, agent):
    world.turns = [say("Use ghp_" + "aB3" * 12 + " now.")]
    agent(world.url, True)
    [request] = world.requests
    body = Redactor().data(request.response)
    content_type = "text/event-stream" if b"data:" in body else "application/vnd.amazon.eventstream"
    world.routes[request.path.split("?")[0]] = lambda handler: handler.stream([body], content_type)
    assert agent(world.url, True) == "Use __REDACTED_1__ now."


@pytest.mark.parametrize("stream", [False, True])
def test_the_world_compresses(world, stream):
    world.turns, world.gzip = [say("Packed.")], True
    assert openai_chat(world.url, stream) == "Packed."


def test_the_world_takes_chunked_bodies_and_any_method(world):
    connection = HTTPConnection(world.url.removeprefix("http://"))
    for method, body in [("PUT", iter([b"ab", b"c"])), ("HEAD", None), ("DELETE", None)]:
        connection.request(method, "/data/tides", body)
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (200, method != "HEAD")
    connection.close()
    assert world.requests[0].raw == b"abc"


def test_the_world_speaks_tls():
    import trustme

    authority, server, client = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    world = World(server)
    world.data["x"] = 1
    try:
        assert urllib.request.urlopen(f"{world.url}/data/x", context=client).read() == b"1"
    finally:
        world.close()
