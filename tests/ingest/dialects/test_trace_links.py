"""Traces join into runs in the same way however their spans arrive."""

import random
from itertools import pairwise

import pytest
from support.traces import CASES, asks, captured, chat, conversation, result, said, span

from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.ingest.trace_links import group_spans_by_run
from otel_agent_replay.store.maintenance import store_rebuild
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import linked_traces
from otel_agent_replay.store.writes.intake import store_spans

UNIQUE_ID = "msg_01" + "x" * 22


def dialogue(question="Where is it?", ids=("c1", "c2"), found="Oslo", system="Be brief"):
    return [
        said("system", system),
        said("user", question),
        asks(ids[0], "order"),
        result(ids[0], found),
        asks(ids[1], "shipping"),
        result(ids[1], "soon"),
        said("assistant", "Soon"),
    ]


def traces_of(spans):
    return frozenset(each.trace_id for each in spans)


def grouped(*spans):
    return {traces_of(group) for group in group_spans_by_run([each for some in spans for each in some])}


def contents(store):
    """Everything about each run but which of its traces gave it its id."""
    found = {}
    for listed in store.runs():
        run = store.run(listed["trace_id"])
        assert listed == {name: run[name] for name in listed}
        traces = frozenset([run.pop("trace_id"), *run.pop("aliases")])
        found[traces] = run | {"id": None}
    return found


def crowd():
    """Users with the same prompt at the same time, a model that repeats its ids, and a second layer."""
    users = [conversation(dialogue(found=f"shelf {n}"), start=n / 10) for n in range(3)]
    twins = [conversation(dialogue("Hello?"), start=0.01, scope=scope) for scope in ("one", "other")]
    return [each for spans in users + twins for each in spans]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_batching_and_repetition_gives_the_same_runs(stored, seed):
    chance = random.Random(seed)
    spans = [each for case in CASES[seed::3] for each in captured(case)] + crowd()
    spans += [
        each
        for case in ("langgraph-two-layers", "openinference-chat-no-root", "otel-v2-logs")
        for each in captured(case)
    ]
    whole = contents(stored(spans))
    arriving = spans + chance.sample(spans, len(spans) // 3)
    chance.shuffle(arriving)
    cuts = [0, *sorted(chance.sample(range(len(arriving)), 12)), len(arriving)]
    store = stored(*(arriving[start:end] for start, end in pairwise(cuts)))
    assert contents(store) == whole
    assert set(whole) == grouped(spans)
    assert store.sql("select count(*) as n from steps") == [
        {"n": sum(len(run["steps"]) for run in whole.values())}
    ]


def test_a_run_keeps_its_first_id_and_answers_to_all_the_others(stored):
    first, second, third = conversation(dialogue())
    store = stored([third], [first], [second])
    [run] = store.runs()
    assert (run["trace_id"], run["model_calls"], run["tool_calls"]) == (first.trace_id, 3, 2)
    for name in second.trace_id, third.trace_id, "rpl_" + third.trace_id[-12:]:
        assert store.run(name)["trace_id"] == first.trace_id
    store = stored([third], [second], [first])
    assert [run["trace_id"] for run in store.runs()] == [third.trace_id]
    before = store.runs()
    store_rebuild.rebuild(store._home)
    assert store.runs() == before


def test_users_who_send_the_same_prompt_at_the_same_time_are_never_merged():
    same = [conversation(dialogue(), start=n / 100) for n in range(100)]
    assert sorted(len(group) for group in grouped(*same)) == [1] * 300
    own_ids = [conversation(dialogue(ids=(f"a{n}", f"b{n}")), start=-n / 100) for n in range(5)]
    assert grouped(*own_ids) == set(map(traces_of, own_ids))
    own_data = [conversation(dialogue(found=f"shelf {n}"), start=n / 100) for n in range(5)]
    assert grouped(*own_data) == {traces_of(part) for each in own_data for part in (each[:1], each[1:])}
    roots = [span("request", 0, 9) for _ in range(2)]
    rooted = [
        [root, *conversation(dialogue(), parent=root, scope=scope)]
        for root, scope in zip(roots, "ab", strict=True)
    ]
    assert len(grouped(*rooted)) == 2
    alone = [chat(0, 1, [said("user", "Hi")], said("assistant", "Hello"), "chatcmpl-1") for _ in range(2)]
    assert len(grouped(alone)) == 2


def test_what_keeps_conversations_apart():
    assert len(grouped(conversation(dialogue())[:1], conversation(dialogue("Another question"))[1:2])) == 2
    assert len(grouped(conversation(dialogue())[:1], conversation(dialogue(), start=7200)[1:2])) == 2
    first, second = conversation(dialogue())[:2]
    second.resource = {"service.name": "another"}
    assert len(grouped([first, second])) == 2


def test_a_clock_in_the_prompt_a_sliding_window_and_a_retry_do_not():
    ids = "call_9f2c41d07be3", "call_77ab0c19e5d4"
    clocked = [conversation(dialogue(system=f"It is 9:0{n}"))[n] for n in range(3)]
    assert len(grouped(clocked)) == 1
    messages = dialogue(ids=ids)
    sliding = [*conversation(messages)[:2], chat(4, 5, messages[4:6], messages[6])]
    assert len(grouped(sliding)) == 1
    retried = [
        chat(0, 1, messages[:2], messages[2]),
        chat(2, 3, messages[:4], error=("RateLimitError", "Slow down")),
        chat(4, 5, messages[:4], messages[4]),
    ]
    assert len(grouped(retried)) == 1


def test_a_tool_with_a_trace_of_its_own_joins_the_call_that_asked_for_it():
    tool = span(
        "order",
        1.2,
        1.5,
        {"openinference.span.kind": "TOOL", "input.value": "{}", "output.value": "Oslo"},
        scope="tools",
    )
    [group] = group_spans_by_run([tool, *conversation(dialogue())])
    assert [(step.name, step.latency_ms) for step in assemble(group).steps if step.kind == "tool"] == [
        ("order", 300),
        ("shipping", None),
    ]


def test_writers_share_their_turn_unless_a_trace_could_pair(tmp_path, monkeypatch):
    def rooted(start):
        root = span("request", start, start + 9)
        return [root, *conversation(dialogue(), start, parent=root)]

    def held_at_commit(spans):
        """Whether another writer could have shared the turn, and whether one could have had it alone."""
        found, commit = [], store.catalog.commit

        def watching(*arguments, **options):
            for shared in True, False:
                with store.locked(linked_traces.LOCK, shared=shared, wait=False) as is_free:
                    found.append(is_free)
            commit(*arguments, **options)

        with monkeypatch.context() as patched:
            patched.setattr(store.catalog, "commit", watching)
            store_spans(store, spans)
        return found

    with Store(str(tmp_path), create=True) as store:
        assert held_at_commit(rooted(0)) == held_at_commit(rooted(20)) == [True, False]
        assert held_at_commit(conversation(dialogue(), 40, scope="other")) == [False, False]
        assert held_at_commit(rooted(40)) == [False, False]
        assert len(store.catalog.latest(9)) == 3


@pytest.mark.parametrize(("response_id", "runs"), [(UNIQUE_ID, 1), ("chatcmpl-417", 2)])
def test_a_unique_response_id_joins_layers_that_describe_the_process_differently(stored, response_id, runs):
    root, turn = span("agent", 0, 3), ([said("user", "Hi")], said("assistant", "Hello"), response_id)
    own, other = chat(1, 2, *turn, parent=root), chat(1.1, 1.9, *turn, scope="sdk")
    other.resource = {"service.name": "another provider"}
    for batches in ([root, own], [other]), ([other], [root, own]):
        assert [run["model_calls"] for run in stored(*batches).runs()] == [1] * runs


def rooted_report(response_id, *scopes):
    root, turn = span("request", 0, 3), ([said("user", "Hi")], said("assistant", "Hello"), response_id)
    return [root, *(chat(1, 2, *turn, parent=root, scope=scope) for scope in scopes)]


def test_a_response_that_two_rooted_traces_report_counts_once(stored):
    app, gateway = (rooted_report(UNIQUE_ID, scope) for scope in ("app", "gateway"))
    for batches in (app, gateway), (gateway, app), (app + gateway,):
        assert [(run["model_calls"], run["status"]) for run in stored(*batches).runs()] == [(1, "ok")]


@pytest.mark.parametrize(
    "reports",
    [
        [(None, "app"), (None, "gateway")],
        [("chatcmpl-1", "app"), ("chatcmpl-1", "gateway")],
        [(UNIQUE_ID, "app"), (UNIQUE_ID + "y", "gateway")],
        [(UNIQUE_ID, "app"), (UNIQUE_ID, "app")],
        [(UNIQUE_ID, "app", "sdk"), (UNIQUE_ID, "app", "sdk")],
        [(UNIQUE_ID, "app"), (UNIQUE_ID, "app"), (UNIQUE_ID, "gateway")],
    ],
)
def test_rooted_traces_stay_apart_unless_a_response_shows_them_to_be_one(reports):
    assert len(grouped(*(rooted_report(*report) for report in reports))) == len(reports)
