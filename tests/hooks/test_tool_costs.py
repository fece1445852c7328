"""Tools that are made for each request, or that reach much data, are cheap and still never missed."""

import gc
import json
import operator
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from support.tooling import LOOP, obey, served, tool_names

from otel_agent_replay.config.limits import STATE_NODES
from otel_agent_replay.hooks.tools import closures, discovery, state, trampoline
from otel_agent_replay.wire.values import Aliases, Decoder


def test_closures_of_each_request_are_answered(project, world):
    obey(world)
    run = served(
        project,
        LOOP,
        """
        import inspect

        def make(user):
            def named(x):
                "Looks it up."
                ran("named"); return user, x
            return named

        def bound(user):
            return lambda x: ran("bound") or (user, x)

        for user in range(5):
            tools = {"named": make(user), "bound": bound(user), "inline": lambda x: ran("inline") or x}
            print([(tool.__doc__, tool.__qualname__, inspect.signature(tool)) for tool in tools.values()])
            gc.collect(1)
            turn([(name, {"x": user}) for name in tools], lambda name, given: tools[name](**given))

        tools = {"other": bound("a"), "bound": bound("b")}  # the factory turns out to serve two tools
        turn([("other", {"x": 1}), ("bound", {"x": 1})], lambda name, given: tools[name](**given))
        """,
        bare=True,
    )
    assert tool_names(run) == ["named", "bound", "inline"] * 5 + ["other", "bound"]


@pytest.fixture
def full_searches(monkeypatch):
    """The searches of the whole heap, by a discovery that knows no tool yet."""
    for name in "_search_counts", "_hooked_functions", "_descriptions", "_dispatched", "_tool_codes":
        monkeypatch.setattr(discovery, name, type(getattr(discovery, name))())
    searches, search = [], discovery.HeapSearch

    def counted(names, *, young_only):
        searches.extend([] if young_only else [names])
        return search(names, young_only=young_only)

    monkeypatch.setattr(discovery, "HeapSearch", counted)
    return searches


def ask_for(*names):
    discovery.on_tools_offered(dict.fromkeys(names, ""))
    discovery.on_tools_requested(set(names))


def is_hooked(function):
    return trampoline.hook_of(function.__code__) is not None


def test_closures_that_have_grown_old_stop_causing_searches(full_searches):
    def make(user):
        return lambda: user

    for user in range(20):
        tools = {"aged_tool": make(user)}
        gc.collect(1)
        ask_for("aged_tool")
        assert is_hooked(tools["aged_tool"]) and tools["aged_tool"]() == user
    assert len(full_searches) == closures._SIGHTINGS_BEFORE_PREHOOK


def test_code_that_tools_share_with_helpers_is_hooked_only_for_tools(full_searches):
    def make(user):
        return lambda: user

    for user in range(10):
        gc.collect(1)
        helper, tools = make(user), {"shared_tool": make(user)}
        ask_for("shared_tool")
        assert is_hooked(tools["shared_tool"]) and not is_hooked(helper)
    assert len(full_searches) == 1


def test_a_search_for_a_new_name_does_not_hide_a_new_closure(full_searches):
    def make(user):
        return lambda: user

    tools = {"first_tool": make(1)}
    ask_for("first_tool")
    tools = {"first_tool": make(2), "second_tool": lambda: 0}
    ask_for("first_tool", "second_tool")
    assert all(map(is_hooked, tools.values()))


@dataclass
class Plain:
    count: object


@dataclass(slots=True)
class Slotted:
    count: object


class Model(BaseModel):
    count: object


def shop():
    rows = [{"count": 1, "tags": [n]} for n in range(400)]
    objects = [cls(count=1) for _ in range(200) for cls in (Plain, Slotted, Model)]
    return {"rows": rows, "by_number": dict(enumerate(rows)), "objects": objects}


def snapshot_of(data, too_large):
    return state.StateSnapshot(len, {"data": data}, too_large)


EDITS = {
    "nothing": lambda data: None,
    "an equal value of another type": lambda data: data["rows"][300].update(count=True),
    "a renamed key": lambda data: data["rows"][129].update(labels=data["rows"][129].pop("tags")),
    "a moved key": lambda data: data["by_number"].update({0: data["by_number"].pop(0)}),
    "an item that moves next door": lambda data: data["rows"][8]["tags"].insert(
        0, data["rows"][7]["tags"].pop()
    ),
    "a new order": lambda data: data["rows"].reverse(),
    "attributes": lambda data: [setattr(each, "count", 2) for each in data["objects"][-3:]],
    "an emptied slot": lambda data: delattr(data["objects"][301], "count"),
    "a link": lambda data: operator.setitem(data["rows"][5], "tags", data["rows"][399]["tags"]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_one_change_among_many_containers_is_repeated(edit):
    def contents(data):
        return repr(
            [data["rows"], data["by_number"], [getattr(each, "count", None) for each in data["objects"]]]
        )

    recorded, replayed, too_large = shop(), shop(), set()
    snapshot = snapshot_of(recorded, too_large)
    edit(recorded)
    changes, unrecordable = snapshot.changes(Aliases())
    assert not unrecordable and not too_large
    decoder = snapshot_of(replayed, set()).linked_decoder(Decoder(trusted=True))
    state.apply(state.prepare(json.loads(json.dumps(changes)), decoder, {}))
    assert contents(replayed) == contents(recorded)
    assert all(replayed["by_number"][n] is row for n, row in enumerate(replayed["rows"])) == all(
        recorded["by_number"][n] is row for n, row in enumerate(recorded["rows"])
    )


@pytest.mark.parametrize("rows", [4000, STATE_NODES * 2])
def test_large_data_takes_no_python_call_for_each_container(rows):
    data, calls, too_large = [{"count": n} for n in range(rows)], [], set()
    sys.setprofile(lambda frame, event, _: calls.append(event) if event == "call" else None)
    try:
        snapshot_of(data, too_large).changes(Aliases())
    finally:
        sys.setprofile(None)
    assert len(calls) < 400
    assert too_large == ({"argument data"} if rows > STATE_NODES else set())
