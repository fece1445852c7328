"""Recognition, usage, errors, and input that is cut or of the wrong shape."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.answers import RARE, STREAMS, answer, aws_frame, sse

from otel_agent_replay.providers import by_name, detect, provider_name
from otel_agent_replay.providers.events import events

NAMES = sorted(set(STREAMS.values()))
TEXT = "Ebb \N{WATER WAVE}\u2028flow, twice a day"
CALLS = [("c1", "tides", '{"port": "Cork"}')]


def chunks(path):
    return answer(path, {"model": "m", "stream": True}, TEXT, CALLS)[1]


def read(name, body):
    return by_name(name).parse_reply(body if isinstance(body, bytes) else json.dumps(body).encode(), "")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/rooms/1/messages", {"text": "hi"}),
        ("/rooms/1/messages", {"messages": [{"text": "hi"}]}),
        ("/v1/messages/count_tokens", {"model": "m", "messages": []}),
        ("/models/count-tokens:rawPredict", {"anthropic_version": "v", "messages": []}),
        ("/survey/responses", {"input": "yes"}),
        ("/api/chat", {"model": "m", "messages": [{"role": "user", "parts": []}]}),
        ("/models/m:countTokens", {"contents": []}),
        ("/model/m/invoke", {"inputText": "hi"}),
        ("/v1/chat/completions", []),
    ],
)
def test_other_posts_are_plain_http(path, body):
    assert detect(path, body) is None


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/openai/deployments/mine/chat/completions", "mine"),
        ("/v1/projects/p/locations/l/publishers/google/models/gemini-x:generateContent", "gemini-x"),
        ("/model/arn%3Aaws%3Abedrock%3Aprofile%2Fus.m%3A0/converse", "arn:aws:bedrock:profile/us.m:0"),
    ],
)
def test_a_model_named_in_the_path(path, model):
    body = {"messages": [], "contents": []}
    assert detect(path, body).parse_request(path, body).model == model


@pytest.mark.parametrize(
    ("name", "host", "provider"),
    [
        ("openai.chat", "127.0.0.1:8000", "openai"),
        ("openai.chat", "mine.openai.azure.com", "azure.ai.openai"),
        ("openai.chat", "api.groq.com:443", "groq"),
        ("openai.chat", "max.ai", "openai"),
        ("anthropic.messages", "us-east5-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("anthropic.messages", "bedrock-runtime.us-east-1.amazonaws.com", "aws.bedrock"),
    ],
)
def test_provider_names(name, host, provider):
    assert provider_name(by_name(name), host) == provider


USAGE = {
    "openai.chat": {
        "prompt_tokens": 60,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 20},
    },
    "openai.responses": {
        "input_tokens": 60,
        "output_tokens": 9,
        "input_tokens_details": {"cached_tokens": 20},
    },
    "anthropic.messages": {
        "input_tokens": 10,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 30,
        "output_tokens": 9,
    },
    "bedrock.converse": {
        "inputTokens": 10,
        "cacheReadInputTokens": 20,
        "cacheWriteInputTokens": 30,
        "outputTokens": 9,
    },
    "gemini": {
        "promptTokenCount": 60,
        "cachedContentTokenCount": 20,
        "candidatesTokenCount": 4,
        "thoughtsTokenCount": 5,
    },
}


@pytest.mark.parametrize("name", USAGE)
def test_input_includes_the_cache_and_output_includes_thoughts(name):
    reply = read(name, {"content": [], "output": [], "usage": USAGE[name], "usageMetadata": USAGE[name]})
    assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (60, 20, 9)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "body",
    [
        {"type": "error", "error": {"message": "busy"}},
        {"error": "busy"},
        {"message": "busy"},
        [{"error": {"code": 429, "message": "busy"}}],
        b"event: error\ndata: busy\n\n",
    ],
)
def test_error_bodies(name, body):
    reply = read(name, body)
    assert (reply.error, reply.messages, reply.input_tokens) == ("busy", [], None)


@pytest.mark.parametrize("path", STREAMS)
def test_an_error_in_a_stream_keeps_what_came_before(path):
    begun = b"".join(chunks(path)[: 4 if "responses" in path else 3])
    if "/model/" in path:
        error = aws_frame("throttlingException", {"message": "busy"}, "exception")
    else:
        error = sse({"error": {"message": "busy"}}) if b"data:" in begun else b'{"error": "busy"}'
    reply = read(STREAMS[path], begun + error)
    [message] = reply.messages
    assert (reply.error, message["finish_reason"], reply.output_tokens) == ("busy", "error", None)
    assert TEXT.startswith(message["parts"][0]["content"])


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_cut_at_any_byte_gives_a_prefix(path):
    body = b"".join(chunks(path))
    for end in range(len(body) + 1):
        reply = read(STREAMS[path], body[:end])
        texts = [
            part["content"] for message in reply.messages for part in message["parts"] if "content" in part
        ]
        assert TEXT.startswith("".join(texts))
        assert reply.error is None and reply.output_tokens in (None, 1, 10)
    assert texts == [TEXT]


def test_crlf_comments_multi_line_data_and_several_choices():
    body = (
        b': ping\r\n\r\ndata:{"choices": [{"index": 1, "delta": {"content": "b"},\r\n'
        b'data: "finish_reason": "length"}]}\r\n\r\n'
        b'data: {"choices": [{"index": 0, "delta": {"reasoning_content": "a"}}]}\r\n\r\n'
    )
    assert read("openai.chat", body).messages == [
        {"role": "assistant", "parts": [{"type": "reasoning", "content": "a"}], "finish_reason": None},
        {"role": "assistant", "parts": [{"type": "text", "content": "b"}], "finish_reason": "length"},
    ]


@pytest.mark.parametrize(
    ("case", "said", "reason", "model", "error"),
    [
        ("a fallback in mid-call", [("fallback", None), ("text", "Ebb")], "stop", "second", None),
        ("a call cut short", [], "length", "first", None),
        ("a cited answer", [("text", "Ebb")], "stop", None, None),
        ("a server's own tool", [("toolUse", None)], "stop", None, None),
        ("an error in a choice", [("text", "Ebb")], "error", None, "busy"),
        ("thinking in blocks", [("reasoning", "Hm"), ("text", "Ebb")], "stop", None, None),
        ("thinking in streamed blocks", [("reasoning", "HmHm")], None, None, None),
        ("a blocked answer", [], "content_filter", None, None),
    ],
)
def test_rare_answers(case, said, reason, model, error):
    reply = read(*RARE[case])
    [message] = reply.messages
    assert [(part["type"], part.get("content")) for part in message["parts"]] == said
    assert (message["finish_reason"], reply.model, reply.error) == (reason, model, error)


def from_gemini(*wires):
    return b"".join(sse({"candidates": [{"content": {"parts": [wire]}}]}) for wire in wires)


def test_a_call_that_vertex_streams_in_pieces_is_one_call():
    pieces = [
        {"jsonPath": "$.port", "stringValue": "Co", "willContinue": True},
        {"jsonPath": "$.port", "stringValue": "rk"},
        {"jsonPath": "$.days[0].at", "numberValue": 3},
        {"jsonPath": "$.days[1]['is high']", "boolValue": False},
        {"jsonPath": "$.note", "nullValue": "NULL_VALUE"},
    ]
    calls = [{"name": "tides", "willContinue": True}]
    calls += [{"partialArgs": [piece], "willContinue": True} for piece in pieces]
    calls += [{}, {"name": "winds", "args": {"port": "Cobh"}}]
    [message] = read("gemini", from_gemini(*({"functionCall": call} for call in calls))).messages
    assert [(part["name"], part["arguments"]) for part in message["parts"]] == [
        ("tides", {"port": "Cork", "days": [{"at": 3}, {"is high": False}], "note": None}),
        ("winds", {"port": "Cobh"}),
    ]


def test_geminis_error_in_a_stream_is_bare_json():
    error = json.dumps({"error": {"code": 503, "message": "busy"}}, indent=2).encode()
    reply = read("gemini", from_gemini({"text": "Ebb"}) + error)
    assert (reply.error, reply.messages[0]["finish_reason"]) == ("busy", "error")


def test_counts_that_lie_apart():
    own = {"input_tokens": 5, "output_tokens": 2}
    steps = [{"type": "compaction", "input_tokens": 90, "output_tokens": 30}, {"type": "message"} | own]
    reply = read("anthropic.messages", {"content": [], "usage": own | {"iterations": steps}})
    assert (reply.input_tokens, reply.output_tokens) == (95, 32)
    reply = read("ollama.chat", {"done": True, "prompt_eval_count": 9, "prompt_eval_cached_count": 4})
    assert (reply.input_tokens, reply.cached_tokens) == (9, 4)


@pytest.mark.parametrize(
    ("kind", "start", "delta", "rest"),
    [
        ("image", {"format": "png"}, {"source": {"bytes": "AAAA"}}, {"source": {"bytes": "AAAA"}}),
        ("toolResult", {"toolUseId": "c1"}, [{"text": "Ebb"}], {"content": [{"text": "Ebb"}]}),
    ],
)
def test_a_streamed_block_of_bedrocks_reads_as_a_whole_one(kind, start, delta, rest):
    stream = aws_frame("contentBlockStart", {"start": {kind: start}})
    stream += aws_frame("contentBlockDelta", {"delta": {kind: delta}})
    [whole] = read("bedrock.converse", {"output": {"message": {"content": [{kind: start | rest}]}}}).messages
    assert read("bedrock.converse", stream).messages == [whole]


def test_a_streamed_transcript_is_the_answers_text():
    stream = b"".join(sse({"choices": [{"delta": {"audio": {"transcript": it}}}]}) for it in ("E", "bb"))
    assert read("openai.chat", stream).messages[0]["parts"] == [{"type": "text", "content": "Ebb"}]


def test_tool_calls_that_share_an_index_stay_apart():
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{"}} for name in "ab"]
    body = b"".join(sse({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls)
    parts = read("openai.chat", body).messages[0]["parts"]
    assert [(part["name"], part["arguments"]) for part in parts] == [("a", "{"), ("b", "{")]


def test_namespaces_are_flattened():
    tools = [
        {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "find"}]},
        {"type": "web_search"},
    ]
    assert by_name("openai.responses").parse_request("/responses", {"tools": tools}).tools == [
        {"type": "function", "name": "find"},
        {"type": "web_search", "name": "web_search"},
    ]


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("openai.chat", {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}),
        ("openai.responses", {"type": "input_image", "image_url": "data:image/png;base64,AA=="}),
        (
            "anthropic.messages",
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}},
        ),
        ("gemini", {"inline_data": {"mime_type": "image/png", "data": "AA=="}}),
        ("bedrock.converse", {"image": {"format": "png", "source": {"bytes": "AA=="}}}),
    ],
)
def test_images_and_unknown_parts(name, block):
    blocks = [block, {"hologram": 1, "type": "hologram"}]
    [message] = by_name(name).messages({"role": "user", "content": blocks, "parts": blocks})
    assert message["parts"] == [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AA=="},
        {"type": "hologram", "hologram": 1},
    ]


JUNK = st.sampled_from([None, True, -1, 1.5, "", "text", [], {}, [[]], [{}], {"type": []}, {"a": {"b": 1}}])


def spoil(value, data):
    """The value with one of its nodes replaced by junk."""
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 4)) == 4:
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    spoiled = value.copy()
    spoiled[key] = spoil(value[key], data)
    return spoiled


@given(st.sampled_from(sorted(STREAMS)), st.data())
def test_no_shape_raises(path, data):
    whole = answer(
        path.replace("streamG", "g").replace("-stream", "").replace("-with-response", ""),
        {"model": "m", "stream": False},
        TEXT,
        CALLS,
    )[1]
    spoiled = [spoil(event, data) for event in [*events(b"".join(chunks(path))), json.loads(whole)]]
    for protocol in map(by_name, NAMES):
        protocol.parse_reply("\n".join(json.dumps([event]) for event in spoiled).encode(), "")
        for event in spoiled:
            body = dict.fromkeys(
                ["messages", "input", "contents", "tools", "system", "toolConfig", "model"], event
            )
            protocol.recognises(path, body)
            protocol.parse_request(path, body)
            for item in [
                *protocol.history(body),
                event,
                {"role": event, "content": [event], "parts": [event]},
            ]:
                protocol.messages(item)
