"""The quick tests that let most text skip the rules miss nothing."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from otel_agent_replay.redact import Redactor, substrings

CHARACTERS = "ab?\0\xe9\u20ac\ud800"
TOKEN = "Zq7Wm4Rt7Kq8vN2"
FRAGMENTS = [
    *(TOKEN, "hunter", "ghp_" + "Kq8vN2" * 6, "AKIA" + "Q7" * 8, "Bearer x9" + TOKEN[::-1], "ftp://me:pw1@"),
    *("password", "api_key=", 'tokens"', "token", ": ", '"', " ", "\n", "\0", "\u20ac", "1234", "chat"),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=5).map("".join)


def informed():
    redactor = Redactor()
    redactor.learn_environment({"API_KEY": TOKEN})
    redactor = redactor.child()
    redactor.value({"name": "password", "value": "hunter"})
    return redactor


@given(
    st.lists(st.text(CHARACTERS, min_size=1, max_size=40), unique=True, max_size=5),
    st.text(CHARACTERS, max_size=40),
    st.integers(-60, 20),
)
def test_a_long_text_has_the_substrings_that_python_finds(needles, middle, offset):
    text = "." * (substrings._SLICE + offset) + "".join(needles[:1]) + middle
    assert substrings.occurring(needles, text) == [needle for needle in needles if needle in text]


@given(texts)
def test_a_long_text_loses_what_a_short_one_does(text):
    padding = "\n" * substrings.LONG_TEXT
    assert informed().text(f".\n{text}\n{padding}") == informed().text(f".\n{text}\n") + padding


@given(st.lists(st.tuples(st.sampled_from(["", "date", "x-api-key"]), texts), max_size=4))
@example([("date", "chat"), ("date", "hunter")])
def test_fields_are_redacted_together_as_they_are_one_by_one(named):
    redactor = informed()
    redactor.fields(named)  # learns from all of them
    assert redactor.fields(named) == [redactor.field(name, value) for name, value in named]


@pytest.mark.parametrize("value", [{"said": "hunter"}, ["first", "hunter", "last"]])
def test_a_plain_word_that_is_a_secret_is_found_in_any_member(value):
    assert "hunter" not in json.dumps(informed().value(value))
