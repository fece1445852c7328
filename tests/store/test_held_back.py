"""Damage to one segment, trace or request holds back only its own spans, and only until it is mended."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.project import http
from support.traces import chat, conversation, said

from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.segments import derive, parquet, tables
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import held_back, inbox, intake
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf


def call(text):
    return chat(0, 1, [said("user", text)], said("assistant", f"About {text}"))


def send(home, *spans):
    inbox.put(Layout(str(home)), "traces", otlp_protobuf.encode(spans))


def span_ids(store):
    return {row["span_id"] for row in store.sql("select span_id from spans")}


def spans_file(home, trace_id):
    with Store(str(home)) as opened:
        return opened.layout.file("spans", opened.catalog.entry(trace_id).segment)


def put(home, path, content):
    with Layout(str(home)).objects.replacing(path) as file:
        file.write(content)


def spoil(home, path, how):
    """Damage a `spans` file, and return what it held."""
    layout = Layout(str(home))
    intact = layout.objects.content(path)
    if how == "missing":
        layout.objects.remove([path])
    elif how == "too new":
        rows = parquet.read(layout, "spans", Path(path).stem)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tables, "VERSION", 99)
            parquet.write(layout, "spans", Path(path).stem, [rows])
    else:
        flipped = bytes(byte ^ 1 for byte in intact[40:200])
        put(home, path, intact[:500] if how == "truncated" else intact[:40] + flipped + intact[200:])
    return intact


def blocked_store(home, store, how="truncated"):
    """Store a trace, damage its segment, and send a late span for it in one request with a new trace."""
    early, fresh = call("early"), call("fresh")
    late = replace(early, span_id="1" * 16)
    send(home, early)
    store.runs()
    intact = spoil(home, path := spans_file(home, early.trace_id), how)
    send(home, late, fresh)
    assert fresh.trace_id in [run["trace_id"] for run in store.runs()]
    assert not inbox.waiting(Layout(str(home)))
    return late, path, intact


@pytest.mark.parametrize("how", ["truncated", "missing", "flipped", "too new"])
def test_a_late_span_waits_alone_until_its_segment_is_restored(home, store, caplog, how):
    late, path, intact = blocked_store(home, store, how)
    held = held_back.files(layout := Layout(str(home)))
    store.runs()
    assert held_back.files(layout) == held, "nothing has changed, so there is no new attempt"
    assert f"1 trace(s) are still held back. {path} cannot be read. Restore" in caplog.text
    put(home, path, intact)
    assert late.span_id in span_ids(store)
    assert not held_back.sizes(layout)


def test_held_spans_come_in_when_the_segment_is_given_up(home, store, cli):
    late, path, _ = blocked_store(home, store)
    Layout(str(home)).objects.remove([path])
    cli("compact", "--rebuild")
    assert late.span_id in span_ids(store)


def test_erasing_a_run_erases_its_held_spans(home, store, cli):
    late, _, _ = blocked_store(home, store)
    cli("delete", late.trace_id)
    assert not held_back.sizes(Layout(str(home)))
    assert late.span_id not in span_ids(store)


def test_a_damaged_neighbour_holds_back_only_the_trace_that_continues_it(home, store):
    first, second = conversation([said(role, f"{role} {n}") for n in "12" for role in ("user", "assistant")])
    send(home, first)
    store.runs()
    intact = spoil(home, path := spans_file(home, first.trace_id), "truncated")
    send(home, second, *(call(f"other {n}") for n in range(4)))
    assert len(store.runs()) == 5
    assert [file.trace_id for file in held_back.files(Layout(str(home)))] == [second.trace_id]
    put(home, path, intact)
    assert store.run(first.trace_id)["model_calls"] == 2


def test_a_recording_waits_in_the_spool_and_stays_trusted(home, store, record):
    blocked = record("blocked")
    store.runs()
    intact = spoil(home, path := spans_file(home, blocked.trace_id), "truncated")
    blocked.end()
    record("other").end()
    assert {run["agent"]: run["status"] for run in store.runs()}["other"] == "ok"
    assert Path(blocked.path).exists()
    put(home, path, intact)
    assert [run["status"] for run in store.runs()] == ["ok", "ok"]
    with Store(str(home)) as opened:
        assert opened.catalog.trusts(opened.catalog.entry(blocked.trace_id))


def test_an_unforeseen_error_in_one_trace_holds_back_only_that_trace(home, store, monkeypatch):
    poison, *others = (call(f"number {n}") for n in range(5))
    rows_of = derive.rows_of

    def failing(spans, *arguments, **options):
        assert spans[0].trace_id != poison.trace_id
        return rows_of(spans, *arguments, **options)

    with monkeypatch.context() as patch, Store(str(home), create=True) as opened:
        patch.delenv("AGENT_REPLAY_STRICT")
        patch.setattr(derive, "rows_of", failing)
        assert set(intake.store_spans(opened, [poison, *others])) == {span.trace_id for span in others}
    assert len(store.runs()) == 4
    monkeypatch.setattr(held_back, "_RETRY_NS", 0)
    assert len(store.runs()) == 5


def test_a_request_that_is_too_new_leaves_the_backlog_and_comes_in_after_an_upgrade(home, store, monkeypatch):
    send(home, call("newer"))
    monkeypatch.setattr(held_back, "_RETRY_NS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(inbox, "VERSION", 0)
        assert not store.runs()
    assert not inbox.waiting(Layout(str(home)))
    assert len(store.runs()) == 1


@pytest.mark.parametrize("table", tables.TABLES)
def test_compaction_merges_the_other_segments_and_names_the_damaged_one(home, store, cli, table):
    for span in (spans := [call(f"number {n}") for n in range(4)]):
        send(home, span)
        store.runs()
    damaged = Path(spans_file(home, spans[1].trace_id)).stem
    put(home, path := Layout(str(home)).file(table, damaged), b"PAR1")
    assert path in cli("compact", code=2)
    with Store(str(home)) as opened:
        kept, _ = opened.catalog.snapshot().segments
    assert kept == damaged


def test_pruning_goes_on_past_a_damaged_segment(home, store, cli, record):
    old = []
    for _ in range(3):
        old.append(record("old", ago=90 * 86_400))
        old[-1].end()
        record("new").end()
        store.runs()
    spoil(home, path := spans_file(home, old[0].trace_id), "truncated")
    assert path in cli("prune", "--older-than", "30d", code=2)
    assert [run["agent"] for run in store.runs()] == ["new"] * 3
    with Store(str(home)) as opened:
        assert opened.catalog.snapshot().superseded == [(Path(path).stem, old[0].trace_id)]


def test_a_collector_shows_what_is_held_back_and_takes_it_in_once_mended(home, store, project):
    late, path, intact = blocked_store(home, store)
    with project.collector() as collector:
        assert "agent_replay_held_back_bytes 0" not in (metrics := scrape(collector))
        assert "agent_replay_inbox_bytes 0" in metrics
        put(home, path, intact)
        rows = project.json("sql", "select span_id from spans", env={"AGENT_REPLAY_SERVER": collector.url})
        assert {"span_id": late.span_id} in rows
        assert "agent_replay_held_back_bytes 0" in scrape(collector)


def scrape(collector):
    return http(f"{collector.url}/metrics")[1].decode().splitlines()


@pytest.mark.parametrize("is_readable_again", [True, False])
def test_an_erasure_empties_an_unread_request_or_names_it(
    home, store, cli, caplog, monkeypatch, is_readable_again
):
    erased, other, layout = call("SECRET"), call("other"), Layout(str(home))
    send(home, erased)
    store.runs()
    send(home, replace(erased, span_id="1" * 16), other)
    tail = f"{layout.inbox}/{'0' * 16}-00-{erased.trace_id}-0.tail"
    inbox.write(layout, tail, otlp_protobuf.encode([replace(erased, span_id="2" * 16)]))
    with monkeypatch.context() as too_old:
        too_old.setattr(inbox, "VERSION", 0)
        with monkeypatch.context() as later:
            later.setattr(held_back, "_RETRY_NS", 0)
            store.runs()
        assert len(held_back.sizes(layout)) == 2
        if is_readable_again:
            too_old.undo()
        cli("delete", erased.trace_id)
    left = [file.path for file in layout.objects.listing(layout.inbox)]
    assert len(left) == caplog.text.count("may still hold") == (not is_readable_again)
    assert all(f"{path} could not be opened" in caplog.text for path in left)
    assert span_ids(store) == {other.span_id} and not layout.objects.listing(layout.inbox)


def test_a_request_of_an_encrypted_store_outlives_an_erasure_in_a_plain_one(home, store, cli, caplog):
    erased, layout = call("erased"), Layout(str(home))
    send(home, erased)
    store.runs()
    send(home, call("other"))
    [request] = inbox.waiting(layout)
    content = bytearray(layout.objects.content(request.path))
    content[11] = 2  # the version that marks it as encrypted
    put(home, request.path, bytes(content))
    cli("delete", erased.trace_id)
    assert layout.objects.content(request.path) == content
    assert "is encrypted, but the store is not" in caplog.text and "may still hold" in caplog.text
