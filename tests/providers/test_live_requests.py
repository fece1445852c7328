"""What a live request is made to carry, what it is refused for, and what it is allowed to cost."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.answers import answer

from otel_agent_replay import providers
from otel_agent_replay.attempts.budget import Budget
from otel_agent_replay.attempts.cost_limit import CostLimit, CostLimitReached, PlannedCall
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.llm.client import RequestRejected
from otel_agent_replay.providers import ModelReply
from otel_agent_replay.providers.live.history import Exchange, HeldHistory
from otel_agent_replay.providers.live.replies import without_usage_chunk
from otel_agent_replay.providers.live.resources import check_managed_prompt, check_resources

RESPONSES, CHAT, MESSAGES = "/v1/responses", "/v1/chat/completions", "/v1/messages"
GEMINI, CONVERSE = "/v1beta/models/gemini-2.5-pro:generateContent", "/model/gpt-4o/converse"
HI = {"role": "user", "content": "Hi"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}


def history_of(*exchanges):
    history = HeldHistory()
    for method, path, request, response in exchanges:
        body = response if isinstance(response, bytes) else json.dumps(response).encode()
        history.observe(Exchange(method, path, {"model": "m"} | request, body))
    return history


def stateless(history, path, request):
    request = {"model": "m"} | request
    return history.stateless(providers.detect(path, request), request, replaces_system=False)


def test_references_and_reasoning_are_resolved_from_a_polled_answer():
    thought, sealed = ({"type": "reasoning", "id": name, "summary": []} for name in ("rs_1", "rs_2"))
    output = [thought, sealed | {"encrypted_content": "x"}, SAID | {"id": "msg_1"}]
    queued = (
        "POST",
        RESPONSES,
        {"input": "Hi", "background": True},
        {"id": "r", "status": "queued", "output": []},
    )
    with pytest.raises(AgentReplayError, match="previous_response_id r"):
        stateless(history_of(queued), RESPONSES, {"previous_response_id": "r"})
    history = history_of(
        queued, ("GET", f"{RESPONSES}/r", {}, {"id": "r", "status": "completed", "output": output})
    )
    by_id = [HI, thought, sealed, {"type": "item_reference", "id": "msg_1"}]
    for request in {"previous_response_id": "r", "background": True}, {"input": by_id}:
        made = stateless(history, RESPONSES, request)
        assert made.body == {"model": "m", "store": False, "input": [HI, output[1], SAID]}
        assert "reasoning" in made.notes[-1]


def test_a_conversation_follows_additions_and_is_unknown_after_a_deletion():
    made = [
        ("POST", "/v1/conversations", {}, {"id": "c"}),
        ("POST", "/v1/conversations/c/items", {"items": [HI]}, {}),
    ]
    request = {"conversation": {"id": "c"}, "input": "Hi"}
    assert stateless(history_of(*made), RESPONSES, request).body["input"] == [HI, HI]
    with pytest.raises(AgentReplayError, match="conversation c"):
        stateless(history_of(*made, ("DELETE", "/v1/conversations/c/items/i", {}, {})), RESPONSES, request)


def test_a_streamed_thread_and_a_cache_are_rebuilt():
    first = {"model": "m", "messages": [HI], "system": "Kind.", "thread": {"type": "create"}, "stream": True}
    stream = b"".join(answer(MESSAGES, first, "Hello", [("t", "look", '{"at": 1}')])[1])
    name = providers.detect(MESSAGES, first).parse_reply(stream, "").id
    cache = {"contents": [{"parts": [{"text": "Book"}]}], "systemInstruction": {"parts": []}}
    history = history_of(
        ("POST", MESSAGES, first, stream),
        ("POST", "/v1beta/cachedContents", cache, {"name": "cachedContents/k"}),
    )
    thread = {"type": "continue", "previous_message_id": name}
    blocks = [
        {"type": "text", "text": "Hello"},
        {"type": "tool_use", "id": "t", "name": "look", "input": {"at": 1}},
    ]
    assert stateless(history, MESSAGES, {"messages": [HI], "thread": thread}).body == {
        "model": "m",
        "system": "Kind.",
        "messages": [HI, {"role": "assistant", "content": blocks}, HI],
    }
    assert stateless(
        history, GEMINI, {"contents": [HI], "cachedContent": "cachedContents/k"}
    ).body == cache | {
        "model": "m",
        "contents": [*cache["contents"], HI],
    }


def test_a_completion_is_not_stored():
    made = stateless(HeldHistory(), CHAT, {"messages": [], "store": True, "metadata": {"a": "b"}})
    assert made.body == {"model": "m", "messages": [], "store": False}


@pytest.mark.parametrize(
    ("path", "request_"),
    [
        (RESPONSES, {"prompt": {"id": "held"}}),
        (RESPONSES, {"input": [{"id": "held"}]}),
        (MESSAGES, {"messages": [], "thread": {"type": "continue", "previous_message_id": "held"}}),
        (GEMINI, {"contents": [], "cached_content": "held"}),
        (CHAT, {"messages": [], "extra_body": {"google": {"cached_content": "held"}}}),
    ],
)
def test_unknown_history_is_refused(path, request_):
    with pytest.raises(AgentReplayError, match=r"held.*not sent"):
        stateless(HeldHistory(), path, request_)


ONLINE = {"type": "container_auto", "network_policy": {"type": "allowlist"}}
AUTO = {"type": "code_interpreter", "container": {"type": "auto"}}


@pytest.mark.parametrize(
    ("name", "request_"),
    [
        ("mail", {"tools": [{"type": "mcp", "server_label": "mail", "connector_id": "connector_gmail"}]}),
        ("pay", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "server_label": "pay"}]}]}),
        (
            "pay",
            {"mcp_servers": [{"name": "pay"}], "tools": [{"type": "mcp_toolset", "mcp_server_name": "pay"}]},
        ),
        ("pay", {"tools": [{"mcpServers": [{"name": "pay"}]}]}),
        ("novel", {"toolConfig": {"tools": [{"systemTool": {"name": "novel"}}]}}),
        ("shell", {"tools": [{"type": "shell", "environment": ONLINE}]}),
        (
            "shell",
            {
                "tools": [
                    {"type": "shell", "environment": {"type": "container_reference", "container_id": "c"}}
                ]
            },
        ),
        ("code_interpreter", {"tools": [AUTO | {"container": "c"}]}),
        (
            "code_interpreter",
            {"tools": [AUTO], "input": [{"type": "code_interpreter_call", "container_id": "c"}]},
        ),
        (
            "code_execution",
            {
                "container": {"id": "c"},
                "tools": [{"type": "code_execution_20250825", "name": "code_execution"}],
            },
        ),
    ],
)
def test_what_could_change_something_needs_permission(name, request_):
    with pytest.raises(AgentReplayError, match=f"--allow-tool {name}"):
        check_resources(request_, [], lambda _: False)
    assert check_resources(request_, [name], lambda _: False)


def test_reads_are_noted_and_the_agents_own_tools_are_not():
    schema = {"properties": {"file_id": "no", "container_id": "no"}}
    own = [
        {"type": "function", "parameters": schema},
        {"name": "f", "input_schema": schema},
        {"type": "shell"},
    ]
    own += [{"functionDeclarations": []}, {"toolSpec": {}}, {"type": "bash_20250124", "name": "bash"}]
    assert (
        check_resources({"tools": own, "messages": [{"type": "tool_use", "input": schema}]}, [], bool) == []
    )
    reads = {
        "tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}, AUTO | {"container": "new"}],
        "input": [
            {"file_id": "file_1"},
            {"fileData": {"fileUri": "files/2"}},
            {"s3Location": {"uri": "s3://3"}},
        ],
    }
    notes = " ".join(check_resources(reads, [], "new".__eq__))
    assert all(name in notes for name in ("vs_1", "file_1", "files/2", "s3://3", "file_search"))
    arn = "arn:aws:bedrock:us-east-1:1:prompt/P:1"
    assert arn in check_managed_prompt(arn, {})[0]
    with pytest.raises(AgentReplayError, match="keeps its own"):
        check_managed_prompt(arn, {"system": "Rude."})


def planned(path=CHAT, **fields):
    request = {"model": "gpt-4o", "messages": [HI], "contents": [HI]} | fields
    protocol = providers.detect(path, request)
    return PlannedCall(protocol, providers.provider_name(protocol, ""), path, request)


def attached(block, **fields):
    return planned(messages=[{"role": "user", "content": [block]}], max_tokens=10, **fields)


def sent_within(dollars, call, reply=None):
    sent = []
    CostLimit(Budget(dollars)).send(call, lambda request: sent.append(request) or reply or ModelReply())
    return sent


PDF = {"type": "file", "file": {"file_id": "f"}}


@pytest.mark.parametrize(
    "call",
    [
        planned(max_tokens=500, n=8),
        planned(GEMINI, generationConfig={"maxOutputTokens": 900, "candidateCount": 8}),
        planned(CONVERSE, inferenceConfig={"maxTokens": 4000}),
        planned(messages=[{"role": "user", "content": "7" * 9000}], max_tokens=10),
        attached({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}),
        attached({"document": {"source": {"s3Location": {}}}}),
        attached(PDF),
        planned(max_tokens=10)._replace(known_input=100_000),
        planned()._replace(known_output=5000),
    ],
)
def test_a_call_that_could_pass_the_limit_is_not_sent(call):
    with pytest.raises(CostLimitReached):
        CostLimit(Budget(0.02)).send(call, pytest.fail)
    assert sent_within(50, call) == [call.request]


def test_a_file_counts_for_less_once_it_is_measured():
    limit, call = CostLimit(Budget(0.02)), attached(PDF)
    limit.learn("gpt-4o", call.request, 900)
    limit.send(call, lambda _: ModelReply())


@pytest.mark.parametrize(
    "call", [planned(model="mine"), planned(tools=[{"type": "web_search"}]), planned(service_tier="priority")]
)
def test_a_call_of_unknown_cost_is_refused(call):
    with pytest.raises(AgentReplayError, match="--max-cost cannot hold"):
        CostLimit(Budget(50)).send(call, pytest.fail)


def test_unlimited_output_is_capped_at_what_the_budget_and_the_model_allow():
    assert 900 < sent_within(0.02, planned(n=2))[0]["max_tokens"] < 1000
    with pytest.raises(CostLimitReached, match="cut off"):
        sent_within(0.02, planned(), ModelReply([{"finish_reason": "length"}]))
    caps = []

    def send(request):
        caps.append(request["max_tokens"])
        if caps[-1] > 16384:
            raise RequestRejected("max_tokens is too large")
        return ModelReply(input_tokens=1, output_tokens=1)

    limit = CostLimit(Budget(0.5))
    for _ in range(2):
        limit.send(planned(), send)
    assert [cap > 16384 for cap in caps] == [True, True, False, False]


@pytest.mark.parametrize(("output_tokens", "made"), [(1000, 2), (1, 6)])
def test_concurrent_calls_share_the_limit_and_wait_for_what_others_give_back(output_tokens, made):
    limit, start = CostLimit(Budget(0.025)), threading.Barrier(6)

    def ask():
        start.wait()
        limit.send(
            planned(max_tokens=1000), lambda _: ModelReply(input_tokens=1, output_tokens=output_tokens)
        )

    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(ask) for _ in range(6)]
    assert sum(call.exception() is None for call in calls) == made


def test_the_usage_that_we_asked_for_is_taken_out_of_a_stream():
    text, usage = b'data: {"choices": [{}]}\n\n', b'data: {"choices": [], "usage": {"a": 1}}\n\n'
    assert without_usage_chunk(text + usage + b"data: [DONE]\n\n") == text + b"data: [DONE]\n\n"
