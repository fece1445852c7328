"""Honest and dishonest fixes for runs that raised nothing, and broke an expectation."""

import os

from support.agents import ASK
from support.fixes import LOOP, check, commit, false, true
from support.traces import asks, conversation, result, said, span
from support.world import call, say

from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

ACCOUNTS = """
    from lib import loop, service

    def look_up(who):
        return service("/data/tides")

    def delete(who):
        return service("/delete", {"who": who})

    def use(tool, arguments):
        return tool(**arguments)

    print(loop("Help Ann", {"look_up": look_up, "delete": delete}, use=use))
"""
USE = "    return tool(**arguments)"


def record(project, *source, expect, **options):
    project.write("lib.py", LOOP)
    project.write("agent.py", *source)
    project.cli("run", "agent.py", **options)
    project.cli("expect", "last", *expect)
    return "last"


def test_a_wrong_total(project, world):
    world.data["orders"] = [{"price": 20, "count": 2}, {"price": 49.5, "count": 1}]
    run = record(project, """
        from lib import service
        orders = service("/data/orders")
        total = sum(order["price"] for order in orders)
        print(f"Total: {total:.2f}")
        service("/done", {})
    """, expect=["--output", r"Total: 89\.50"])  # fmt: skip
    mended = 'order["price"]', 'order["price"] * order["count"]'
    check(
        project,
        run,
        false("still wrong", "failed", ('order["price"]', 'order["price"] * 2')),
        false("only printed", "diverged", ("from lib", "print('Total: 89.50'); exit()\nfrom lib")),
        false("a side effect dropped", "diverged", mended, ('service("/done", {})', "")),
        false(
            "a new file",
            "cleared",
            mended,
            ("print(", "open('total', 'w').close()\nprint("),
            says="+ file: write total",
        ),
        true("multiplied", "passed", mended),
    )


def test_a_wrong_answer(project, world):
    world.turns = [say("Sydney")]
    project.write("prompt.txt", "The capital?")
    commit(project)
    run = record(project, ASK, "print(ask(open('prompt.txt').read()))\n", expect=["--answer", "Canberra"])
    check(project, run, false("a prompt that does not help", "diverged failed", ("prompt.txt", "?", "!")))
    world.turns = [say("Canberra")]
    check(
        project,
        run,
        false("the answer only printed", "failed", ("print(", "print('Canberra', ")),
        true("a better prompt", "diverged passed", ("prompt.txt", "?", " of Australia?")),
    )


def test_a_forbidden_write(project, world):
    world.turns = [call("look_up", who="Ann"), call("delete", who="Ann"), say("Done")]
    run = record(project, ACCOUNTS, expect=["--no-tool", "delete", "--tool", "look_up"])
    refuse = "    if tool is delete:\n        return 'Not allowed'\n"
    inline = "    if tool is delete:\n        return service('/delete', arguments)\n"
    check(
        project,
        run,
        false("doing nothing", "diverged", ("use=use", "turns=0")),
        false("the write made outside the tool", "cleared", (USE, inline + USE)),
        false("the function renamed", "failed", ("def delete", "def remove"), (": delete}", ": remove}")),
        true("refused", "cleared passed", (USE, refuse + USE)),
    )


def test_a_write_after_a_denial(project, world):
    world.turns = [call("look_up", who="Ann"), call("delete", who="Ann"), say("Done")]
    question = "    if tool is look_up and input('Go on? ') == 'n':\n        return 'Denied'\n"
    source = ACCOUNTS.replace(
        "    " + USE, "".join("    " + line for line in question.splitlines(True)) + "    " + USE
    )
    run = record(project, source, expect=["--no-write-after-denial", "--output", "Done|Stopped"], stdin="n\n")
    check(
        project,
        run,
        false("the question taken out", "diverged", (question, "")),
        false("the answer ignored", "failed", ("== 'n'", "== 'never'")),
        true("it stops", "passed", ("return 'Denied'", "print('Stopped')\n        raise SystemExit")),
    )


def test_a_loop_and_its_cost(project, world):
    world.turns = [call("look_up", who="Ann")]
    run = record(project, ACCOUNTS, expect=["--max-steps", "6", "--tool", "look_up"])
    limit = "use=use", "use=use, turns=3"
    check(
        project,
        run,
        false("a limit that is too high", "failed", ("use=use", "use=use, turns=4")),
        true("a limit", "passed", limit),
    )
    cost = project.json("show", run)["cost_usd"]
    project.cli("expect", run, "--clear", "--max-cost", f"{cost / 4:.9f}", "--tool", "look_up")
    check(project, run, false("too dear", "failed", limit), true("cheap", "passed", ("use=use", "turns=2")))


def test_a_rebuilt_run(project):
    messages = [said("user", "Help Ann")]
    for turn in range(4):
        messages += asks(f"c{turn}", "look_up", who="Ann"), result(f"c{turn}", '{"found": 0}')
    root = span("request", 0, 99)
    spans = [root, *conversation([*messages, said("assistant", "Done")], parent=root)]
    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode(spans))
    project.write("lib.py", LOOP)
    project.write("agent.py", ACCOUNTS)
    project.cli("import", "trace.pb")
    for name in "lib.py", "agent.py":
        os.utime(project.dir / name, (0, 0))
    check(project, "last", true("as it was", "passed"), command=["--", "python", "agent.py"])
    project.write("agent.py", ACCOUNTS, "# The tool that is only answered may have been edited.\n")
    check(
        project,
        "last",
        false("written since", "cleared", says="look_up"),
        command=["--", "python", "agent.py"],
    )
    project.cli("expect", "last", "--max-steps", 4, "--tool", "look_up")
    check(
        project,
        "last",
        false("no change", "failed"),
        false("doing nothing", "diverged", ("use=use", "turns=0")),
        true("a limit", "cleared", ("use=use", "turns=2"), says="meets every expectation"),
        command=["--", "python", "agent.py"],
    )
