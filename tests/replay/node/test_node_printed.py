"""What a Node tool printed comes back whole in a replay, or else the run has a gap."""

import pytest

pytestmark = pytest.mark.thorough

AGENT = """
    const { tool } = require("otel-agent-replay");
    tool("report", () => {
      for (let at = 0; at < %d; at++) process.stdout.write("x".repeat(%d) + "\\n");
    })();
"""


@pytest.fixture(autouse=True)
def package(project, packages):
    (project.dir / "node_modules").mkdir()
    (project.dir / "node_modules/otel-agent-replay").symlink_to(packages.parent)


def test_many_small_writes_are_all_printed_again(project):
    project.write("agent.js", AGENT % (100_500, 1))
    run = project.record("node", "agent.js")
    assert run["gaps"] == []
    project.reproduces(run)


def test_too_much_output_leaves_a_gap(project):
    project.write("agent.js", AGENT % (66, 1 << 20))
    [gap] = project.record("node", "agent.js")["gaps"]
    assert "report printed too much" in gap
