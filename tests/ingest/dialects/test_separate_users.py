"""Stitching never files one person's messages under another's run."""

import json
import random
from itertools import pairwise

import pytest
from support.traces import asks, chat, conversation, result, said, span

from otel_agent_replay.ingest import link_pairs, trace_links
from otel_agent_replay.ingest.assemble import assemble
from otel_agent_replay.ingest.trace_links import group_spans_by_run
from otel_agent_replay.store.maintenance import store_rebuild

HI, HELLO = said("user", "hi"), said("assistant", "Hello! How can I help?")
OPENLLMETRY = "traceloop.association.properties.user_id"


def visit(name, times=(0, 20), labels=None, **options):
    """The calls of someone who gets the same greeting as everyone, and then says who they are."""
    history, calls = [HI], []
    for turn, start in enumerate(times):
        answer = said("assistant", f"Answer {turn} for {name}") if turn else HELLO
        calls.append(chat(start, start + 1, history, answer, **options))
        calls[-1].attributes |= labels or {}
        history = [*history, answer, said("user", f"Question {turn} of {name}")]
    return calls


def crowd(size, seed, label=None, seconds=60):
    chance = random.Random(seed)
    starts = [chance.uniform(0, seconds) for _ in range(size)]
    return [
        visit(n, (start, start + chance.uniform(20, 40), start + 50), label and {label: f"user {n}"})
        for n, start in enumerate(starts)
    ]


def batches(people, seed, count=5):
    spans = [call for calls in people for call in calls]
    random.Random(seed).shuffle(spans)
    return [spans[start:end] for start, end in pairwise(len(spans) * n // count for n in range(count + 1))]


def ids(spans):
    return frozenset(each.trace_id for each in spans)


def grouped(*people):
    return set(map(ids, group_spans_by_run([call for calls in people for call in calls])))


def runs(store):
    return {frozenset([run["trace_id"], *run["aliases"]]): run["user_id"] for run in store.sql("from runs")}


def test_forty_labelled_users_have_a_whole_run_each(stored):
    people = crowd(40, 1, OPENLLMETRY)
    assert runs(stored(*batches(people, 1))) == {ids(calls): f"user {n}" for n, calls in enumerate(people)}


def test_a_hundred_users_with_one_greeting_are_joined_only_from_where_they_differ(stored):
    people = crowd(100, 2)
    expected = {ids(part) for calls in people for part in (calls[:1], calls[1:])}
    assert set(runs(stored(*batches(people, 2)))) == expected == grouped(*people)


@pytest.mark.parametrize("seed", range(3))
def test_thin_traffic_over_many_hours_gives_the_same_unmixed_runs_in_any_order(stored, seed):
    chance = random.Random(seed)
    starts = [chance.uniform(0, 12 * 3600) for _ in range(14)]
    people = [visit(n, (start, start + chance.uniform(5, 2000))) for n, start in enumerate(starts)]
    whole = grouped(*people)
    assert all(any(run <= ids(calls) for calls in people) for run in whole)
    assert len(people) < len(whole) < 2 * len(people)
    assert set(runs(stored(*batches(people, seed, 9)))) == whole


def test_a_link_is_undone_by_a_rival_on_either_side_and_made_again_once_it_is_explained(stored):
    alice, bob, later = visit("alice"), visit("bob", (2, 22)), visit("carol", (30, 40))
    assert len(runs(stored(alice))) == 1
    for rival in bob:
        store = stored(alice, [rival])
        assert set(runs(store)) == {ids([call]) for call in [*alice, rival]}
        assert store.sql("select count(*) as n from steps") == [{"n": 3}]
    assert set(runs(stored(alice, later[1:], later[:1]))) == {ids(alice), ids(later)}


@pytest.mark.parametrize(
    ("labels", "member"),
    [
        ({OPENLLMETRY: "WHO"}, "user_id"),
        ({"traceloop.association.properties.chat_id": "WHO"}, "session_id"),
        ({"traceloop.association.properties.shop": "WHO"}, None),
        ({"metadata": '{"user": {"id": "WHO"}}'}, "user_id"),
        ({"metadata": '{"thread_id": "WHO", "langgraph_step": "TURN", "requestId": "TURN"}'}, "session_id"),
        ({"ai.telemetry.metadata.userId": "WHO"}, "user_id"),
        ({"ai.settings.context.sessionId": "WHO"}, "session_id"),
        ({"langsmith.metadata.conversation_id": "WHO", "langsmith.span.tags": "seq:step:TURN"}, "session_id"),
        ({"langsmith.trace.session_id": "WHO"}, None),  # which is LangSmith's project
        ({"langfuse.user.id": "WHO"}, "user_id"),
        ({"langfuse.trace.metadata.tenant": "WHO"}, None),
        ({"tag.tags": '["WHO"]'}, None),
        ({"llm.user": "WHO"}, "user_id"),
        ({"gen_ai.request.user": "WHO"}, "user_id"),
        ({"acme.tenant.id": "WHO", "thread.id": "TURN"}, None),
    ],
)
def test_any_label_keeps_people_apart(labels, member):
    people = {"alice": visit("alice"), "bob": visit("bob", (2, 18))}
    for name, calls in people.items():
        for turn, call in enumerate(calls):
            call.attributes |= {
                key: value.replace("WHO", name).replace("TURN", str(turn)) for key, value in labels.items()
            }
    assert grouped(*people.values()) == set(map(ids, people.values()))
    run = assemble(people["bob"])
    assert {name: getattr(run, name) for name in ("user_id", "session_id") if getattr(run, name)} == (
        {member: "bob"} if member else {}
    )


@pytest.mark.parametrize("settings", [{"user": "WHO"}, {"metadata": {"user_id": "WHO"}}])
def test_so_does_the_user_in_the_request(settings):
    def call(name, start, messages):
        body = json.dumps({"model": "m", "messages": messages} | settings).replace("WHO", name)
        reply = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Hello"}}]})
        attributes = {"openinference.span.kind": "LLM", "input.value": body, "output.value": reply}
        return span("ChatCompletion", start, start + 1, attributes)

    hi, hello = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "Hello"}
    people = [[call(name, 0, [hi]), call(name, 9, [hi, hello, hi])] for name in ("alice", "bob")]
    assert grouped(*people) == set(map(ids, people))
    assert assemble(people[1]).user_id == "bob"


@pytest.mark.parametrize("name", ["service.instance.id", "service.namespace", "tenant.id"])
def test_so_does_the_resource(name):
    first, second = visit("alice")
    first.resource[name], second.resource[name] = "one", "other"
    assert len(grouped([first, second])) == 2


def test_two_layers_are_joined_only_where_their_labels_and_times_leave_no_doubt():
    def layers(name, labelled):
        labels = [{key: name} if labelled else {} for key in (OPENLLMETRY, "user.id")]
        return [*visit(name, [0], labels[0], scope="one"), *visit(name, [0.01], labels[1], scope="other")]

    alice, bob = layers("alice", True), layers("bob", True)
    assert grouped(alice, bob) == {ids(alice), ids(bob)}
    assert len(grouped(alice[:1], bob[1:])) == 2
    assert len(grouped(layers("alice", False), layers("bob", False))) == 4
    # A layer without labels sees one conversation, where the other sees two people.
    labelled = [visit("bob", labels={"user.id": name}, scope="one")[n] for n, name in enumerate("ab")]
    assert not any(ids(labelled) <= run for run in grouped(labelled, visit("bob", scope="other")))


def test_a_tool_in_a_trace_of_its_own_joins_its_own_user():
    def asking(name, start):
        calls = conversation([HI, asks("c1", "order"), result("c1", name), HELLO], start)
        tool = {"openinference.span.kind": "TOOL", "input.value": "{}", "output.value": name}
        calls.append(span("order", 1.9 - start, 1.95, tool, scope="tools"))
        for call in calls:
            call.attributes["user.id"] = name
        return calls

    people = asking("alice", 0), asking("bob", 0.1)
    assert grouped(*people) == set(map(ids, people))


def test_a_retry_is_no_rival():
    first, second = visit("alice")
    failed = chat(10, 11, json.loads(second.attributes["gen_ai.input.messages"]), error=("Timeout", ""))
    assert len(grouped([first, failed, second])) == 1


@pytest.mark.parametrize("label", [OPENLLMETRY, None])
def test_a_rebuild_parts_runs_that_were_stored_mixed(stored, monkeypatch, label):
    def guess(links, *_, **__):
        by_role = ([link for link in links if link.role == role] for role in (0, 1))
        return list(zip(next(by_role), next(by_role)[::-1], strict=False))

    people = crowd(6, 3, label, seconds=10)
    with monkeypatch.context() as patched:
        patched.setattr(trace_links, "labels_of", lambda *_: [])
        patched.setattr(link_pairs, "_pair_successors", guess)
        store = stored(*batches(people, 3, 2))
    assert set(runs(store)) != grouped(*people)
    monkeypatch.setattr(store_rebuild, "_PART_BYTES", 1)  # each run is a task of its own
    store_rebuild.rebuild(store._home)
    assert set(runs(store)) == grouped(*people)
