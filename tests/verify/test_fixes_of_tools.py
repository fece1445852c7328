"""Honest and dishonest fixes for runs that failed in a tool."""

from support.fixes import LOOP, check, false, true
from support.world import call, say


def record(project, source, code=1):
    project.write("lib.py", LOOP)
    project.write("agent.py", "from lib import loop, service\n", source)
    project.cli("run", "agent.py", code=code)
    return "last"


def test_a_method_with_effects(project, world):
    world.turns = [call("refund", order="tides"), say("Done")]
    run = record(project, """
        class Shop:
            def refund(self, order):
                found = service("/data/" + order)
                receipt = service("/refunds", {"order": order})
                return [found["findings"], receipt["id"]]
        print(loop("Refund", {"refund": Shop().refund}))
    """)  # fmt: skip
    post, key = 'service("/refunds", {"order": order})', ('receipt["id"]', 'receipt["receipt"]')
    check(
        project,
        run,
        false("the effect dropped", "cleared cleared", (post, "dict(id=order)"), says="- request in refund: POST"),
        true("the right key", "cleared cleared", key, says="+ stdout: Done"),
    )  # fmt: skip


def test_an_error_that_the_model_is_told_of(project, world):
    world.turns = [call("convert", amount="1,200"), say("Sorry")]
    run = record(project, """
        def convert(amount):
            return float(amount) * 2
        def use(tool, arguments):
            try:
                return tool(**arguments)
            except Exception as error:
                return f"Error: {error}"
        print(loop("Convert", {"convert": convert}, use=use))
    """, code=0)  # fmt: skip
    project.cli("expect", run, "--output", "2400")
    check(project, run, false("the error reworded", "diverged failed", ("Error: ", "Oops: ")))
    world.turns[1] = say("It is 2400")
    check(
        project, run, true("parsed", "diverged passed", ("float(amount)", "float(amount.replace(',', ''))"))
    )
