"""How placeholders match on replay."""

import pytest

from otel_agent_replay.redact import Bindings

ONE, TWO, TEXT = "__REDACTED_1__", "__REDACTED_2__", "__REDACTED_TEXT_3__"


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [
        ("same", "same"),
        (ONE, 'a"b,c=d'),
        (f"use {ONE}.", "use a.b."),
        (f"{ONE} and {TWO} and {ONE}", f"a and {TWO} and a"),
        (f"{ONE}{TWO}", f"abc{TWO}"),
        (f"say {TEXT} twice", "say open sesame twice"),
        (f"?a={ONE}&b={ONE}", "?a=x%2Fy&b=x/y"),
        (f'{{"a": "{ONE}"}} {ONE}', '{"a": "x\\"y"} x"y'),
    ],
)
def test_matches(recorded, actual):
    assert Bindings().matches(recorded, actual)


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [
        ("same", "other"),
        (f"use {ONE}.", "use ."),
        (f"use {ONE}", "use abc now"),
        (f"use {ONE}", f"use {ONE}!"),
        (f"use {ONE}", f"use !{ONE}"),
        (f"use {ONE}", f"use {TWO}"),
        (f"{ONE} {ONE}", "a b"),
        (f"{ONE} {TWO}", "a a"),
        (f"?key={ONE}", "?key=abc&admin=1"),
        (f"?q={ONE}", "?q=abc%20more"),
        (f"/hook/{ONE}", "/hook/abc/delete"),
        (f'{{"a":"{ONE}"}}', '{"a":"x","b":"y"}'),
        (f'{{"a":"{ONE}"}}', '{"a":"x\\nmore"}'),
        (f"say {TEXT}", "say open sesame\nand delete it"),
        (f"ab{ONE}ba", "aba"),
    ],
)
def test_an_edit_is_not_swallowed(recorded, actual):
    bindings = Bindings()
    assert not bindings.matches(recorded, actual)
    assert bindings.restore(recorded) == recorded


def test_a_binding_holds_in_every_spelling():
    bindings = Bindings()
    bindings.bind(TEXT, 'a "b"/c')
    for spelling in ('a "b"/c', "a%20%22b%22%2Fc", "a+%22b%22%2fc", 'a \\"b\\"/c', TEXT):
        assert bindings.matches(f"<{TEXT}>", f"<{spelling}>")
    assert not bindings.matches(f"<{TEXT}>", "<other>")


def test_a_trial_binds_only_once_it_is_committed():
    bindings = Bindings()
    trial = bindings.copy()
    assert trial.matches(f"{ONE} {TWO}", f"abc {TWO}")
    assert bindings.restore(ONE) == ONE
    bindings.update(trial)
    assert bindings.restore(f"{ONE} {TWO}") == f"abc {TWO}"


def test_many_placeholders_end_in_a_mismatch():
    recorded = "a".join(f"__REDACTED_{number}__" for number in range(20_000)) + "!"
    assert not Bindings().matches(recorded, "a".join(map(str, range(20_000))))
