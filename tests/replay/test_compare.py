"""The first difference between two requests."""

import pytest

from otel_agent_replay.redact import Bindings, Redactor
from otel_agent_replay.replay.compare import ABSENT, Comparer, MovedRoot


@pytest.mark.parametrize(
    ("recorded", "actual", "expected"),
    [
        ({"a": 1, "b": float("nan")}, {"b": float("nan"), "a": 1}, None),
        ({"a": 1}, {"a": 1.0}, ("a", 1, 1.0)),
        ({"a": 1}, {"a": True}, ("a", 1, True)),
        ({"a": None}, {}, ("a", None, ABSENT)),
        ({}, {"a": None}, ("a", ABSENT, None)),
        ({"a": [ABSENT]}, {"a": []}, ("a[0]", ABSENT, ABSENT)),
        ({"m": [{"text": "x"}]}, {"m": [{"text": "y"}]}, ("m[0].text", "x", "y")),
        ({"m": [{}]}, {"m": [{}, 2]}, ("m[1]", ABSENT, 2)),
    ],
)
def test_a_difference_names_its_field(recorded, actual, expected):
    found = Comparer(Bindings()).difference({"json": recorded}, {"json": actual})
    assert (found and (found.path_text(), found.recorded, found.actual)) == expected


def test_a_placeholder_is_bound_only_by_a_whole_match():
    placeholder, comparer = Redactor([]).text("ghp_" + "Kq8vN2" * 6), Comparer(Bindings())
    assert comparer.difference([placeholder, 1], ["first", 2])
    assert not comparer.difference([placeholder, 1], ["second", 1])
    assert comparer.difference([placeholder], ["third"])


def test_the_address_in_a_default_repr_is_not_compared():
    difference = Comparer(Bindings()).difference
    assert not difference("[<a.Item object at 0x7ff11b768090>]", "[<a.Item object at 0x104e8d810>]")
    assert difference("<a.Item object at 0x7ff11b768090>", "<a.Cart object at 0x7ff11b768090>")
    assert difference("crashed at 0x7ff11b768090", "crashed at 0x7f388638d810")


def test_a_moved_project_matches():
    comparer = Comparer(Bindings(), MovedRoot("/old", "/new"))
    assert not comparer.difference({"/old/a": "see /old/b"}, {"/new/a": "see /new/b"})
