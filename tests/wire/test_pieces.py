"""A conversation's requests are parsed as `json` parses them, and stored once."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.wire.pieces import MissingPieceError, PieceParser, PieceReader, PieceWriter

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text('a"{}[],\\\0é', max_size=4)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=5,
)
messages = st.sampled_from([{}, {"a": 1}, {"a": 1.0}, {"a": True}, {"a": [{"a": 1}]}, {"b": "\ud800"}])
fields = st.lists(messages | messages | values, max_size=6) | st.sampled_from(["x" * 300, "y" * 300]) | values
documents = st.dictionaries(st.sampled_from(["messages", "tools", "system"]), fields)
layouts = st.sampled_from([{}, {"separators": (",", ":")}, {"indent": 1}])


def store(texts):
    """The size of what is written. Checks that it reads back."""
    parser, writer, reader, size = PieceParser(), PieceWriter(), PieceReader(), 0
    for number, text in enumerate(texts):
        document = parser.parse(text)
        stored = json.dumps(writer.split(document))
        writer.written(str(number), document)
        assert json.dumps(reader.join(str(number), *json.loads(stored))) == json.dumps(json.loads(text))
        size += len(stored)
    return size


@given(st.lists(st.tuples(documents, layouts), max_size=6))
def test_any_sequence_of_requests_reads_back(requests):
    store(json.dumps(document, **layout) for document, layout in requests)


@given(documents, st.integers(0, 999), st.integers(0, 2), st.sampled_from(["", *'{}[],:" 1\x0c\xa0']))
def test_damaged_text_is_judged_as_json_judges_it(document, at, removed, added):
    parser, text, expected = PieceParser(), json.dumps(document), None
    parser.parse(text)
    at %= len(text) + 1
    text = text[:at] + added + text[at + removed :]
    with suppress(ValueError):
        expected = json.loads(text)
    assert json.dumps(parser.parse(text)) == json.dumps(expected if isinstance(expected, dict) else None)


def said(number, chat=0):
    return {"role": "user", "content": f"{chat} {number} " + "words " * 40}


SHAPES = {
    "growing": lambda turn: [said(n) for n in range(turn)],
    "clock in the system prompt": lambda turn: [{"now": turn}, *map(said, range(turn))],
    "sliding window": lambda turn: [said(-1), *map(said, range(max(turn - 50, 0), turn))],
    "one message repeated": lambda turn: [said(0)] * turn,
    "a reminder after each message": lambda turn: [m for n in range(turn) for m in (said(n), said(-1))],
    "interleaved": lambda turn: [said(-1), *(said(n, turn % 5) for n in range(turn // 5))],
    "many interleaved": lambda turn: [said(-1), *(said(n, turn % 40) for n in range(turn // 40))],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_storage_is_linear(shape):
    turns = 300
    size = store(json.dumps({"messages": SHAPES[shape](turn)}) for turn in range(turns))
    assert size < turns * 2 * len(json.dumps(said(0)))


def test_a_missing_piece_is_noticed():
    with pytest.raises(MissingPieceError):
        PieceReader().join("b", {"messages": []}, {"messages": [[0, "a", 0, 1]]})
