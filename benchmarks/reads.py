"""What a read of the clock or a random number costs under `agent-replay run`, over a bare one."""

import json
import sys

from measuring import heading, report, scratch_project

AGENT = """
    import asyncio, json, random, time

    def own():
        for _ in range(20_000):
            time.time(), random.random()

    def library(now=asyncio.new_event_loop().time):
        for _ in range(20_000):
            now()

    def cost(loop):
        before = time.process_time()
        loop()
        return time.process_time() - before

    costs = [min(cost(loop) for _ in range(4)) for loop in (library, own)]
    own(), own()  # these use up READS_PER_RUN
    print(json.dumps([*costs, min(cost(own) for _ in range(9))]))
"""
FIGURES = (
    ("A library's read, which is not recorded", None),
    ("The agent's read, recorded", None),
    ("The agent's read, past READS_PER_RUN", 10),
)


def main():
    heading()
    with scratch_project() as project:
        project.write("reads.py", AGENT)
        bare = json.loads(project.shell("python", "reads.py").stdout)
        recorded = json.loads(project.cli("run", "reads.py").stdout)
    figures = zip(FIGURES, recorded, bare, strict=True)
    missed = [report(name, cost / baseline, target=target) for (name, target), cost, baseline in figures]
    return any(missed)


if __name__ == "__main__":
    sys.exit(main())
