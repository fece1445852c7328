"""A history that each span repeats is stored and held once, and comes back exactly as it was sent."""

import base64
import copy
import json
import pickle
import random
import tracemalloc

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.model.span import Event, Span
from otel_agent_replay.store.maintenance import compaction, store_copy
from otel_agent_replay.store.segments import parquet, pieced_rows
from otel_agent_replay.store.segments.pieced_text import MIN_PIECED_LENGTH, Cutter, PiecePool
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans

IMAGE_BYTES = 600_000


def conversation(number, turns, image_bytes=IMAGE_BYTES):
    """Each turn adds an image. The history is in an attribute, and the newest image in an event too."""
    rng, history, spans = random.Random(number), [], []
    for turn in range(1, turns + 1):
        image = base64.b64encode(rng.randbytes(image_bytes)).decode()
        parts = [{"type": "text", "content": f'é "{turn}" 🙂'}, {"type": "blob", "content": image}]
        history.append({"role": "user", "parts": parts})
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(history, ensure_ascii=False),
            "gen_ai.output.messages": '[{"role": "assistant", "parts": []}]',
        }
        start = 1_700_000_000 * 10**9 + turn * 10**9
        call = Span(f"{number:032x}", f"{turn:016x}", None, "chat", start, start + 1, attributes=attributes)
        call.events = [Event("seen", start, {"image": image})] if turn % 2 else []
        spans += [call, Span(call.trace_id, f"1{turn:015x}", call.span_id, "short", start, start + 1)]
    return spans


def stored(home, *batches):
    with Store(str(home), create=True) as store:
        for spans in batches:
            store_spans(store, spans)


def expected_rows(spans):
    return [[span.attributes, [event.attributes for event in span.events]] for span in spans]


def found_rows(rows):
    return [[attributes, [event["attributes"] for event in events]] for attributes, events in rows]


WORDS = st.lists(st.sampled_from(['"', "\\", "role", "é" * 200, "🙂" * 300, "x" * 30, "\0"]), max_size=40)


@given(WORDS, WORDS, WORDS)
def test_pieces_are_whole_characters_and_join_again_whatever_was_cut_before(first, second, third):
    cutter = Cutter()
    for words in first, first + second, third + first + second, first + third, first[:-1], second:
        assert "".join(piece.decode() for piece in cutter.cut("".join(words).encode())) == "".join(words)


def test_pieced_attributes_read_as_plain_ones():
    plain = {"long": "\ud800é" * MIN_PIECED_LENGTH, "short": [1, {"a": "b"}]}
    pieced = PiecePool().attributes(plain)
    copies = dict(pieced), {**pieced}, pieced | {}, {} | pieced, pieced.copy(), dict(pieced.items())
    for each in *copies, copy.deepcopy(pieced), pickle.loads(pickle.dumps(pieced)), pieced:
        assert each == plain == each
        assert json.dumps(each) == json.dumps(plain)
        assert list(each.values()) == list(plain.values())
    assert pieced.get("long") == pieced.setdefault("long") == pieced.pop("long") == plain["long"]


@pytest.mark.parametrize("setting", ["plain", "encrypted", "small pools"])
def test_every_reader_gives_the_spans_back(home, cli, monkeypatch, setting):
    if setting == "encrypted":
        monkeypatch.setenv("AGENT_REPLAY_KEY", cli("keygen").strip())
    elif setting == "small pools":
        monkeypatch.setattr(pieced_rows.PieceEncoder, "_is_full", lambda _: True)
    first, second = conversation(1, 9, 100_000), conversation(2, 3, 100_000)
    stored(home, first[:6] + second, first[6:], conversation(3, 1, 10))
    spans = sorted(first + second + conversation(3, 1, 10), key=lambda span: (span.trace_id, span.span_id))
    query = "select attributes, events from spans order by trace_id, span_id"
    for _ in "as written", "compacted":
        assert found_rows(row.values() for row in json.loads(cli("sql", query, "--json"))) == expected_rows(
            spans
        )
        if setting != "encrypted":
            with duckdb.connect(str(home / "traces.duckdb"), read_only=True) as client:
                rows = client.execute(query).fetchall()
            assert found_rows(map(json.loads, row) for row in rows) == expected_rows(spans)
        cli("audit", "verify")
        with Store(str(home)) as store:
            assert store.read([first[0].trace_id])[first[0].trace_id].spans == first
            compaction.merge(store, store.catalog.snapshot().segments)


@pytest.mark.parametrize("export_format", ["bundle", "otlp"])
def test_an_export_has_the_whole_spans(home, cli, tmp_path, monkeypatch, export_format):
    spans = conversation(1, 5, 100_000)
    stored(home, spans)
    query = "select span_id, attributes, events from spans order by span_id"
    before = cli("sql", query, "--json")
    cli("export", spans[0].trace_id, "--format", export_format, "-o", tmp_path / "exported")
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "other"))
    cli("import", tmp_path / "exported")
    assert len(before) > 10**6 and json.loads(cli("sql", query, "--json")) == json.loads(before)


def test_a_copied_store_has_the_same_spans(home, tmp_path):
    spans = conversation(1, 9, 100_000)
    stored(home, spans + conversation(2, 9, 100_000))
    with Store(str(home)) as source, Store(str(tmp_path / "copy"), create=True) as destination:
        [segment] = source.catalog.snapshot().segments
        store_copy._copy_file(
            source.layout, destination.layout, "spans", segment, segment, {spans[0].trace_id}
        )
        assert parquet.trace_ids(destination.layout, segment) == {spans[0].trace_id}
        assert parquet.read_spans(destination.layout, segment, [spans[0].trace_id]) == {
            spans[0].trace_id: spans
        }


def test_an_image_is_stored_and_held_once(home):
    spans = conversation(1, 10)
    stored(home, spans)
    distinct = 10 * IMAGE_BYTES
    assert sum(path.stat().st_size for path in home.glob("segments/spans/*")) < 1.1 * distinct
    with Store(str(home)) as store:
        tracemalloc.start()
        trace = store.read([spans[0].trace_id])[spans[0].trace_id]
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert trace.spans == spans
    assert held < 2.5 * distinct  # as base64, and half of the images once more in events
