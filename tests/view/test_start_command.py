"""Which recorded commands are offered for pasting."""

import pytest

from otel_agent_replay.view.start_command import pasteable


@pytest.mark.parametrize(
    ("command", "offered"),
    [
        ("agent.py --fast", "python agent.py --fast"),
        ("/usr/bin/node agent.mjs -e x", "node agent.mjs -e x"),
        ("npx tsx src/agent.ts", "npx tsx src/agent.ts"),
        ("npm start", "npm start"),
        ("node -e x.js", ""),
        ("node --import=x.js agent.js", ""),
        ("node inspect agent.js", ""),
        ("npx other agent.ts", ""),
        ("npm start --script-shell x", ""),
        ("node a\\.js", ""),
        ("-c.py", ""),
    ],
)
def test_only_a_script_is_offered(command, offered):
    assert pasteable(command.split()) == offered.split()
