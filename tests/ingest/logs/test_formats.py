"""Each format gives the steps that a person would count."""

import json
import re
from pathlib import Path

import pytest
from support.logs import Claude, Codex, claude_session, copilot, outline, save

from otel_agent_replay.backend.loader import load_run
from otel_agent_replay.ingest.logs.verifications import is_verification, outcome
from otel_agent_replay.model.conversation import conversation

SHARED = Path(__file__).parents[4] / "shared" / "formats"
MODEL, TOOL = ("model", None, None, None), ("tool", None, None, None)


def read(name, records):
    return load_run(str(save(name, records))).to_json()


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real logs are other people's, and not in the repository")
def test_real_logs_have_their_true_counts():
    for index in SHARED.glob("*/expected.json"):
        for name, expected in json.loads(index.read_text())["samples"].items():
            expected = expected.get("including_subagent_files", expected)
            expected |= expected.get("excluding_inherited_history", {})
            expected["model_calls"] += expected.get("further_responses_without_usage", 0)
            run = load_run(str(index.parent / name))
            calls = [step for step in run.steps if step.kind in ("tool", "verification")]
            found = run.to_json(steps=False) | {
                "cached_read_tokens": run.cached_tokens or 0,
                "tool_errors": sum(bool(step.error) or step.outcome == "denied" for step in calls),
                "tool_calls_without_result": sum(step.output is None for step in calls),
                "subagent_model_calls": sum(step.kind == "model" and bool(step.parent) for step in run.steps),
            }
            known = {key: value for key, value in expected.items() if key in found and value is not None}
            assert {key: found[key] for key in known} == pytest.approx(known), name


def test_claude_code():
    log = claude_session()
    run = read("s.jsonl", [{"type": "summary", "leafUuid": "x"}, *log, *log[1:5]])
    assert outline(run) == [
        *(MODEL, ("verification", None, "failed", "ExitCode"), MODEL, TOOL),
        *(MODEL, ("tool", None, "denied", None), ("approval", 6, None, None)),
        *(MODEL, ("tool", None, "cancelled", None), ("compaction", None, None, None)),
        *(MODEL, ("verification", None, "passed", None), MODEL),
    ]
    counts = [
        run[key] for key in ("model_calls", "tool_calls", "input_tokens", "cached_tokens", "output_tokens")
    ]
    assert (counts, run["goal"], run["status"]) == (
        [6, 5, 120_000, 114_000, 11],
        "Fix the café total",
        "unknown",
    )
    assert run["cost_usd"] == pytest.approx((60 * 3 + 114_000 * 0.3 + 5940 * 3.75 + 11 * 15) / 1e6)
    steps = run["steps"]
    assert (steps[3]["files"], steps[3]["diff"]) == (
        ["cart.py"],
        "--- cart.py\n+++ cart.py\n@@\n a\n-b\n+B\n c\n",
    )
    assert (steps[6]["output"]["decision"], steps[10]["retries"], steps[0]["context_fill"]) == (
        "denied",
        1,
        0.1,
    )
    whole = load_run("s.jsonl")
    assert [message["role"] for message in conversation(whole, whole.steps[-1])] == [
        "user",
        "assistant",
        "tool",
    ]

    run = read("s.jsonl", log.answer("Prompt is too long", model="<synthetic>", isApiErrorMessage=True))
    assert (run["model_calls"], run["status"], run["error"]["step"]) == (6, "failed", 14)


def test_claude_codes_sub_agents_nest_and_are_never_read_from_outside(cli, home):
    log = Claude().user("Go").ask("Agent", {"prompt": "Look"})
    save(
        "p/s1/subagents/agent-a.jsonl",
        Claude(start=3, isSidechain=True, agentId="a").user("Look").bash("ls", "x"),
    )
    save("secret.jsonl", Claude(start=50, isSidechain=True, agentId="b").user("Look").answer("Secret"))
    Path("p/s1/subagents/agent-b.jsonl").symlink_to(home / "secret.jsonl")
    assert outline(read("p/s1.jsonl", log)) == [
        MODEL,
        TOOL,
        ("model", 2, None, None),
        ("tool", 2, None, None),
    ]
    Path("p/s1/subagents/agent-b.jsonl").unlink()
    Path("p/agent-x").mkdir()
    log.start = 10
    save("p/s1.jsonl", log.result("Found", agentId="x/../../secret").answer("Done"))
    [run] = cli("import", "p", "--json")
    assert (run["model_calls"], run["tool_calls"]) == (3, 2)


def test_codex():
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** End Patch"
    log = Codex().say("user", "<environment_context>…").say("user", "Fix it")
    log.call(
        "exec_command",
        {"cmd": "cat log"},
        "Process exited with code 0\nOutput:\nProcess exited with code 1\n",
    )
    log.count().count(moved=False).call("shell", {"command": ["apply_patch", patch]}, "Success").count()
    failed = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    log.call("shell", {"command": ["bash", "-lc", "cargo test"]}, failed).count()
    log.call("shell", {"command": ["rm", "x"]}, "exec command rejected by user").count()
    log.call("exec_command", {"cmd": "go test ./..."}, "Process running with session ID 7\nOutput:\n").count()
    log.call("write_stdin", {"session_id": 7}, "Process exited with code 0\nOutput:\nok").count()
    log.call("spawn_agent", {"message": "Review"}, '{"agent_id": "t2"}').count()
    child = Codex("t2", 100, parent_thread_id="t1").say("user", "Review").say("assistant", "Fine")
    save("rollout-2.jsonl", child.count())
    run = read("rollout-1.jsonl", log)
    assert [step for step in outline(run) if step != MODEL] == [
        *(TOOL, TOOL, ("verification", None, "failed", "ExitCode")),
        *(("tool", None, "denied", None), ("approval", 8, None, None)),
        *(("verification", None, "passed", None), TOOL, TOOL, ("model", 15, None, None)),
    ]
    assert (run["goal"], run["model_calls"], run["input_tokens"]) == ("Fix it", 8, 7200)
    assert (run["steps"][0]["context_fill"], run["steps"][3]["files"]) == (0.9, ["a.py"])


def test_codex_with_usage_before_its_items_and_with_no_envelope():
    log = (
        Codex()
        .say("user", "Go")
        .count()
        .call("a", {}, "1")
        .call("b", {}, "2")
        .count()
        .say("assistant", "Done")
    )
    assert outline(read("early.jsonl", log)) == [MODEL, TOOL, TOOL, MODEL]
    items = [line["payload"] for line in log if line["type"] == "response_item"]
    run = read("old.jsonl", [{"id": "t", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}, *items])
    assert (run["source"], run["tool_calls"], run["input_tokens"]) == ("codex", 2, None)


def test_copilot():
    asked = [{"toolCallId": key, "name": "bash", "arguments": {"command": "npm test"}} for key in "ab"]
    events = [
        ("user.message", {"content": "Test"}),
        (
            "assistant.message",
            {"apiCallId": "1", "model": "gpt-5-mini", "content": "On it", "outputTokens": 9},
        ),
        ("assistant.message", {"apiCallId": "1", "toolRequests": asked}),
    ]
    for key, kind in ("a", "denied-interactively-by-user"), ("b", "approved"):
        events += [
            ("tool.execution_start", {"toolCallId": key, "toolName": "bash"}),
            ("permission.requested", {"requestId": key, "permissionRequest": {"toolCallId": key}}),
            ("permission.completed", {"requestId": key, "result": {"kind": kind}}),
        ]
    exited = {"content": "1 failed\n<shellId: 0 completed with exit code 1>"}
    events += [
        ("tool.execution_complete", {"toolCallId": "b", "success": True, "result": exited}),
        ("tool.execution_complete", {"toolCallId": "a", "success": False, "error": {"code": "rejected"}}),
    ]
    run = read("events.jsonl", copilot(*events))
    assert outline(run) == [
        *(MODEL, ("tool", None, "denied", None), ("verification", None, "failed", "ExitCode")),
        *(("approval", 2, None, None), ("approval", 3, None, None)),
    ]
    assert (run["input_tokens"], run["output_tokens"], run["cost_usd"]) == (None, 9, None)
    for tokens in 100, 1000:
        usage = {"usage": {"inputTokens": tokens, "outputTokens": 9}}
        events.append(("session.shutdown", {"modelMetrics": {"gpt-5-mini": usage}}))
    run = read("events.jsonl", copilot(*events))
    assert (run["input_tokens"], run["cost_usd"]) == (1000, pytest.approx(0.000268))


def test_ltf_has_a_run_for_each_loop(cli):
    first = [
        {"phase": "act", "action": "edit", "result": "success", "tokens": 50, "cost_usd": 0.5},
        {"phase": "ponder"},
        {"phase": "verify", "verification": {"command": "./check", "exit_code": 1}},
        {"phase": "terminate", "metadata": {"termination_reason": "max_iterations"}},
        {"type": "loop_summary", "total_cost_usd": 0.5, "total_tokens": {"input": 50}},
    ]
    second = [
        {"type": "loop_summary", "termination_reason": "goal_met", "total_cost_usd": usd} for usd in (1, 2)
    ]
    loops = {"a": first, "b": second}
    save("t.jsonl", [{"ltf_version": "1.0", "loop_id": key} | each for key in loops for each in loops[key]])
    assert "holds 2 runs" in cli("show", "t.jsonl", code=2)
    assert [
        (run["status"], run["ending"], run["cost_usd"], run["input_tokens"], run["tool_calls"])
        for run in cli("import", "t.jsonl", "--json")
    ] == [("failed", "max_iterations", 0.5, 50, 2), ("ok", "goal_met", 2, None, 0)]


def test_atif_follows_references_only_within_its_folder(home):
    def trajectory(*steps, **more):
        return [{"schema_version": "ATIF-v1.7", "agent": {"name": "a"}, "steps": steps} | more]

    answer = {"source": "agent", "message": [{"type": "text", "text": "Hi"}], "metrics": {"cost_usd": 0.25}}
    paths = ["child.json", "../outside.json", str(home / "outside.json"), "main.json"]
    references = [{"trajectory_id": "inner"}, *({"trajectory_path": path} for path in paths)]
    spawn = answer | {
        "tool_calls": [{"tool_call_id": "c", "function_name": "delegate", "arguments": {}}],
        "observation": {"results": [{"content": "ok", "subagent_trajectory_ref": references}]},
    }
    compaction = {"source": "system", "extra": {"context_management": {"type": "compaction"}}}
    for name in "outside.json", "t/child.json", "t/next.json":
        save(name, trajectory(answer))
    more = {
        "subagent_trajectories": trajectory(answer, trajectory_id="inner"),
        "continued_trajectory_ref": "next.json",
    }
    run = read("t/main.json", trajectory(spawn, compaction, **more))
    assert outline(run) == [
        MODEL,
        TOOL,
        *[("model", 2, None, None)] * 2,
        ("compaction", None, None, None),
        MODEL,
    ]
    assert (run["cost_usd"], sum("was not read" in gap for gap in run["gaps"])) == (1, 3)


def test_message_lists_read_alike():
    ask, done = {"role": "user", "content": "Order 7?"}, {"role": "assistant", "content": "Sent."}
    function = {"name": "order", "arguments": '{"id": 7}'}
    chat = [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]},
        {"role": "tool", "tool_call_id": "c", "content": '{"sent": true}'},
    ]
    legacy = [
        {"role": "assistant", "content": None, "function_call": function},
        {"role": "function", "name": "order", "content": '{"sent": true}'},
    ]
    responses = [
        {"type": "function_call", "call_id": "c"} | function,
        {"type": "function_call_output", "call_id": "c", "output": '{"sent": true}'},
    ]
    anthropic = [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "order", "input": {"id": 7}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": '{"sent": true}'}],
        },
    ]
    for middle in chat, legacy, responses, anthropic:
        messages = [ask, *middle, done]
        for records in [messages], [{"messages": messages}], messages:
            run = read("chat.json", records)
            _, tool, last = run["steps"]
            assert (run["goal"], tool["input"], tool["output"]) == ("Order 7?", {"id": 7}, {"sent": True})
            assert [message["role"] for message in last["input"]] == ["user", "assistant", "tool"]


def test_which_commands_are_verifications():
    checks = [
        "python3 -m pytest -x",
        "CI=1 npm run test:unit",
        "uv run mypy .",
        "cd a; ./gradlew build",
        "make -j4",
    ]
    checks += [
        "timeout 60 npx tsc --noEmit",
        "bash -lc 'go vet ./...'",
        "pnpm --filter web test",
        ".venv/bin/pytest",
    ]
    others = [
        "pip install pytest",
        "cat pytest.ini",
        "git commit -m 'x; npm test'",
        "grep -r test .",
        "make clean",
    ]
    others += [
        "cat > run.sh <<EOF\npytest\nEOF",
        "pytest --version",
        "test -f x",
        "npm install",
        "mkdir build",
    ]
    assert [each for each in checks + others if is_verification("bash", {"command": each})] == checks
    piped = {"command": "pytest 2>&1 | tail -1"}
    assert [outcome(piped, text, None, 0) for text in ("1 failed, 2 passed", "2 passed", "")] == [
        "failed",
        "passed",
        None,
    ]


def test_token_counts_as_text_give_the_same_totals():
    only_totals = Codex().say("user", "Go").say("assistant", "A").count().count(moved=False)
    for line in only_totals.say("user", "More").say("assistant", "B").count():
        line["payload"].get("info", {}).pop("last_token_usage", None)
    nothing = {"input_tokens": 0, "output_tokens": 0}
    idle = Codex().line("event_msg", type="token_count", info={"total_token_usage": nothing})
    anthropic = {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5}
    responses = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 90}}
    scripted = {"schema_version": "ATIF-v1.7", "steps": [{"source": "agent", "llm_call_count": 0}]}
    for records, expected in [
        (only_totals, [2, 1800, 800]),
        (idle.say("user", "Go").say("assistant", "A").count(), [1, 900, 400]),
        (claude_session(), [6, 120_000, 114_000]),
        ([{"role": "assistant", "content": "A", "usage": anthropic}], [1, 100, 90]),
        ([{"role": "assistant", "content": "A", "usage": responses}], [1, 100, 90]),
        ([scripted], [0, None, None]),
    ]:
        quoted = re.sub(r'((?:_tokens|_count)": )(\d+)', r'\1"\2"', json.dumps(records))
        for each in records, json.loads(quoted):
            run = read("counts.jsonl", each)
            assert [run[key] for key in ("model_calls", "input_tokens", "cached_tokens")] == expected


def test_a_time_just_before_1970_is_no_time(cli):
    save("zero.jsonl", [{"role": "assistant", "content": "A", "timestamp": "1970-01-01T00:00:00+01:00"}])
    [run] = cli("import", "zero.jsonl", "--json")
    assert run["model_calls"] == 1 and run["started_at"] > "1971"


def test_copilot_counts_the_calls_that_compact():
    usage = {"inputTokens": 100, "outputTokens": 10, "cacheReadTokens": 40}
    events = [
        ("assistant.message", {"messageId": "m1", "model": "gpt-5-mini", "content": "Hi"}),
        ("session.compaction_complete", {"compactionTokensUsed": usage | {"model": "gpt-5-mini"}}),
        ("session.shutdown", {"modelMetrics": {"gpt-5-mini": {"usage": usage}}}),
    ]
    run, without = (read("events.jsonl", copilot(*each)) for each in (events, events[::2]))
    assert (run["input_tokens"], run["cached_tokens"], run["output_tokens"]) == (200, 80, 20)
    assert run["cost_usd"] == pytest.approx(2 * without["cost_usd"])
