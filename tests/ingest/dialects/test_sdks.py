"""What Langfuse, MLflow and LangSmith export becomes the run that really happened, and replays."""

import json
import shutil

import pytest
from support import sdk_traces
from support.sdk_traces import AGENTS, ANSWER, CAPTURES, CASES, SDKS, TURNS
from support.traces import span

from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.wire.otlp import protobuf

# MLflow does not trace Anthropic's `messages.stream`, and LangSmith loses the tool calls that go to Gemini.
PARTIAL = [("mlflow", "anthropic-stream"), ("langsmith", "gemini")]
WHOLE = [
    (sdk, case)
    for sdk in SDKS
    for case in CASES
    if case not in ("hidden", "model-error") and (sdk, case) not in PARTIAL
]
QUICK = [("langfuse", "chat"), ("mlflow", "responses-stream"), ("langsmith", "anthropic")]
REPLAYED = [
    pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.thorough)
    for pair in [*WHOLE, *((sdk, "model-error") for sdk in SDKS)]
]
QUESTION = [{"role": "user", "content": "When is the tide?"}]


def captured(sdk, case):
    return protobuf.decode_leniently((CAPTURES / f"{sdk}-{case}.pb").read_bytes())[0]


def generation(**fields):
    attributes = {"type": "generation", "model.name": "gpt-4o", "input": QUESTION, "output": "Noon"} | fields
    texts = {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in attributes.items()
    }
    return assemble(
        [span("ask", 0, 1, {f"langfuse.observation.{name}": text for name, text in texts.items()})]
    )


@pytest.mark.parametrize(("sdk", "case"), WHOLE)
def test_a_capture_has_the_true_steps(sdk, case):
    run = assemble(captured(sdk, case))
    assert (run.source, run.agent, run.status, run.fidelity, run.gaps) == (
        sdk,
        "support",
        "ok",
        "rebuilt",
        [],
    )
    calls = [step for step in run.steps if step.kind == "model"]
    assert [call.output[0]["parts"] for call in calls] == TURNS
    assert [message["role"] for message in calls[1].input] == ["system", "user", "assistant", "tool"]
    for call in calls:
        assert call.name.startswith("mock-model")
        assert (call.input_tokens, call.cached_tokens, call.output_tokens) == (
            sdk_traces.INPUT_TOKENS,
            sdk_traces.CACHED_TOKENS,
            sdk_traces.OUTPUT_TOKENS,
        )
    tools = {step.call_id: step for step in run.steps if step.kind == "tool"}
    assert len(tools) == run.tool_calls == 3
    assert (tools["call_1"].input, tools["call_1"].output["total"]) == ({"order_id": "A-1042"}, 89.5)
    assert tools["call_3"].output == "EU: refunds within 30 days."
    if "--fail-shipping" in CASES[case]:
        error = tools["call_2"].error
        # Langfuse keeps no exception's class.
        assert error.type == ("Error" if sdk == "langfuse" else "TimeoutError")
        assert error.message == "carrier API timed out"


@pytest.mark.parametrize("case", ["anthropic", "anthropic-stream"])
@pytest.mark.parametrize("order", ["langsmith first", "anthropic first", "span by span"])
def test_a_call_that_anthropics_sdk_reports_in_another_trace_counts_once(stored, case, order):
    spans = captured("langsmith", case)
    own = [each for each in spans if each.scope_name == "langsmith"]
    other = [each for each in spans if each.scope_name != "langsmith"]
    batches = {
        "langsmith first": [own, other],
        "anthropic first": [other, own],
        "span by span": [[each] for each in sorted(spans, key=lambda each: each.end_ns)],
    }
    store = stored(*batches[order])
    [listed] = store.runs()
    run = store.run(listed["trace_id"])
    assert (run["agent"], run["status"], run["fidelity"], run["gaps"]) == ("support", "ok", "rebuilt", [])
    assert (run["model_calls"], run["tool_calls"], run["user_id"]) == (3, 3, "ada")
    assert run["input_tokens"] == 3 * sdk_traces.INPUT_TOKENS
    assert {step["span_id"] for step in run["steps"]} <= {each.span_id for each in own}


@pytest.mark.parametrize("sdk", SDKS)
def test_the_user_and_the_session_are_read(sdk):
    run = assemble(captured(sdk, "chat"))
    assert (run.user_id, run.session_id) == ("ada", "chat-7")


@pytest.mark.parametrize("sdk", SDKS)
def test_a_model_error_fails_the_run(sdk):
    run = assemble(captured(sdk, "model-error"))
    assert (run.status, run.fidelity, run.model_calls) == ("failed", "rebuilt", 1)
    assert run.error.message == "Error code: 404 - No such model"


@pytest.mark.parametrize(
    ("sdk", "setting"),
    [("langfuse", "`mask`"), ("mlflow", "span_processors"), ("langsmith", "LANGSMITH_HIDE_INPUTS")],
)
def test_hidden_content_is_counted_and_names_the_sdks_setting(sdk, setting):
    run = assemble(captured(sdk, "hidden"))
    assert (run.fidelity, run.model_calls, run.tool_calls) == ("view-only", 3, 3)
    assert run.input_tokens == 3 * sdk_traces.INPUT_TOKENS
    assert setting in run.gaps[0]


@pytest.mark.parametrize("sdk", SDKS)
def test_any_value_that_was_cut_makes_the_run_view_only(sdk):
    names = {
        "langfuse": ("langfuse.observation.input", "langfuse.observation.output"),
        "mlflow": ("mlflow.spanInputs", "mlflow.spanOutputs"),
        "langsmith": ("gen_ai.prompt", "gen_ai.completion"),
    }
    for name in names[sdk]:
        spans = captured(sdk, "chat")
        call = min(
            (each for each in spans if "call_1" in each.attributes.get(names[sdk][1], "")),
            key=lambda each: each.start_ns,
        )
        call.attributes[name] = call.attributes[name][:90]
        run = assemble(spans)
        assert run.fidelity == "view-only" and "cut short" in run.gaps[0]


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    "mark",
    [
        "<truncated due to size exceeding limit>",
        "When is[TRUNCATED: Field exceeded size limit]",
        "@@@langfuseMedia:type=text/plain|id=m1|source=field_size_limit@@@",
        "<fully masked due to failed mask function>",
        "[REDACTED]",
    ],
)
def test_langfuses_marks_are_not_taken_for_content(side, mark):
    assert generation(**{side: mark}).fidelity == "view-only"


@pytest.mark.parametrize("text", ["[1] says noon", '{"tide": "noon"}', "[1, 2]", "Hidden", "{}"])
def test_a_streamed_answer_stays_the_text_that_it_was(text):
    run = generation(output=text)
    assert run.fidelity == "rebuilt" and run.steps[0].output[0]["parts"] == [
        {"type": "text", "content": text}
    ]


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 40, "input_cached_tokens": 60, "output": 7, "output_reasoning_tokens": 3, "total": 110},
        {"input": "40", "input_cached_tokens": "60", "output": 7.0, "output_reasoning_tokens": 3.0},
        {"input": 100, "prompt_details.cache_read": 60, "output": 10, "total": 110},
        {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 10},
        {"input": 40, "input_cache_read": 60, "input_priority": 40, "output": 10, "total": 110},
    ],
)
def test_langfuses_parts_of_a_count_are_added_once(usage):
    run = generation(usage_details=usage)
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (100, 60, 10)


def test_a_history_that_langsmith_kept_only_in_part_is_counted_and_does_not_replay():
    run = assemble(captured("langsmith", "gemini"))
    assert (run.fidelity, run.input_tokens) == ("view-only", 3 * sdk_traces.INPUT_TOKENS)
    assert [step.output[0]["parts"] for step in run.steps if step.kind == "model"] == TURNS
    assert "steps 3 and 6" in run.gaps[0] and "wrap_gemini" in run.gaps[0]


def test_the_text_and_the_reasoning_tokens_of_a_gemini_stream_are_read_from_langsmith():
    usage = {
        "input_tokens": 9,
        "output_tokens": 2,
        "total_tokens": 16,
        "output_token_details": {"reasoning": 5},
    }
    content = {"prompt": {"messages": QUESTION}, "completion": {"content": "Noon", "usage_metadata": usage}}
    attributes = {f"gen_ai.{name}": json.dumps(each) for name, each in content.items()}
    run = assemble([span("ask", 0, 1, attributes | {"langsmith.span.kind": "llm"})])
    assert (run.fidelity, run.output_tokens, run.steps[0].output[0]["parts"][0]["content"]) == (
        "rebuilt",
        7,
        "Noon",
    )


@pytest.mark.parametrize(
    ("asked", "answered"),
    [
        ({"contents": "When?"}, {"candidates": [{"content": {"parts": [{"text": "Noon"}]}}]}),
        ([{"role": "user", "parts": [{"text": "When?"}]}], {"role": "model", "parts": [{"text": "Noon"}]}),
        (
            [{"role": "user", "content": [{"text": "When?"}]}],
            {"role": "assistant", "content": [{"text": "Noon"}]},
        ),
        ([{"role": "user", "parts": [{"type": "text", "content": "When?"}]}], "Noon"),
        (
            {"modelId": "claude", "body": json.dumps({"messages": [{"role": "user", "content": "When?"}]})},
            {
                "ResponseMetadata": {},
                "body": {"content": [{"type": "text", "text": "Noon"}], "stop_reason": "end_turn"},
            },
        ),
    ],
)
def test_messages_are_read_in_the_shapes_of_gemini_bedrock_and_the_conventions(asked, answered):
    [step] = generation(input=asked, output=answered).steps
    assert step.input == [{"role": "user", "parts": [{"type": "text", "content": "When?"}]}]
    assert step.output[0]["parts"] == [{"type": "text", "content": "Noon"}]


def test_what_a_traceable_function_returns_is_an_answer_only_in_a_known_shape():
    def returning(value):
        content = {"gen_ai.prompt": {"messages": QUESTION}, "gen_ai.completion": {"output": value}}
        attributes = {name: json.dumps(each) for name, each in content.items()}
        return assemble([span("ask", 0, 1, attributes | {"langsmith.span.kind": "llm"})])

    message = {"role": "assistant", "content": "Noon"}
    for value in "Noon", message, {"choices": [{"message": message}]}:
        assert returning(value).steps[0].output[0]["parts"] == [{"type": "text", "content": "Noon"}]
    assert returning({"candidates": []}).fidelity == "view-only"


@pytest.mark.parametrize(("sdk", "case"), REPLAYED)
def test_a_capture_replays_with_no_tool_run(project, sdk, case):
    shutil.copytree(AGENTS, project.dir, dirs_exist_ok=True)
    agent, *options = CASES[case]
    [run] = project.json("import", CAPTURES / f"{sdk}-{case}.pb")
    replay = project.offline("replay", run["id"], "--", "python", f"{agent}.py", *options)
    assert replay.stdout == ("" if case == "model-error" else f"{ANSWER}\n") and "TOOL {" not in replay.stderr


def test_another_model_diverges_although_langfuse_keeps_only_the_one_that_answered(project):
    shutil.copytree(AGENTS, project.dir, dirs_exist_ok=True)
    command = "python", "openai_chat.py", "--model", "mock"
    result = project.json("replay", CAPTURES / "langfuse-chat.pb", "--", *command, code=1)
    assert result["divergence"]["path"] == "model"
