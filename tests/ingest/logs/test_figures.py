"""What a session log counts and costs."""

import json
import math
import time
from datetime import UTC, datetime

import pytest

from otel_agent_replay.ingest.logs import claude_code_history

FIRST, SECOND = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "12")


def answer(session, number, usage=None, **more):
    usage = usage or {"input_tokens": 1000, "output_tokens": 0}
    message = {"id": f"msg_{number}", "model": "claude-sonnet-4-5", "content": "Yes.", "usage": usage}
    record = {"type": "assistant", "uuid": f"line-{number}", "sessionId": session, "message": message}
    return json.dumps(record | {"timestamp": f"2026-01-01T00:00:0{number}Z"} | more) + "\n"


@pytest.mark.parametrize("copy", [answer(SECOND, 1, forkedFrom={"sessionId": FIRST}), answer(FIRST, 1)])
@pytest.mark.parametrize("own_calls", [0, 1])
def test_a_branched_or_resumed_session_counts_only_its_own_calls(cli, home, copy, own_calls):
    (home / f"{FIRST}.jsonl").write_text(answer(FIRST, 1))
    (home / f"{SECOND}.jsonl").write_text(copy + answer(SECOND, 2) * own_calls)
    runs = cli("import", f"{FIRST}.jsonl", f"{SECOND}.jsonl", "--json")
    assert sum(run["input_tokens"] or 0 for run in runs) == 1000 + 1000 * own_calls


def tokens_by_session(cli):
    return {run["session_id"]: run["input_tokens"] for run in cli("ls", "--json")}


@pytest.mark.parametrize(("parent", "fork"), [(FIRST, SECOND), (SECOND, FIRST)])
@pytest.mark.parametrize("later_calls", [[], [2]])
def test_a_fork_with_no_mark_counts_only_its_own_calls(cli, home, parent, fork, later_calls):
    (home / f"{fork}.jsonl").write_text(answer(fork, 1) + answer(fork, 3))
    (home / f"{parent}.jsonl").write_text("".join(answer(parent, number) for number in [1, *later_calls]))
    cli("import", f"{fork}.jsonl", f"{parent}.jsonl")
    assert tokens_by_session(cli) == {parent: 1000 + 1000 * len(later_calls), fork: 1000}


def test_the_fork_of_a_compacted_session_counts_only_its_own_calls(cli, home):
    def since_compaction(session):
        summary = {"type": "user", "message": {"content": "So far"}, "isCompactSummary": True}
        return answer(session, 2, **summary) + answer(session, 3)

    (home / f"{SECOND}.jsonl").write_text(answer(SECOND, 1) + since_compaction(SECOND))
    (home / f"{FIRST}.jsonl").write_text(since_compaction(FIRST) + answer(FIRST, 4))
    cli("import", f"{FIRST}.jsonl", f"{SECOND}.jsonl")
    assert tokens_by_session(cli) == {SECOND: 2000, FIRST: 1000}


def test_a_session_that_goes_on_after_its_fork_keeps_its_calls(cli, home):
    def append(session, *numbers):
        with (home / f"{session}.jsonl").open("a") as file:
            for number in numbers:
                times.setdefault(number, datetime.now(UTC).isoformat())
                file.write(answer(session, number, timestamp=times[number]))
        time.sleep(0.02)  # a file's times advance in ticks
        cli("import", f"{session}.jsonl")

    times = {}
    if claude_code_history._creation_time(str(home)) == math.inf:
        pytest.skip("this file system does not say when a file was created")
    append(SECOND, 1)
    append(FIRST, 1, 2)
    append(SECOND, 3)
    assert tokens_by_session(cli) == {SECOND: 2000, FIRST: 1000}


def test_sessions_that_only_share_a_message_id_keep_their_calls(cli, home):
    (home / f"{FIRST}.jsonl").write_text(answer(FIRST, 1))
    (home / f"{SECOND}.jsonl").write_text(answer(SECOND, 1, timestamp="2026-01-02T00:00:00Z"))
    cli("import", f"{FIRST}.jsonl", f"{SECOND}.jsonl")
    assert tokens_by_session(cli) == {FIRST: 1000, SECOND: 1000}


def test_a_resumed_session_counts_the_history_that_no_other_log_has(cli, home):
    (home / f"{SECOND}.jsonl").write_text(answer(FIRST, 1) + answer(SECOND, 2))
    assert cli("show", f"{SECOND}.jsonl", "--json")["input_tokens"] == 2000


def test_an_hour_long_cache_write_keeps_its_price_in_the_store(cli, home):
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 100_000}
    (home / "log.jsonl").write_text(answer(FIRST, 1, usage))
    cli("import", "log.jsonl")
    assert cli("sql", "select cost_usd from runs", "--json") == [{"cost_usd": 0.6}]


@pytest.mark.parametrize("exit_code", [1, 1.0, "1", "-9"])
def test_an_exit_code_fails_a_check_however_it_is_written(cli, home, exit_code):
    record = {"loop_id": "a", "phase": "verify", "verification": {"command": "make", "exit_code": exit_code}}
    (home / "loop.jsonl").write_text(json.dumps(record) + "\n")
    assert [step["outcome"] for step in cli("show", "loop.jsonl", "--json")["steps"]] == ["failed"]


@pytest.mark.parametrize("totals", [(900, None), (None, 900)])
def test_a_repeated_codex_total_with_an_unreadable_count_adds_no_call(cli, home, totals):
    usage = {"input_tokens": 900, "output_tokens": 10}
    infos = [{"last_token_usage": usage, "total_token_usage": usage | {"input_tokens": n}} for n in totals]
    events = [{"type": "event_msg", "payload": {"type": "token_count", "info": info}} for info in infos]
    (home / "rollout.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    run = cli("show", "rollout.jsonl", "--json")
    assert (run["model_calls"], run["input_tokens"]) == (1, 900)


@pytest.mark.parametrize("metrics, is_low", [({"cost_usd": "n/a"}, True), ({"cost_usd": 0}, False)])
def test_a_call_that_cannot_be_priced_is_a_gap(cli, home, metrics, is_low):
    steps = [{"source": "agent", "message": "Yes.", "metrics": each} for each in ({"cost_usd": 0.5}, metrics)]
    (home / "run.json").write_text(json.dumps({"schema_version": "ATIF-v1.4", "steps": steps}))
    for [run] in [cli("show", "run.json", "--json")], cli("import", "run.json", "--json"):
        assert run["cost_usd"] == 0.5
        assert any("1 model call(s), so the run's totals" in gap for gap in run["gaps"]) == is_low
