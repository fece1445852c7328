"""The CPU of a recorded job that runs one tool, beside much data over beside little.

Usage: python benchmarks/tools.py [ROUNDS]. Exits 1 where a target is missed.
"""

import sys

from measuring import heading, report, scratch_project
from support.world import call, say

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
CASES = {
    "closure": "a closure of its request, beside 600,000 objects",
    "factory": "a closure from a factory, beside 600,000 objects",
    "dicts": "a tool that reaches 4,000 dictionaries",
    "objects": "a tool that reaches 4,000 objects",
    "oversized": "a tool that reaches 200,000 dictionaries",
}

heading()
missed = False
with scratch_project() as project:
    project.world.turns = [call("find_order", number=3), say("Shipped.")]
    for case, name in CASES.items():
        small, large = (
            min(float(project.cli("run", "jobs.py", case, size).stdout) for _ in range(ROUNDS))
            for size in ("small", "large")
        )
        missed |= report(name, large / small, target=1.5)
    assert project.json("sql", "select distinct tool_calls from runs where agent = 'job'") == [
        {"tool_calls": 1}
    ]
sys.exit(missed)
