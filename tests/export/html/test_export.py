"""What goes into a page."""

import json
import re

import pytest
from support.traces import conversation, said, span
from support.viewed import SECRET, failing_run, growing_run, run_of_steps, tool

from otel_agent_replay.cli import main
from otel_agent_replay.compare import compare
from otel_agent_replay.export.html import assets
from otel_agent_replay.export.html.document import diff_document, run_document
from otel_agent_replay.export.html.page import page
from otel_agent_replay.export.redaction import redacted
from otel_agent_replay.model.run import Failure
from otel_agent_replay.wire import bundle

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.setenv("AGENT_REPLAY_STRICT", "1")
    monkeypatch.chdir(tmp_path)


def test_html_is_the_default_and_an_ending_picks_another_format(tmp_path, capsys):
    root = span("agent", 0, 9, {"gen_ai.operation.name": "invoke_agent"})
    spans = [root, *conversation([said("user", f"Use {SECRET}"), said("assistant", "Done")], parent=root)]
    (tmp_path / "in.bundle").write_bytes(bundle.encode(bundle.Bundle(root.trace_id, {root.trace_id: spans})))
    for arguments in ["run.html"], ["run"], ["RUN.HTM"], ["page.bundle", "--format", "html"]:
        assert main(["export", "in.bundle", "-o", *arguments]) == 0
        written = (tmp_path / arguments[0]).read_text()
        assert written.startswith("<!doctype html>") and SECRET not in written
        assert "1 secret (1 × OpenAI key)" in capsys.readouterr().err
    assert main(["export", "in.bundle", "-o", "out.bundle"]) == 0
    assert not (tmp_path / "out.bundle").read_bytes().startswith(b"<")
    assert main(["export", "in.bundle", "-o", "nowhere/run.html"]) == 2


def test_every_field_is_redacted_and_the_run_is_left_alone(monkeypatch):
    monkeypatch.setenv("AGENT_REPLAY_REDACT", r"customer (\d+)")
    monkeypatch.setenv("SHOP_PASSWORD", "plain4words")
    run = failing_run()
    run.goal, run.user_id, run.agent = "Refund customer 55512345", f"as {TOKEN}", "plain4words"
    run.command, run.gaps, run.ending = ["shop", "--password", "hunter22x"], [SECRET], SECRET
    run.error = Failure("KeyError", SECRET, 2, f"  key = '{SECRET}'")
    run.redactions, run.expectations = ["JWT"], ["__REDACTED_7__"]
    step = run.steps[1]
    step.input = {"command": ["mysql", "--password", "letmein99"], "nested": [{"api_key": "zzTop4ever"}]}
    step.diff, step.files, step.call_site, step.name = f"+KEY={SECRET}", [SECRET], SECRET, SECRET
    run.steps[0].settings, run.steps[0].tools = {"user": SECRET}, [{"name": "f", "description": SECRET}]
    before = json.dumps(run.to_json())

    document = run_document(run)
    written = page(document)

    secrets = SECRET[:14], TOKEN[:10], "55512345", "hunter22x", "letmein99", "zzTop4ever", "plain4words"
    assert [secret for secret in secrets if secret in written] == []
    earlier, now = document["removed"]
    assert "1 secret (JWT)" in earlier and document["secrets"] == 8
    assert all(
        kind in now for kind in ("7 secrets", "1 × OpenAI key", "1 × GitHub token", "1 × your pattern")
    )
    assert "__REDACTED_8__" in written and "__REDACTED_2__" not in written
    assert json.dumps(run.to_json()) == before


def test_no_summary_finding_or_changed_word_holds_part_of_a_secret():
    for padding in range(0, 200, 11):
        error = Failure("ValueError", "x " * (padding // 2) + SECRET)
        runs = [
            run_of_steps(tool("send", {"to": f"{key} {key == TOKEN}"}, error=error), status="failed")
            for key in (SECRET, TOKEN)
        ]
        document = diff_document(compare(*runs))
        assert document["a"]["findings"] and document["first"] == 1
        assert not re.search("sk-proj|Zq7|ghp_|a1B2", json.dumps(document))


def test_a_secret_is_found_however_deep_it_lies():
    deep = {"password": "hunter22x"}
    for _ in range(700):
        deep = [deep]
    assert "hunter22x" not in page(run_document(run_of_steps(tool("read", {}, deep))))


@pytest.mark.parametrize("way", ["whole", "clock", "window", "log"])
def test_a_page_grows_in_line_with_its_conversation(way):
    short, long = (len(json.dumps(run_document(growing_run(turns, way)))) for turns in (100, 200))
    assert long < 2.05 * short
    assert long + len(assets.script() + assets.style()) < 1_000_000


def test_the_viewer_never_parses_markup_or_code():
    assert not re.search(
        r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(|</", assets.script()
    )
    assert not re.search(r"url\(|@import|</", assets.style())


@pytest.mark.parametrize("way", ["whole", "clock"])
def test_a_history_that_is_sent_again_is_redacted_and_kept_in_order(way):
    run = growing_run(4, way)
    run.steps[1].input[-2]["parts"][0]["content"] = SECRET
    run.steps[3].input.append("no message")
    before = json.dumps([step.input for step in run.steps])
    after = json.dumps([step.input for step in redacted(run).runs[0].steps])
    assert before.count(SECRET) == 3 and after == before.replace(SECRET, "__REDACTED_1__")
    document, contexts = run_document(run), {0: []}
    for step, shown in zip(run.steps, document["run"]["steps"], strict=True):
        base, pieces = shown["context"]
        held = (contexts[base][slice(*each)] if isinstance(each, list) else [each] for each in pieces)
        contexts[step.step] = [message for some in held for message in some]
        roles = [document["messages"][message][0] for message in contexts[step.step]]
        assert roles == [each["role"] if isinstance(each, dict) else "unknown" for each in step.input]
