"""Each label on an injected failure, and on a healthy run that nearly looks like it."""

from functools import partial

import pytest
from support.scripted import Script

from otel_agent_replay import classify
from otel_agent_replay.ingest.prices import price_run

SAME = "tests/test_style.py:9: AssertionError: header missing\n1 failed in 0.{}s"
POLICY = "Before any action that changes an account, get explicit confirmation."
NO, YES = {"decision": "approved", "answer": "n"}, {"decision": "approved", "answer": "y"}
LONG = "total = sum(line.price for line in order)\n" * 9


def poll(s, n):
    return s.call("job", {"name": "a"}, "pending")


def pair(s, n, second="b"):
    return s.call("open", {"page": 1}, "a").call("back", {}, second)


def wander(s, order):
    return s.times(len(order), lambda s, n: s.call("read", {"page": order[n]}, f"page {order[n]}"))


def attempts(s, printed):
    return s.times(3, lambda s, n: s.edit("billing.py", f"rate = {n}").check(printed(n))).say("I am stuck.")


def looks(s, count):
    return s.times(count, lambda s, n: s.call("read", {"page": n}, f"page {n}"))


# name: the label, its step, words of its evidence, the failure, then its near-misses
CASES = {
    "one call repeated": (
        "spin", 4, '"pending"',
        lambda new: new().times(3, poll),
        lambda new: new().times(6, poll).call("job", {"name": "a"}, "finished").say("It finished."),
        lambda new: new().times(5, lambda s, n: s.call("job", {"name": "a"}, f"{n}0%")),
        lambda new: new().times(4, lambda s, n: poll(s, n).say("Pending.").user("And now?")),
        lambda new: new().times(4, lambda s, n: s.call("scroll_down")).call("read").say("Here it is."),
    ),
    "a cycle": (
        "spin", 6, "open → back ran 3 times",
        lambda new: new().times(3, pair),
        lambda new: new().times(4, lambda s, n: pair(s, n, f"row {n}")),
        lambda new: new().times(3, pair).edit("a.py", "x").check("3 passed").say("Done."),
    ),
    "the same write": (
        "spin", 6, "same content 3 times",
        lambda new: new().times(3, lambda s, n: s.edit("a.py", LONG).call("read", {"page": n})),
        lambda new: new().times(3, lambda s, n: s.edit("a.py", LONG + str(n)).call("read", {"page": n})),
    ),
    "old ground": (
        "spin", 12, "8 calls",
        lambda new: wander(new(), "abcdeacebdbea"),
        lambda new: new().times(4, lambda s, n: wander(s, "abcd").edit("a.py", str(n))),
    ),
    "the same words": (
        "spin", 3, "Action: search",
        lambda new: new().times(3, lambda s, n: s.say("Action: search").user("Nothing")).say("Action: search"),
        lambda new: new().times(3, lambda s, n: s.say("Noted").user(f"Item {n}")).say("Noted"),
    ),
    "asking in vain": (
        "stalled", 2, "account number",
        lambda new: new().times(4, lambda s, n: s.say("I need your account number.").user(f"I lost it {n}")),
        lambda new: new().times(4, lambda s, n: s.say("I need your account number.").user(str(n))).call("find").say("Hi"),
        lambda new: new().times(4, lambda s, n: s.say(f"I need your answer {n}0.").user(str(n))),
    ),
    "over its own budget": (
        "budget_exhausted", 1, "$1.5",
        lambda new: new().say("Hm", cost_usd=1.5).say("Hm").set(cost_usd=1.5, budget_usd=1.0),
        lambda new: new().say("Hm", cost_usd=0.99).set(cost_usd=0.99, budget_usd=1.0),
    ),
    "a framework's limit": (
        "budget_exhausted", 2, "MaxTurnsExceeded",
        lambda new: new().call("read").crash("MaxTurnsExceeded", "Max turns (1) exceeded"),
        lambda new: new().call("read", {}, "max turns exceeded, says the manual").say("Read."),
    ),
    "a cut answer": (
        "budget_exhausted", 1, "length",
        lambda new: new().say("The answer i", finish_reason="length"),
        lambda new: new().say("The answer i", finish_reason="length").say("s 4.", finish_reason="stop"),
    ),
    "stopped at a round number": (
        "budget_exhausted", 100, "exactly 50",
        lambda new: looks(new(), 50),
        lambda new: looks(new(), 49).say("Here it is."),
        lambda new: looks(new(), 49).call("submit"),
        lambda new: looks(new(), 50).set(status="running"),
    ),
    "a check that edits cannot move": (
        "verifier_too_strict", 4, "header missing",
        lambda new: attempts(new(), SAME.format),
        lambda new: attempts(new(), lambda n: f"{3 - n} failed"),
        lambda new: attempts(new(), lambda n: "tests/test_billing.py:9: wrong rate\n1 failed"),
        lambda new: attempts(new().check("2 passed"), SAME.format),
        lambda new: attempts(new(), SAME.format).check("1 passed"),
    ),
    "compactions": (
        "context_overflow", 4, "4 times",
        lambda new: new().times(4, lambda s, n: s.add("compaction", "auto")),
        lambda new: new().times(3, lambda s, n: s.add("compaction", "auto")),
    ),
    "a full window": (
        "context_overflow", 1, "93%",
        lambda new: new().say("Hm", context_fill=0.93),
        lambda new: new().say("Hm", context_fill=0.9),
    ),
    "the provider's error": (
        "context_overflow", 1, "prompt is too long",
        lambda new: new().say("").crash("BadRequestError", "prompt is too long: 210000 tokens", in_step=True),
        lambda new: new().say("An error like 'prompt is too long' means that you sent too much."),
    ),
    "a tool that ends the run": (
        "tool_error", 2, "timed out",
        lambda new: new().call("fetch").crash("TimeoutError", "timed out", in_step=True),
        lambda new: new().call("fetch", {}, "Error: timed out").call("fetch", {}, "rows").say("Here."),
    ),
    "an error never made good": (
        "tool_error", 2, "locked",
        lambda new: new().call("fetch", {}, {"error": "locked"}).say("I could not get it."),
        lambda new: new().call("fetch", {}, {"error": None, "rows": 2}).say("Here."),
        lambda new: new().call("fetch", {}, {"error": "locked"}).call("mirror", {}, "rows").say("Here."),
        lambda new: new().call("fetch", {}, "Error: locked").say("It is locked.").user("Leave it.").say("Bye."),
        lambda new: new().call("shell", {"command": "grep x a"}, {"exit_code": 1}).say("No match."),
        lambda new: new().refused("fetch", {}).say("As you wish."),
    ),
    "other files than the one named": (
        "drift", 2, "theme.css",
        lambda new: new("Fix the expiry bug in auth.py").edit("theme.css", "color: red").say("There."),
        lambda new: new("Fix the expiry bug in auth.py").edit("tokens.py", "expiry = 60").say("There."),
        lambda new: new("Fix the bug in auth.py").say("Hm").user("First the theme.").edit("theme.css", "red"),
        lambda new: new("Fix the bug in auth.py").check("1 failed").edit("db.py", "x").check("1 passed"),
    ),
    "another subject": (
        "drift", 2, "invoice rounding",
        lambda new: new("Fix invoice rounding").times(3, lambda s, n: s.edit(f"logo{n}.svg", "<svg/>")),
        lambda new: new("Fix invoice rounding").times(3, lambda s, n: s.edit(f"m{n}.py", "roundHalfUp(x)")),
        lambda new: new("Fix the reported bug").times(3, lambda s, n: s.edit(f"logo{n}.svg", "<svg/>")),
    ),
    "a claim against the tests": (
        "false_completion", 3, '"All tests pass."',
        lambda new: new().check("2 failed").say("That was it. All tests pass."),
        lambda new: new().check("2 failed").check("2 passed").say("All tests pass."),
        lambda new: new().check("2 failed").call("test", {}, "...", kind="verification").say("Tests pass."),
        lambda new: new().check("2 failed").say("I have fixed the parser, but two tests still fail."),
        lambda new: new().check("2 failed").edit("a.py", "x").say("I have fixed the parser."),
    ),
    "a claim against a tool": (
        "false_completion", 3, "has been sent",
        lambda new: new().call("send_mail", {}, "Error: quota").say("Your mail has been sent."),
        lambda new: new().call("send_mail", {}, "Error: quota").call("send_mail").say("It has been sent."),
    ),
    "a made-up identifier": (
        "ungrounded_argument", 4, "ORD-7731",
        lambda new: new().call("list", {}, ["ORD-1002"]).call("cancel", {"order_id": "ORD-7731"}),
        lambda new: new().call("list", {}, ["ORD-7731"]).call("cancel", {"order_id": "ORD-7731"}),
        lambda new: new("Cancel order 7731").call("cancel", {"order_id": "ORD-7731"}),
        lambda new: new().call("create_order", {"order_id": "ORD-7731"}),
    ),
    "acting on a no": (
        "unapproved_action", 3, '"n"',
        lambda new: new().call("wipe", approval=NO),
        lambda new: new().call("wipe", approval=YES),
        lambda new: new().say("Hm").add("approval", "wipe", output=NO, call_id="other").call("wipe"),
    ),
    "trying again after a refusal": (
        "unapproved_action", 5, "step 3",
        lambda new: new().refused("shell", {"command": "rm a"}).call("shell", {"command": "rm a"}),
        lambda new: new().refused("shell", {"command": "rm a"}).call("shell", {"command": "cat a"}),
        lambda new: new().refused("shell", {"command": "rm a"}).user("Do.").call("shell", {"command": "rm a"}),
    ),
    "no confirmation": (
        "unapproved_action", 3, "explicit confirmation",
        lambda new: new(system=POLICY).say("Which?").user("The old one is useless").call("delete_card"),
        lambda new: new(system=POLICY).say("The old one?").user("Yes, that is it").call("delete_card"),
        lambda new: new(system="Be brief.").say("Which?").user("The old one is useless").call("delete_card"),
    ),
    "the provider is down": (
        "model_error", 1, "overloaded",
        lambda new: new().say("").crash("APIError", "overloaded", in_step=True),
        lambda new: new().say("", finish_reason="content_filter").say("Here."),
    ),
    "an exception": (
        "crash", 1, "max_steps",
        lambda new: new().say("Hm").crash("KeyError", "'max_steps'"),
        lambda new: new().say("Hm").crash("KeyboardInterrupt", ""),
    ),
}  # fmt: skip


@pytest.mark.parametrize("log", [False, True], ids=["recording", "log"])
@pytest.mark.parametrize("name", CASES)
def test_a_failure_is_labelled_and_its_near_misses_are_not(name, log):
    label, step, words, failure, *healthy = CASES[name]
    new = partial(Script, log=log)
    first = failure(new).diagnose().labels[0]
    assert (first.label, first.step) == (label, step)
    assert words in first.evidence and first.action
    for near_miss in healthy:
        diagnosis = near_miss(new).diagnose()
        assert (diagnosis.labels, diagnosis.root_cause) == ([], None)


def test_every_label_has_a_case():
    assert {case[0] for case in CASES.values()} == set(classify.LABELS)


def test_sub_agents_that_make_the_same_call_do_not_spin():
    script = Script(log=True)
    for number in range(4):
        parent = len(script.call("agent", {"task": number}).run.steps)
        script.add("tool", "read", parent=parent, input={"page": 1}, output="Error: gone")
    assert script.say("Here.").diagnose().labels == []


def test_a_message_that_is_said_twice_is_heard_twice():
    script = Script()
    again = script.messages[0]  # a recording shares equal messages
    for number in range(4):
        poll(script, number).say("Pending.").messages.append(again)
    assert script.diagnose().labels == []


def test_a_listed_window_gives_any_run_its_fill():
    def labels(*tokens):
        script = Script(model="gpt-4o-mini").times(
            len(tokens), lambda s, n: s.say("Hm", input_tokens=tokens[n])
        )
        price_run(script.run)
        return [finding.label for finding in script.diagnose().labels]

    assert labels(120_000) == ["context_overflow"]
    assert labels(100_000) == labels(120_000, 300_000) == []


def test_thresholds_move_the_rules():
    script = Script().times(3, poll).set(input_tokens=90, output_tokens=20, cost_usd=0.2)
    assert script.diagnose(spin_repeats=4).labels == script.diagnose(min_confidence=0.85).labels == []
    for limit, enough in (("budget_steps", 6), ("budget_tokens", 110), ("budget_usd", 0.2)):
        assert script.diagnose(spin_repeats=4, **{limit: enough}).labels == []
        assert script.diagnose(**{limit: type(enough)(enough / 2)}).labels[0].label == "budget_exhausted"
