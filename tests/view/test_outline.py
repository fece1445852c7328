from support.built import answer, asks, model, run_of, said, tool

from otel_agent_replay.model.diagnosis import Finding
from otel_agent_replay.model.run import Failure
from otel_agent_replay.view import gist
from otel_agent_replay.view.outline import RunOutline
from otel_agent_replay.view.timeline import bars


def test_iterations_phases_and_costs_follow_the_main_agent():
    outline = RunOutline(
        run_of(
            model([], asks("delegate"), cost_usd=0.5),
            tool("delegate"),
            model([], answer("found"), parent=2),
            tool("pytest", kind="verification"),
            model([], answer("done"), cost_usd=0.25),
        )
    )
    places = [outline.place(number) for number in range(1, 6)]
    assert [outline.phase(number) for number in range(1, 6)] == ["plan", "act", "answer", "verify", "answer"]
    assert [(each.iteration, each.depth, each.model_step) for each in places] == [
        (1, 0, 1),
        (1, 0, 1),
        (1, 1, 3),
        (1, 0, 1),
        (2, 0, 5),
    ]
    assert [(each.cost_usd, each.cost_is_partial) for each in places[1:]] == [
        (0.5, False),
        (0.5, True),
        (0.5, True),
        (0.75, True),
    ]


def test_efficiency_is_the_new_share_of_the_uncached_tokens():
    def rates(*calls):
        steps = [model([], answer("x"), input_tokens=sent, cached_tokens=cached) for sent, cached in calls]
        place = RunOutline(run_of(*steps)).place(len(steps))
        return place.cache_hit_rate, place.efficiency

    assert rates((100, 0), (150, 100), (250, 150)) == (0.5, 1.0)
    assert rates((100, 0), (150, 0), (250, 0)) == (0.0, 0.5)
    assert rates((100, 0), (40, 0)) == (0.0, 1.0)
    assert rates((100, None)) == rates((None, None)) == (None, None)


def test_news_are_what_the_continued_conversation_lacked():
    system, first, second, other, third = (said(text) for text in "SABXC")
    reply = answer("one")
    outline = RunOutline(
        run_of(
            model([system, first], reply),
            model([other], answer("beside it")),
            model([system, first, {"role": "assistant", "parts": reply["parts"]}, second], answer("two")),
            model([system, second, third], answer("three")),
        )
    )
    assert outline.new_messages(1) == ([system, first], 0, 0)
    assert outline.new_messages(3) == ([second], 2, 0)
    assert outline.new_messages(4) == ([third], 2, 2)
    assert outline.context(4) == [system, second, third]


def test_it_lands_on_the_finding_and_goes_round_the_problems():
    run = run_of(tool("a", error=Failure("E", "")), tool("b"), tool("c"), tool("d"))
    assert RunOutline(run).opening_step == 1
    run.labels = [Finding("spin", 3, 0.9, ""), Finding("forged", 99, 0.1, "")]
    outline = RunOutline(run)
    assert (outline.opening_step, outline.problems) == (3, [1, 3])
    assert [outline.next_problem(3), outline.next_problem(1, backwards=True), outline.next_problem(2)] == [
        1,
        3,
        3,
    ]
    assert (RunOutline(run_of()).opening_step, RunOutline(run_of()).next_problem(0)) == (0, None)


def test_overlapping_steps_and_sub_agents_get_their_own_lanes():
    run = run_of(tool("a", latency_ms=2500), tool("b"), tool("c", parent=1), tool("d"))
    assert [(bar.track, bar.lane) for bar in bars(run)] == [(None, 0), (None, 1), (1, 0), (None, 0)]


def test_a_recorded_edit_tool_has_a_target_and_a_diff():
    [step] = run_of(tool("edit_file", {"path": "a.py", "old_text": "x = 1", "new_text": "x = 2"})).steps
    assert gist.target(step) == "a.py"
    assert gist.edit_diff(step).endswith("-x = 1\n+x = 2\n") and step.diff is None
