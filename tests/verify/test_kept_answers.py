"""A model request that changed since its answer was accepted is shown with both values."""

import pytest
from support.agents import ASK


@pytest.mark.parametrize("question", ["second", "third"])
def test_a_changed_request_past_the_recording_shows_both_values(project, question):
    project.write("agent.py", ASK, 'ask("first")\n1 / 0\nask("second")\nask("third")')
    run = project.record("agent.py", code=1)["id"]
    project.edit("agent.py", "1 / 0", "")
    project.cli("verify", run, "--live", "--accept")
    project.edit("agent.py", f'"{question}"', '"another"')
    [verdict] = project.json("verify", run, code=1)
    found = verdict["divergence"]
    assert (found["recorded"], found["actual"]) == (question, "another")
    assert "content" in found["path"] and "--live" in found["advice"]


@pytest.mark.thorough
def test_a_second_change_is_shown_against_the_accepted_request(project):
    project.write("agent.py", ASK, 'ask("first")')
    run = project.record("agent.py")["id"]
    project.edit("agent.py", '"first"', '"second"')
    project.cli("verify", run, "--live", "--accept")
    project.edit("agent.py", '"second"', '"third"')
    found = project.json("verify", run, code=1)[0]["divergence"]
    assert (found["recorded"], found["actual"]) == ("second", "third") and "--live" in found["advice"]
