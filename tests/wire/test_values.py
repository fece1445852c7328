"""Tagged values survive JSON exactly, and a forged one runs no code."""

import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from enum import Flag
from typing import Any, NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.wire.lossless_json import dumps
from otel_agent_replay.wire.values import (
    Aliases,
    Decoder,
    Encoder,
    NotRebuildableError,
    TooLargeError,
    class_name,
    plain,
)


@dataclass(frozen=True, slots=True)
class Box:
    content: Any


class Model(pydantic.BaseModel):
    content: Any


class Row(NamedTuple):
    content: Any


class Access(Flag):
    READ = 1
    WRITE = 2


class Service:
    def __init__(self):
        raise AssertionError("no constructor may run")


def encode(value, **options):
    return json.loads(dumps(Encoder(lambda kind: kind.__module__ == __name__, **options).encode(value)))


TEXT = st.text(st.characters() | st.sampled_from("\0$\ud83d\ude00"), max_size=5)
KEYS = TEXT | st.integers() | st.binary(max_size=3) | st.tuples(st.booleans())
ATOMS = st.one_of(
    *(KEYS, st.none(), st.floats(), st.complex_numbers(), st.decimals(), st.fractions(), st.uuids()),
    *(st.dates(), st.times(), st.timedeltas(), st.datetimes(timezones=st.none() | st.timezones())),
    st.sampled_from([7**900, Access.READ | Access.WRITE, range(3), bytearray(b"\xff"), Counter("aab"), {1}]),
)
VALUES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, deque)),
        *(st.dictionaries(KEYS, inner, max_size=3).map(kind) for kind in (dict, OrderedDict)),
        st.dictionaries(KEYS, inner, max_size=3).map(lambda items: defaultdict(list, items)),
        *(st.builds(kind, content=inner) for kind in (Box, Model, Row)),
    ),
    max_leaves=8,
)


@given(VALUES, st.booleans())
def test_any_value_comes_back_the_same(value, trusted):
    data = encode(value)
    assert repr(Decoder(trusted=trusted).decode(data)) == repr(value)
    dumps(plain(data))


def test_an_object_that_occurs_twice_stays_one():
    twice, aliases = [1], Aliases()
    encode([twice, Box(twice)], aliases=aliases)
    assert aliases.end_first_pass()
    data = encode([twice, Box(twice)], aliases=aliases)
    first, box = Decoder(trusted=False).resolving(lambda _: None).decode(data)
    assert first is box.content
    assert plain(data) == [[1], {"content": [1]}]


def test_what_cannot_be_stored_is_named():
    loop, encoder = [], Encoder(lambda _: False)
    loop.append(loop)
    encoder.encode([loop, print])
    assert encoder.opaque == ["list", "builtin_function_or_method"]
    deep = []
    for _ in range(200):
        deep = [deep]
    with pytest.raises(TooLargeError):
        encode(deep)


def test_only_a_trusted_trace_gives_an_ordinary_object():
    data = {"$": "object", "class": class_name(Service), "fields": {"port": 1}}
    assert Decoder(trusted=True).decode(data).port == 1
    with pytest.raises(NotRebuildableError):
        Decoder(trusted=False).decode(data)


@pytest.mark.parametrize(
    "data",
    [
        {"$": "object", "class": "subprocess:Popen", "fields": {}},
        {"$": "object", "class": "this:Anything", "fields": {}},
        {"$": "enum", "class": "builtins:print", "value": "x"},
        {"$": "url", "library": "os", "name": "getcwd", "value": ""},
        {"$": "Decimal", "value": "not a number"},
        {"$": "Fraction", "value": "1/0"},
        {"$": "exception", "class": "builtins:ValueError"},
        {"$": "ref", "at": []},
        {"$": "unheard of"},
    ],
)
def test_a_forged_value_is_refused(data):
    with pytest.raises(NotRebuildableError):
        Decoder(trusted=False).decode(data)
    assert "this" not in sys.modules
