"""What gets a row, and that no honest change of the store doubles one or looks like tampering."""

import hashlib
import json
import shutil
import time
from pathlib import Path

import msgspec.json
import pytest
from support import traces
from support.traces import asks, conversation, result, said, span

from otel_agent_replay.config import limits
from otel_agent_replay.ingest import quick_json
from otel_agent_replay.store.audit import digests
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import intake
from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire import encryption

STEPS = "model_call", "tool_call", "approval", "correction"
TALK = [said("user", "Hi"), asks("c1", "find", pin=1234), result("c1", "ok"), said("assistant", "Done")]


@pytest.fixture
def receive(home):
    def take(*spans):
        with Store(str(home), create=True) as store:
            intake.store_spans(store, list(spans))

    return take


def events(rows):
    return [row["event"] for row in rows]


def test_rows_hold_facts_and_no_content(record, log, monkeypatch, home):
    monkeypatch.setenv("AGENT_REPLAY_RETENTION_BY_AGENT", "shop=30")
    run = record("shop", **{names.PROMPT_VERSION: "v3"}).chat("private question", "private answer")
    run.tool("pay", {"pin": 1234, "to": "x"}).tool("pay", {"to": "x", "pin": 1234}).tool("pay", {"pin": 1})
    asked = {names.NAME: "refund private person", names.REQUEST: "{}"}
    answer = {"value": {"approved": False, "actor": "on-call"}, "end": "complete"}
    run.span("approval", asked | {names.OUTCOME: json.dumps(answer)})
    run.note({names.REDACTED: ["email"]}).end("private error")
    model, first, second, third, approval = log(*STEPS)
    wanted = {"trace_id": run.trace_id, "actor": "shop", "prompt_version": "v3", "model": "gpt-4o-mini"}
    assert model.items() >= (wanted | {"retention_policy": "30d", "redaction_status": "redacted"}).items()
    assert first["tool_args_hash"] == second["tool_args_hash"] != third["tool_args_hash"]
    assert (approval["actor"], approval["approval_status"]) == ("on-call", "denied")
    assert log("stored")[0]["error_code"] == "ValueError" and "private" not in str(log())
    assert third["tool_args_hash"] not in hashlib.sha256(b'{"pin":1}').hexdigest()
    shutil.rmtree(home)
    record("shop").tool("pay", {"pin": 1}).end()
    assert log("tool_call")[0]["tool_args_hash"] != third["tool_args_hash"], "each log has its own key"


def test_hostile_names_stay_text_and_still_verify(record, cli, log, problems):
    tools = [
        '=HYPERLINK("x")',
        " +1",
        "@a",
        "a;=1",
        "a\tb\r\nc\x1b[0m\u202e",
        "查询 בדיקה",
        "＝1",
        "\ud800",
        "x" * 999,
    ]
    run = record("-agent")
    for name in tools:
        run.tool(name, {"n": float("nan"), "text": "\ud800"})
    run.end()
    cli("audit", "export", "-o", "log.csv")
    assert Path("log.csv").read_bytes().startswith(b"\xef\xbb\xbfrow,")
    shown = [row["tool_name"] for row in log("tool_call")]
    assert shown[:7] == ["'" + tools[0], "'+1", "'@a", "a,=1", "a b  c [0m", tools[5], "'＝1"]
    assert problems("log.csv", "--public-key", cli("audit", "key")) == ""
    cli("compact", "--rebuild")
    assert problems() == ""


def test_a_growing_run_logs_each_step_once_it_has_ended(record, log, problems):
    run = record().chat("a", "b")
    slow = run.span("tool", {names.NAME: "slow", names.REQUEST: "{}"}, finished=False)
    assert events(log(*STEPS)) == ["model_call"]
    outcome = {names.OUTCOME: json.dumps({"value": {}, "end": "complete"})}
    run.writer.write({"trace": run.trace_id, "span": slow, "end": time.time_ns(), "attributes": outcome})
    run.chat("c", "d").span("tool", {names.NAME: "cut", names.REQUEST: "{}"}, finished=False)
    assert events(log(*STEPS)) == ["model_call", "tool_call", "model_call"] and problems() == ""
    run.writer.close()
    assert [(row["tool_name"], row["error_code"]) for row in log("tool_call")] == [
        ("slow", ""),
        ("cut", "unfinished"),
    ]
    assert len(log(*STEPS)) == 4 and problems() == ""


def test_a_step_that_never_ends_is_logged_after_a_wait(record, log, problems, monkeypatch):
    run = record()
    run.span("tool", {names.NAME: "hangs", names.REQUEST: "{}"}, finished=False)
    assert log(*STEPS) == []
    monkeypatch.setattr(limits, "AUDIT_WAIT_MINUTES", 0)
    assert [row["error_code"] for row in log(*STEPS)] == ["unfinished"]
    run.end()
    assert len(log(*STEPS)) == 1 and problems() == ""


@pytest.mark.parametrize("backwards", [False, True])
def test_late_repeated_and_stitched_spans(receive, log, problems, cli, backwards):
    calls = conversation(TALK)
    for call in [*(calls[::-1] if backwards else calls), *calls]:
        receive(call)
    assert sorted(events(log(*STEPS))) == ["model_call", "model_call", "tool_call"]
    assert len(json.loads(cli("ls", "--json"))) == 1 and problems() == ""


def test_a_late_span_for_an_inferred_call_corrects_its_row(receive, log, problems):
    root = span("agent", 0, 9, {"gen_ai.operation.name": "invoke_agent"})
    receive(*conversation(TALK, parent=root))
    told = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find", "gen_ai.tool.call.id": "c1"}
    told["gen_ai.tool.call.arguments"] = '{"pin": 1234}'
    receive(root, span("find", 1.2, 1.8, told, root, error=("Timeout", "private")))
    _, call, _, correction = log(*STEPS)
    assert (correction["event"], correction["error_code"]) == ("correction", "Timeout")
    assert call["tool_args_hash"] == correction["tool_args_hash"] and problems() == ""


def test_one_call_that_two_layers_report_has_one_row(receive, log):
    messages, answer = [said("user", "Hi")], said("assistant", "Hello")
    receive(traces.chat(1, 2, messages, answer, "same", scope="inner"))
    receive(traces.chat(0, 3, messages, answer, "same", scope="outer"))
    assert events(log(*STEPS)) == ["model_call"]


def test_a_replay_is_not_production(record, log):
    run = record().tool("pay").end()
    record(replay_of=run).tool("pay").end()
    assert len(log("tool_call")) == 1 and [row["origin"] for row in log("replay_tool_call")] == [run.trace_id]


def test_the_log_follows_a_store_through_its_life(record, cli, log, problems, monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_REPLAY_ACTOR", "operator")
    runs = []
    for ago in 0, 0, 40 * 86_400:
        runs.append(record("unusual-name", ago=ago).chat("a", "b").tool("pay").end())
        cli("ls")
    steps = log(*STEPS)
    Path("mark").write_text(cli("audit", "checkpoint"))
    cli("export", runs[0].id, "-o", "run.bundle")
    cli("export", "run.bundle", "-o", "run.html")
    for command in [
        ("import", "run.bundle"),
        ("expect", runs[0].id, "--tool", "pay"),
        ("compact",),
        ("compact", "--rebuild"),
        ("hold", runs[1].id, "--reason", "private"),
        ("hold", runs[1].id, "--release"),
        ("delete", runs[1].id),
        ("prune", "--older-than", "30d"),
        ("token", "create", "--role", "read", "--name", "support"),
        ("token", "revoke", "support"),
    ]:
        cli(*command)
        assert problems("--checkpoint", "mark") == "", command
    for name in "first", "second":
        (key := tmp_path / f"{name}.key").write_text(encryption.new_key())
        cli("copy", tmp_path / name, "--key-file", key)
        monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / name))
        monkeypatch.setenv("AGENT_REPLAY_KEY_FILE", str(key))
        assert problems("--checkpoint", "mark") == ""
        assert b"arkey1_" not in (tmp_path / name / "catalog.sqlite").read_bytes()
    done = log("export", "hold", "hold_released", "deletion", "token_created", "token_revoked")
    assert [(row["event"], row["trace_id"], row["detail"]) for row in done] == [
        ("export", runs[0].trace_id, "bundle"),
        ("hold", runs[1].trace_id, ""),
        ("hold_released", runs[1].trace_id, ""),
        ("deletion", runs[1].trace_id, "delete"),
        ("deletion", runs[2].trace_id, "prune"),
        ("token_created", "", "support, role read"),
        ("token_revoked", "", "support, role read"),
    ]
    assert {row["actor"] for row in done} == {"operator"} and log(*STEPS) == steps


def test_a_store_from_before_the_log(home, cli, log, problems):
    shutil.copytree(Path(__file__).parents[2] / "frozen/v1/store", home)
    assert "older than the log" in json.loads(cli("audit", "verify", "--json"))["notes"][0]
    cli("compact", "--rebuild")
    assert "older" not in cli("audit", "verify", "--json") and problems() == ""
    counts = json.loads(cli("sql", "--json", "select count(*) as n from model_calls"))
    assert len(log("model_call")) == counts[0]["n"] > 0


def test_the_log_has_its_own_owner_and_window(record, cli, log, problems, catalog, monkeypatch):
    record().tool("pay").end()
    key = cli("audit", "key").strip()
    held = record().tool("ship").end()
    cli("hold", held.id)
    later = time.time_ns() + 3 * 86_400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_OWNER", "compliance")
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_RETENTION_DAYS", "2")
    cli("prune")
    assert [row["tool_name"] for row in log("tool_call")] == ["ship"] and problems() == ""
    cli("hold", held.id, "--release")
    cli("prune")
    assert log("tool_call") == [] and json.loads(cli("audit", "verify", "--json"))["traces"] == 2
    stated = log("log_policy", "log_expired")
    assert [(row["actor"], row["retention_policy"]) for row in stated] == [("compliance", "2d")] * 3
    cli("audit", "export", "-o", "log.csv")
    assert problems("log.csv", "--public-key", key) == ""
    catalog("DELETE FROM audit_batches WHERE last_row = (SELECT min(last_row) FROM audit_batches)")
    assert "no row says that it expired" in problems()


def test_the_key_moves_out_of_the_store(record, cli, log, problems, home, monkeypatch, tmp_path):
    record().tool("pay").end()
    old = cli("audit", "key").strip()
    (file := tmp_path / "audit.key").write_text(encryption.new_key())
    with monkeypatch.context() as patch:
        patch.setenv("AGENT_REPLAY_AUDIT_KEY_FILE", str(file))
        assert "--change-to" in problems(), "a log that another key signed is not ours"
    new = cli("audit", "key", "--change-to", file).strip()
    assert new != old and b"arkey1_" not in b"".join(path.read_bytes() for path in home.glob("catalog*"))
    record().tool("pay").end()
    assert len(json.loads(cli("ls", "--json"))) == 1, "a run that cannot be logged waits"
    assert "AGENT_REPLAY_AUDIT_KEY_FILE" in cli("audit", "verify", code=2)
    monkeypatch.setenv("AGENT_REPLAY_AUDIT_KEY_FILE", str(file))
    before, after = log("tool_call")
    assert before["tool_args_hash"] == after["tool_args_hash"]
    assert problems("--public-key", old) == problems("--public-key", new) == ""


def test_a_digest_is_the_same_with_the_quick_encoder(monkeypatch):
    rows = [{"name": chr(code), "step": code} for code in [*range(130), 0x2028, 0x1F4E6]]
    rows += [{"cost_usd": number} for number in (0.0, 0.25, 1e-7, 1e22)]
    found = []
    for encode in None, msgspec.json.encode:
        monkeypatch.setattr(quick_json, "_encode", encode)
        found.append([digests.of_rows("steps", [row]) for row in rows])
    assert found[0] == found[1] and len(set(found[0])) == len(rows)
