"""The command, on real agent processes. Only the model is scripted."""

import itertools
import json
import signal
import threading
import time

import pytest
from support.project import eventually
from support.world import INPUT_TOKENS, OUTPUT_TOKENS, call, say

LOOK, CANCEL = call("look_up", topic="returns"), call("cancel", order="A-1")
# A call costs exactly $1, which is also the most that it can cost.
PRICES = {"AGENT_REPLAY_PRICES": json.dumps({"dear": {"input": 0, "output": 1e6 / OUTPUT_TOKENS}})}
DEAR = "--model", "dear", "--set", f"max_tokens={OUTPUT_TOKENS}"


def outcomes(pairs):
    return {name: pair["outcome"] for name, pair in pairs.items()}


def test_a_model_that_mends_answers_and_stops_cancelling_is_not_shown_as_fine(project, world, desk):
    desk.record(mended=[LOOK, say("No idea")], quiet=[CANCEL, say("Done")], both=[CANCEL, say("No idea")])
    desk.record(alike=[LOOK, say("Done")], spoilt=[LOOK, say("Done")])
    project.cli("expect", *desk.ids(), "--answer", "Done")
    desk.new = {"mended": [LOOK, say("Done")], "quiet": [say("Done")], "both": [say("Done")]}
    desk.new["spoilt"] = [call("look_up", topic="returns"), say("No idea")]

    pairs = desk.experiment("--model", "gpt-4.1", "-o", "report.html", code=1)

    assert outcomes(pairs) == {
        "mended": "better",
        "quiet": "changed",
        "both": "changed",
        "alike": "same",
        "spoilt": "worse",
    }
    assert [pair["outcome"] for pair in desk.report["runs"]] == [
        "worse",
        "changed",
        "changed",
        "better",
        "same",
    ]
    assert "no longer makes the write of cancel" in pairs["both"]["summary"]
    first = pairs["quiet"]["first_difference"]
    assert (first["step"], first["recorded"], first["actual"]) == (2, 'cancel(order="A-1")', "Done")
    assert pairs["alike"]["first_difference"] is None
    assert desk.report["totals"]["input_tokens"] == {
        "before": 10 * INPUT_TOKENS,
        "after": 8 * INPUT_TOKENS,
        "pairs": 5,
    }
    assert "trying 5 runs. That costs less than $0.01" in desk.said and "[5/5]" in desk.said
    assert len(world.requests) == desk.model_calls() == 8

    shown = project.offline("experiment", "--show", "last", "-o", "comment.md", code=1).stdout
    assert (
        shown.startswith(f"worse  {desk.ids('spoilt')[0]}")
        and "1 worse, 2 changed, 1 better, 1 same" in shown
    )
    assert all(run in project.read(name) for run in desk.ids() for name in ("report.html", "comment.md"))
    assert project.json("experiment", "--show", desk.report["id"], code=1)["totals"] == desk.report["totals"]
    assert [each["id"] for each in project.json("experiment", "--list")] == [desk.report["id"]]


def test_reads_are_borrowed_and_writes_are_withheld(project, world, desk):
    desk.record(lends=[call("look_up", topic="shipping"), say("Done")], borrows=[LOOK, say("Done")])
    desk.record(writes=[say("Done")], forbidden=[say("Done")])
    project.cli("expect", *desk.ids("forbidden"), "--no-tool", "cancel")
    desk.new = {"borrows": desk.old["lends"], "writes": [CANCEL], "forbidden": [CANCEL]}

    pairs = desk.experiment("--system", "Be bold.", code=1)

    assert outcomes(pairs) == {
        "lends": "same",
        "borrows": "changed",
        "writes": "incomplete",
        "forbidden": "worse",
    }
    assert pairs["borrows"]["after"]["tool_calls"][0]["borrowed_from"] == desk.ids("lends")[0]
    assert "A-1" in pairs["writes"]["withheld"][0] and "--stub-tool cancel=" in pairs["writes"]["summary"]
    desk.new["writes"].append(say("Done"))
    stubbed = "experiment", *desk.ids("writes"), "--system", "Be bold.", "--stub-tool", 'cancel="ok"'
    assert project.cli(*stubbed).stdout.startswith("changed") and len(world.requests) == desk.model_calls()


def test_unchanged_code_is_free_and_an_edit_that_asks_no_model_is_seen(project, desk):
    desk.record(ticket=[CANCEL, say("Done")])
    project.cli("expect", "last", "--answer", "Sorry")  # failing as before is the same
    pair = desk.experiment("--samples", 3)["ticket"]
    figures = "cost_usd", "latency_ms", "input_tokens"
    assert pair["outcome"] == "same" and all(pair["before"][name] == pair["after"][name] for name in figures)

    project.edit("agent.py", 'print(reply["content"])', 'print(reply["content"].upper())')
    pair = desk.experiment()["ticket"]
    assert (pair["outcome"], pair["first_difference"]["actual"]) == ("changed", "stdout: DONE")

    project.edit("agent.py", 'send(os.environ["SERVICE_URL"] + "/cancellations", {"order": order})', "pass")
    assert "no longer makes the write of cancel" in desk.experiment()["ticket"]["summary"]
    assert desk.world.requests == []


@pytest.mark.thorough
def test_an_edited_prompt_file_is_tried(project, desk):
    project.write("prompt.txt", "Help.")
    project.edit("agent.py", '"Help."', 'open("prompt.txt").read()')
    desk.record(ticket=[say("Done")])
    desk.new = {"ticket": [say("No")]}
    project.write("prompt.txt", "Refuse.")
    assert outcomes(desk.experiment()) == {"ticket": "changed"}


@pytest.mark.thorough
def test_a_rare_slip_among_samples_is_neither_worse_nor_the_same(project, desk):
    desk.record(ticket=[say("Done")])
    project.cli("expect", "last", "--answer", "Done")
    answers = itertools.cycle(["Done", "No", "Done"])
    desk.new = {"ticket": lambda: [say(next(answers))]}
    pair = desk.experiment("--system", "Hurry.", "--samples", 3)["ticket"]
    assert (pair["outcome"], pair["rate"]["successes"], len(pair["samples"])) == ("changed", 2, 3)


def test_a_run_that_is_not_trusted_is_incomplete_and_the_others_go_on(project, desk, tmp_path):
    desk.record(ticket=[say("Done")])
    elsewhere = {"AGENT_REPLAY_HOME": str(tmp_path / "elsewhere")}
    project.cli("run", "agent.py", "ticket", env=elsewhere)
    project.cli("export", "last", "-o", "foreign.bundle", env=elsewhere)
    report = project.json("experiment", "foreign.bundle", *desk.ids(), "last", code=3)
    assert [pair["outcome"] for pair in report["runs"]] == ["incomplete", "same"]
    assert "-- python agent.py ticket" in report["runs"][0]["summary"]
    desk.new = {"ticket": [say("Other")]}
    tried = project.cli(
        "experiment", "foreign.bundle", "--system", "Hurry.", "--", "python", "agent.py", "ticket"
    )
    assert "agent-replay diff foreign.bundle rpl_" in tried.stdout


def test_the_budget_holds_across_threads_and_a_higher_one_pays_only_for_the_rest(desk):
    desk.record(**{name: [LOOK, say("Done")] for name in "abc"})
    pairs = desk.experiment(*DEAR, "--max-cost", 3.5, code=3, env=PRICES)
    first = desk.report["id"]
    assert desk.model_calls() == 3 and any("--max-cost" in pair["summary"] for pair in pairs.values())
    desk.experiment(*DEAR, "--max-cost", 3.5, code=3, env=PRICES)
    assert "That costs about $" in desk.said
    assert desk.model_calls() == 3
    assert set(outcomes(desk.experiment(*DEAR, "--max-cost", 7, env=PRICES)).values()) == {"same"}
    assert (desk.model_calls(), desk.report["id"], desk.report["spent_usd"]) == (6, first, pytest.approx(6))


@pytest.mark.parametrize(
    ("stop", "is_edited"),
    [
        (signal.SIGKILL, False),
        (signal.SIGINT, True),
        pytest.param(signal.SIGINT, False, marks=pytest.mark.thorough),
    ],
)
def test_a_stopped_experiment_goes_on_unless_its_code_has_changed(project, desk, stop, is_edited):
    desk.record(a=[say("Done")], b=[LOOK, say("Done")])
    project.edit("agent.py", '"Help."', '"Assist."')
    calls, is_waiting, may_answer = itertools.count(1), threading.Event(), threading.Event()

    def stalling():
        if next(calls) == 2:
            is_waiting.set()
            may_answer.wait(60)
        return desk.old["b"]

    desk.new = {"b": stalling}
    with project.background("experiment", *desk.ids(), "-j", 1, until=is_waiting.is_set) as process:
        eventually(lambda: project.cli("experiment", "--show", "last", code=3).stdout.count("same"))
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -stop)
    may_answer.set()
    [stopped] = project.json("experiment", "--list")
    desk.world.requests.clear()
    if is_edited:
        project.edit("agent.py", '"Assist."', '"Refuse."')
        desk.new["a"] = [say("No")]

    pairs = desk.experiment()

    assert outcomes(pairs) == {"a": "changed" if is_edited else "same", "b": "same"}
    assert pairs["b"]["after"]["latency_ms"] > 0
    assert (desk.model_calls(), desk.report["id"] == stopped["id"]) == (
        (3, False) if is_edited else (1, True)
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["last", "-o", "report.pdf"], ".html or .md"),
        (["last", "-o", "missing/report.md"], "cannot be written"),
        (["last", "-j", 0], "--jobs"),
        (["last", "--show", "last"], "only reads"),
        (["--show", "exp_0"], "no experiment"),
        (["rpl_0000"], "no run"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_spent(project, flags, message):
    assert message in project.refuses("experiment", *flags)


def test_a_rate_limit_is_waited_out_and_is_not_counted_as_latency(world, desk):
    desk.record(ticket=[say("Done")])
    times = []

    def refuse_once(handler):
        times.append(time.monotonic())
        if times[1:]:
            return handler._answer_as_model(world)
        return handler.send_json(429, {"error": {"message": "slow down"}}, {"retry-after": "2"})

    world.routes["/v1/chat/completions"] = refuse_once
    pair = desk.experiment("--system", "Hurry.")["ticket"]
    refused, answered = times
    assert pair["outcome"] == "same" and 0 < pair["after"]["latency_ms"] < 2000 <= 1000 * (answered - refused)


def test_the_samples_of_one_run_use_the_free_jobs(desk):
    desk.record(ticket=[say("Done")])
    calls, both = itertools.count(), threading.Barrier(2, timeout=30)

    def meeting():
        if next(calls):  # the first sample goes alone, to see whether the run leaves its recording
            both.wait()
        return [say("Done")]

    desk.new = {"ticket": meeting}
    pair = desk.experiment("--system", "Hurry.", "--samples", 3, "-j", 2)["ticket"]
    assert (pair["outcome"], len(set(pair["samples"])), both.broken) == ("same", 3, False)


def test_an_allowed_tool_is_not_run_again_after_a_crash_unless_asked(project, world, desk):
    desk.record(ticket=[say("Done")])
    is_waiting, may_answer = threading.Event(), threading.Event()

    def stalling():
        if world.received("/cancellations"):
            is_waiting.set()
            may_answer.wait(60)
        return [CANCEL, say("Done")]

    desk.new, flags = {"ticket": stalling}, ("--system", "Be bold.", "--allow-tool", "cancel")
    with project.background("experiment", *desk.ids(), *flags, until=is_waiting.is_set) as process:
        assert "running already" in project.cli("experiment", *desk.ids(), *flags, code=2).stderr
        process.kill()
        process.wait()
    may_answer.set()
    assert "cancel ran for real before" in desk.experiment(*flags, code=3)["ticket"]["summary"]
    assert len(world.received("/cancellations")) == 1
    assert outcomes(desk.experiment(*flags, "--restart")) == {"ticket": "changed"}
    assert len(world.received("/cancellations")) == 2
