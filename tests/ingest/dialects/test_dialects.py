"""Each instrumentor's export becomes the run that really happened, or says what it lacks."""

import copy
import json
import random

import pytest
from support.traces import CASES, asks, captured, chat, conversation, expected, result, said, span

from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.ingest.trace_links import group_spans_by_run
from otel_agent_replay.model.span import Event
from otel_agent_replay.providers.normal_form import same_instructions

SETTINGS = {
    "anthropic-sdk-no-content": "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content",
    "langgraph-long": "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "openinference-anthropic-long": "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "openinference-chat-no-content": "OPENINFERENCE_HIDE_INPUTS",
    "otel-genai-chat-clipped": "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "otel-genai-chat-no-content": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only",
    "otel-v2-no-content": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true",
}


def parts_of(step, kind):
    return [part for message in step.output or () for part in message["parts"] if part["type"] == kind]


@pytest.mark.parametrize("case", CASES)
def test_a_capture_is_one_run_with_the_true_steps(case):
    truth, [spans] = expected(case), group_spans_by_run(captured(case))
    run = assemble(spans)
    assert {run.trace_id, *run.aliases} == set(truth["trace_ids"])
    assert run.status == ("failed" if truth["exit_code"] else "unknown" if "no-root" in case else "ok")
    assert run.model_calls == len(truth["model_calls"])
    if case != "langgraph-long":
        for name in "input_tokens", "output_tokens":
            assert getattr(run, name) == sum(call[name] or 0 for call in truth["model_calls"])
    if case in SETTINGS:
        assert run.fidelity == "view-only" and SETTINGS[case] in run.gaps[0]
        return
    assert run.fidelity == "rebuilt"
    assert bool(run.gaps) == case.endswith(("chat-long", "old-sdk")) or case == "otel-genai-chat-long"
    for step, call in zip(
        (step for step in run.steps if step.kind == "model"), truth["model_calls"], strict=True
    ):
        assert step.name.startswith(call["model"]) and bool(step.error) == bool(call["error"])
        assert "".join(part["content"] for part in parts_of(step, "text")) == (call["output_text"] or "")
        assert [
            {"name": part["name"], "arguments": part["arguments"]} for part in parts_of(step, "tool_call")
        ] == call["tool_calls"]
    tools = {step.name: step for step in run.steps if step.kind == "tool"}
    assert len(tools) == run.tool_calls == len(truth["tool_calls"])
    for call in truth["tool_calls"]:
        assert tools[call["name"]].input == call["arguments"]
        if not call["error"] and case != "pydantic-ai-tool-error":
            assert tools[call["name"]].output == call["result"]


def test_attributes_of_any_shape_never_break_the_reading():
    odd = [
        None,
        True,
        -1,
        2**70,
        float("nan"),
        "",
        "[",
        '{"a": [1]}',
        '[{"role": 1, "parts": [{"type": [], "id": {}}]}]',
        [],
        [[]],
        {"a": None},
    ]
    odd += [
        json.dumps([asks({}, None), result([], {}), {"role": "assistant", "parts": [{"type": "blob"}, 3]}])
    ]
    chance = random.Random(4)
    for case in CASES * 4:
        spans = captured(case)
        for each in chance.choices(spans, k=12):
            if each.attributes and (name := chance.choice(list(each.attributes))) != "agent_replay.kind":
                each.attributes[name] = copy.deepcopy(chance.choice(odd))
        chance.choice(spans).parent_id = chance.choice(spans).span_id
        assert any(assemble(group) for group in group_spans_by_run(spans))


def test_text_that_was_cut_with_no_json_to_show_it():
    spans = captured("openllmetry-old-chat")
    for each in spans:
        if "gen_ai.completion.0.content" in each.attributes:
            each.attributes["gen_ai.completion.0.content"] = "word " * 200
    run = assemble(spans)
    assert run.fidelity == "view-only" and "VALUE_LENGTH_LIMIT" in run.gaps[0]


def test_messages_as_span_events():
    call = span("chat", 0, 1, {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"})
    call.events = [
        Event("gen_ai.user.message", 0, {"content": "Hi"}),
        Event(
            "gen_ai.choice",
            0,
            {"gen_ai.event.content": '{"message": {"content": "Hello"}, "finish_reason": "stop"}'},
        ),
    ]
    [step] = assemble([call]).steps
    assert (step.input, step.output) == (
        [said("user", "Hi")],
        [said("assistant", "Hello") | {"finish_reason": "stop"}],
    )


def test_retrievals_sub_agents_retries_and_labels():
    root = span("POST /ask", 0, 20, {"user.id": "u-7", "session.id": "s-1"}, kind="server")
    root.parent_id = "a" * 16  # the caller's span is exported elsewhere
    documents = {"retrieval.documents.0.document.id": "d1", "retrieval.documents.0.document.score": 0.5}
    search = span(
        "search", 0, 1, {"openinference.span.kind": "RETRIEVER", "input.value": "tides"} | documents, root
    )
    question = [said("user", "Tides?")]
    outer = chat(1, 4, question, asks("c1", "expert"), parent=root, scope="framework")
    attempts = [
        chat(1, 2, question, parent=outer, error=("RateLimitError", "Slow down")),
        chat(3, 4, question, asks("c1", "expert"), parent=outer),
    ]
    tool = span(
        "expert", 5, 9, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": '"Ebb"'}, root
    )
    inner = chat(6, 7, [said("user", "Look it up")], said("assistant", "Ebb"), parent=tool)
    last = chat(
        10, 11, [*question, asks("c1", "expert"), result("c1", "Ebb")], said("assistant", "Ebb"), parent=root
    )
    run = assemble([root, search, outer, *attempts, tool, inner, last])
    assert [(step.kind, step.parent, step.retries, step.error) for step in run.steps] == [
        ("retrieval", None, 0, None),
        ("model", None, 1, None),
        ("tool", None, 0, None),
        ("model", 3, 0, None),
        ("model", None, 0, None),
    ]
    assert (run.steps[0].output, run.steps[2].output, run.steps[2].call_id) == (
        [{"id": "d1", "score": 0.5}],
        "Ebb",
        "c1",
    )
    assert (run.status, run.user_id, run.session_id, run.input_tokens) == ("ok", "u-7", "s-1", 30)
    assert len(run.gaps) == 1 and "(search)" in run.gaps[0]


def test_what_frameworks_wrap_a_tool_in_is_taken_off():
    message = {
        "lc": 1,
        "type": "constructor",
        "kwargs": {"content": '{"id": 7}', "type": "tool", "tool_call_id": "c1"},
    }
    wrapped = [
        ({"input_str": "7", "metadata": {}, "inputs": {"number": 7}}, {"output": message, "kwargs": {}}),
        ({"args": [], "kwargs": {"number": 7}}, {"id": 7}),
    ]
    for given, returned in wrapped:
        attributes = {
            "gen_ai.tool.call.arguments": json.dumps(given),
            "gen_ai.tool.call.result": json.dumps(returned),
        }
        root = span("order", 0, 1, attributes | {"gen_ai.operation.name": "execute_tool"})
        handoff = span("handoff to billing", 0, 1, {"openinference.span.kind": "TOOL"}, root)
        assert [(step.input, step.output) for step in assemble([root, handoff]).steps] == [
            ({"number": 7}, {"id": 7})
        ]


def test_a_tool_loop_that_is_shown_as_one_call_is_not_replayable():
    history = json.dumps({"automatic_function_calling_history": [{}, {}, {}]})
    flat = {"llm.input_messages.0.message.content": "Hi", "llm.output_messages.0.message.content": "Done"}
    run = assemble([span("call", 0, 1, {"openinference.span.kind": "LLM", "output.value": history} | flat)])
    assert run.fidelity == "view-only" and "automatic function calling" in run.gaps[0]


def test_the_order_of_a_prompts_parts_may_be_lost_but_not_their_words():
    assert same_instructions(["Three", "One", "Two"], ["One\n\nTwo", "Three"])
    assert not same_instructions(["Three", "One"], ["One\n\nTwo", "Three"])
    assert not same_instructions(["One Two"], ["One  Two"])


def test_results_from_an_earlier_request_are_no_steps_of_this_one():
    root = span("request", 0, 9)
    history = [said("user", "One"), asks("c1", "look"), result("c1", "x"), said("assistant", "Done")]
    run = assemble([root, *conversation(history, parent=root)[1:]])
    assert [step.kind for step in run.steps] == ["model"]


def test_a_trace_with_no_agent_is_no_run_but_its_spans_can_be_queried(stored):
    root = span("GET /health", 0, 1, {"http.request.method": "GET"}, kind="server")
    store = stored([root, span("SELECT", 0, 1, {"db.system.name": "postgresql"}, root)])
    assert store.runs() == []
    assert store.sql("select name from spans where (attributes->>'db.system.name') = 'postgresql'") == [
        {"name": "SELECT"}
    ]


def test_a_span_that_breaks_a_reader_spoils_only_itself(stored, monkeypatch):
    from otel_agent_replay.ingest.dialects import vercel

    monkeypatch.delenv("AGENT_REPLAY_STRICT")
    monkeypatch.setattr(vercel, "_read_call", lambda *_: 1 / 0)
    runs = stored(captured("vercel-ai-6") + captured("langgraph")).runs()
    assert sorted((run["fidelity"], run["tool_calls"]) for run in runs) == [("rebuilt", 3), ("view-only", 3)]
