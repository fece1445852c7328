from dataclasses import replace

import pytest
from support.built import run_of, tool

from otel_agent_replay.compare import compare
from otel_agent_replay.model.run import RunOutput


def pair(old, new, *, is_attempt=True):
    recorded = run_of(tool("save"))
    blank = RunOutput(stdout="", whole_stdout=None, files=[], is_concurrent=False)
    origin = recorded.trace_id if is_attempt else None
    attempt = replace(recorded, trace_id="b" * 32, origin=origin, output=blank | new)
    return replace(recorded, output=blank | old), attempt


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ({"stdout": "a\n"}, {"stdout": ""}, False),
        ({"stdout": "a\nb\n"}, {"stdout": "b\na\n"}, False),
        ({"stdout": "12\n", "is_concurrent": True}, {"stdout": "21\n"}, False),
        ({"stdout": "a\nb\n", "is_concurrent": True}, {"stdout": "b\na\n"}, True),
        ({"stdout": "took 3 ms\n"}, {"stdout": "took 40 ms\n"}, True),
        ({"stdout": None}, {"stdout": "a\n"}, True),
        ({"stdout": "a\nb\n", "whole_stdout": 1}, {"stdout": "a\nb\n", "whole_stdout": 2}, False),
        ({"stdout": "ya\nb\n", "whole_stdout": 1}, {"stdout": "a\nb\n", "whole_stdout": 1}, True),
    ],
)
@pytest.mark.parametrize("is_attempt", [True, False])
def test_stdout_counts_but_for_what_varies_in_an_exact_replay(old, new, is_same, is_attempt):
    assert compare(*pair(old, new, is_attempt=is_attempt)).is_same == is_same


def test_two_recordings_may_print_other_ids_but_not_write_other_files():
    ids = [{"stdout": f"Sent as msg_{number}\n"} for number in (17, 42)]
    assert compare(*pair(*ids, is_attempt=False)).is_same
    file = {"path": "a.txt", "change": "write", "any_order": "", "tools": ["save"]}
    files = [{"files": [file | {"in_order": digest}]} for digest in ("0a0a0a0a", "1b1b1b1b")]
    assert compare(*pair(files[0], files[0], is_attempt=False)).is_same
    assert [change.path for change in compare(*pair(*files, is_attempt=False)).ending] == ["files.a.txt"]


def test_a_file_of_an_answered_tool_does_not_count():
    file = {"path": "a.txt", "change": "write", "in_order": "", "any_order": "", "tools": ["save"]}
    recorded, attempt = pair({"files": [file]}, {})
    assert not compare(recorded, attempt).is_same
    assert compare(recorded, replace(attempt, answered_steps=[1])).is_same


def test_an_attempt_that_only_prints_and_writes_something_else_differs(project):
    source = """
        import otel_agent_replay

        @otel_agent_replay.tool
        def save():
            open("saved.txt", "w").write("x")

        save()
        print("Total:", TOTAL)
        with open("total.txt", "w") as file:
            file.write(str(TOTAL))
        """
    project.write("agent.py", source.replace("TOTAL", "1"))
    recorded = project.record("agent.py")["id"]
    project.offline("diff", recorded, project.json("replay", recorded)["replay_trace_id"])
    project.write("agent.py", source.replace("TOTAL", "2"))
    project.offline("verify", recorded, code=1)
    shown = project.offline("diff", recorded, project.json("ls", "--all")[0]["id"], code=1).stdout
    assert "what they print or write differs" in shown
    assert "Total: {+2+}" in shown and "total.txt" in shown and "saved.txt" not in shown
