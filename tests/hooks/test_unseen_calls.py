"""Tool calls that a model asked for, and whose results never went back to it."""

import pytest
from support.tooling import LOOP, MARKER, obey, served, tool_names

ASK = """
    def ask(name, **options):
        tools = [{"type": "function", "function": {"name": name}}]
        messages = [{"role": "user", "content": json.dumps([[name, {}]])}]
        client.chat.completions.create(model="m", messages=messages, tools=tools, **options)
"""


@pytest.fixture(autouse=True)
def obedient_model(world):
    obey(world)


def test_only_a_call_that_may_have_run_unseen_is_a_gap(project):
    run = served(
        project,
        LOOP,
        ASK,
        """
        from dataclasses import dataclass
        @dataclass
        class Invoice:
            total: int
        class Booking:
            def __init__(self): self._name = "book"
            name = property(lambda self: self._name)
            def run(self): ran("book")
        def skipped(): ran("skipped")

        booking = Booking()
        ask("delete"); input("Allow delete? ")
        ask("send"); input("Allow send? ")
        ask("book"); booking.run()
        ask("skipped"); ask("Invoice"); ask("hidden")
        ask("extract", tool_choice={"type": "function", "function": {"name": "extract"}})
        """,
        stdin="n\ny\n",
        gaps=2,
    )
    assert [gap.split("'")[1] for gap in run["gaps"]] == ["hidden", "send"]
    assert tool_names(run) == ["book"]


def test_a_run_that_crashed_first_has_no_gap(project):
    project.write("agent.py", MARKER, LOOP, ASK, "ask('hidden'); 1 / 0")
    assert project.record("agent.py", code=1)["gaps"] == []
