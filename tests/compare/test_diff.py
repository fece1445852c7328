import json
import random
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import ASK
from support.built import START, answer, asks, model, run_of, said, tool
from support.world import say

from otel_agent_replay.compare import alignment, compare
from otel_agent_replay.compare.changes import word_diff
from otel_agent_replay.model.run import Failure

LATER = START + timedelta(days=3, hours=2, minutes=4)
ONE, TWO = "0b9e6c1e-5d0a-4f5e-9d55-0e1f2a3b4c5d", "77f0c2aa-1b2c-4d3e-8f90-a1b2c3d4e5f6"


def states(a, b):
    return [tuple(row) for row in compare(a, b).rows]


def differ(old, new, **options):
    a, b = run_of(tool("t", result=old)), run_of(tool("t", result=new), start=LATER)
    return not compare(a, b, **options).is_same


@given(st.lists(st.integers(0, 3), max_size=25), st.lists(st.integers(0, 3), max_size=25))
def test_the_alignment_is_a_longest_common_subsequence(a, b):
    lengths = [0] * (len(b) + 1)
    for item in a:
        above, lengths = lengths, [0]
        for at, other in enumerate(b):
            lengths.append(above[at] + 1 if item == other else max(above[at + 1], lengths[at]))
    pairs = alignment.common(a, b)
    assert len(pairs) == lengths[-1] and all(a[i] == b[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))


@pytest.mark.parametrize("kinds", [2, 10**9])
def test_lists_longer_than_a_window_keep_their_alignment(kinds):
    chance = random.Random(1)
    a = [chance.randrange(kinds) for _ in range(20_000)]
    b = [-1, *a[:9000], *[-2] * 300, *a[9500:], -3]
    pairs = alignment.common(a, b)
    assert len(pairs) >= 19_400 and all(a[i] == b[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert alignment.common(a, [-1] * 30_000) == []


@given(st.text("ab \n", max_size=40), st.text("ab \n", max_size=40))
def test_the_words_spell_both_texts(old, new):
    found = word_diff(old, new)
    assert "".join(text for kind, text in found if kind != "added") == old
    assert "".join(text for kind, text in found if kind != "removed") == new


def test_a_change_deep_in_a_huge_text_is_shown_with_its_surroundings():
    filler = "lorem ipsum " * 500_000
    found = word_diff(f"{filler}the red door{filler}", f"{filler}the green door{filler}")
    assert [each for each in found if each[0] in ("removed", "added")] == [
        ("removed", "red"),
        ("added", "green"),
    ]
    assert found[0] == found[-1] == ("skipped", "…") and sum(len(text) for _, text in found) < 600


def test_an_inserted_step_shifts_nothing():
    steps = [tool("read", {"n": n}) for n in range(3)]
    assert states(run_of(*steps), run_of(steps[0], tool("read", {"n": 9}), *steps[1:])) == [
        (1, 1, "same"),
        (None, 2, "added"),
        (2, 3, "same"),
        (3, 4, "same"),
    ]


def test_a_changed_prompt_is_told_once_and_word_by_word():
    def talk(task):
        first = said(task)
        return run_of(
            model([first], answer("ok")), model([first, answer("ok"), said("go on")], answer("done"))
        )

    comparison = compare(talk("Refund the first order"), talk("Refund the last order"))
    assert [row.state for row in comparison.rows] == ["changed", "same"]
    assert comparison.changes(comparison.first) == [
        ("input.user", [("same", "Refund the "), ("removed", "first"), ("added", "last"), ("same", " order")])
    ]


def test_runs_with_different_tasks_part_at_their_first_calls():
    a = run_of(model([said("Say hello")], answer("Hello")))
    b = run_of(model([said("List files")], asks("ls")), tool("ls"), model([], answer("Two")))
    assert states(a, b)[0] == (1, 1, "changed")


def test_only_steps_that_ran_together_may_swap():
    def calls(names, took):
        return run_of(*(tool(name, latency_ms=took) for name in names), tool("end"))

    assert compare(calls("abc", 2900), calls("cab", 2900)).is_same
    assert compare(calls("abc", 2900), calls("cba", 1)).is_same
    assert not compare(calls("abc", 1), calls("cab", 1)).is_same


@pytest.mark.parametrize(
    "content",
    [
        lambda time, key: f"request {key} at\n{time.isoformat()}",
        lambda time, key: {
            "id": "call_" + key[:8],
            key: time.timestamp(),
            "ms": int(time.timestamp() * 1000),
        },
        lambda time, key: (
            f"Today is {time:%Y-%m-%d}, {time + timedelta(hours=5.5):%Y-%m-%d %H:%M}, {time:%H:%M:%S}"
        ),
        lambda time, key: [f"3 passed in 0.{time.minute}s /tmp/tmp{key[:8]}/x", {"duration_ms": time.minute}],
    ],
)
def test_generated_ids_and_clock_readings_do_not_count(content):
    old, new = content(START, ONE), content(LATER, TWO)
    assert not differ(old, new) and differ(old, new, exact=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"id": 5}, {"id": 6}),
        ("order_1041", "order_1042"),
        ("card 4111111111111111", "card 4111111111111112"),
        ("departs 2026-03-04T10:00:00", "departs 2026-03-04T11:00:00"),
        ("due 2026-05-01", "due 2026-05-02"),
        ("retry in 30 s", "retry in 60 s"),
        ({"duration": 30}, {"duration": 45}),
        ([ONE, TWO, ONE], [ONE, TWO, TWO]),
        ({ONE: 1, TWO[::-1]: 2, TWO.replace("7", "1"): 3}, {TWO: 9, TWO[::-1]: 2, ONE.replace("0", "2"): 3}),
        (1, "1"),
        (1, True),
        ("", None),
        ({"a": []}, {}),
        ("a b", "a  b"),
    ],
)
def test_data_counts_and_its_change_is_shown(old, new):
    comparison = compare(run_of(tool("t", result=old)), run_of(tool("t", result=new), start=LATER))
    marked = [kind for change in comparison.changes(comparison.first) for kind, _ in change.words]
    assert {"removed", "added"} & set(marked)


def test_odd_values_compare():
    deep = 1
    for _ in range(3000):
        deep = [deep]
    odd = [float("nan"), 10**5000, "\ud800", deep, {"b": 1, "a": 2}]
    assert not differ(odd, [*odd[:-1], {"a": 2, "b": 1}])
    comparison = compare(run_of(tool("t", result=odd)), run_of())
    assert comparison.to_json()["steps"][0]["state"] == "removed"


def test_the_same_steps_with_another_ending_are_different():
    crashed = run_of(tool("t"), status="failed", error=Failure("KeyError", "'x'"), cost_usd=0.5)
    comparison = compare(run_of(tool("t"), cost_usd=0.25), crashed)
    assert (comparison.is_same, comparison.first) == (False, None)
    assert comparison.totals[0] == ("outcome", "ok", "failed: KeyError", "", "")
    assert comparison.totals[4][:3] == ("cost", "$0.2500", "$0.5000")
    assert comparison.totals[4].delta == "+$0.2500 (+100%)"


def test_the_command_compares_real_runs(project, world):
    project.write(
        "agent.py", ASK, "import time, uuid\nask(f'{uuid.uuid4()} {time.time()}')\nask('And then?')"
    )
    world.turns = [say("The tide is low")]
    first, second = project.record("agent.py"), project.record("agent.py")
    assert "are the same" in project.offline("diff", first["id"], second["id"]).stdout

    world.turns = [say("The tide is \x1b[2Jhigh")]
    project.record("agent.py")
    shown = project.offline("diff", first["id"], "last", code=1).stdout
    assert (
        "A  The tide is [-low-]" in shown
        and "B  The tide is {+\\x1b[2Jhigh+}" in shown
        and "\x1b" not in shown
    )
    found = json.loads(project.offline("diff", first["id"], "last", "--json", code=1).stdout)
    assert found["first_difference"] == 1 and found["steps"][0]["changes"][0]["path"] == "output.assistant"
    assert "no run" in project.refuses("diff", "last", "missing.bundle")
