"""What recording adds to a 100 KB model call and to a query in Node, and how storage grows.

It needs `npm ci` in js/. Queries are measured where Postgres and Redis are installed.
"""

import json
import operator
import shutil
import sys
from contextlib import closing
from statistics import mean, median

from measuring import HERE, heading, megabytes, report, scratch_project
from support.databases import Redis
from support.servers import Postgres, program

JS = HERE.parent / "js"
ROUNDS, CALLS, TARGET_MS = 3, 200, 2
QUERY_TARGET_MS = 0.2


def prepare(project):
    project.write("calls.cjs", (HERE / "agents/calls.cjs").read_text())
    # Real text, with its code and punctuation, since redaction skips quickly over random letters.
    project.write("prose.txt", *(page.read_text() for page in sorted((HERE.parent / "docs").glob("*.md"))))
    (modules := project.dir / "node_modules").mkdir()
    (modules / "otel-agent-replay").symlink_to(JS)
    for name in "openai", "pg", "ioredis":
        (modules / name).symlink_to(JS / "node_modules" / name)


def costs(project, mode, history, calls, launcher=()):
    """The milliseconds of CPU of each call, and of each unrecorded one between them."""
    return json.loads(project.shell(*launcher, "node", "calls.cjs", mode, history, calls).stdout)


def paired(project, history, calls):
    """The medians of an unrecorded call, and of what recording adds."""
    recorded, bare = costs(project, "paired", history, calls)
    return median(bare), median(map(operator.sub, recorded, bare))


def apart(project):
    """Against a process with no hooks at all, and with the compiler's and garbage collector's bursts."""
    ways = {"capture()": ("captured", ()), "agent-replay run": ("bare", ("agent-replay", "run", "--"))}
    added = {way: [] for way in ways}
    for _ in range(ROUNDS):
        bare = mean(costs(project, "bare", "growing", CALLS)[0])
        for way, (mode, launcher) in ways.items():
            added[way].append(mean(costs(project, mode, "growing", CALLS, launcher)[0]) - bare)
    return {way: median(figures) for way, figures in added.items()}


def stored(project, turns):
    shutil.rmtree(project.home, ignore_errors=True)
    project.shell("node", "calls.cjs", "captured", "long", turns)
    return megabytes(project.home / "spool")


def queries(project):
    """Report what recording adds to a small query, and whether a row costs more in a large result."""
    if not (program("initdb") and program("redis-server")):
        print("Queries are not measured: Postgres or Redis is not on PATH or in SERVERS_BIN")
        return False
    project.write("queries.cjs", (HERE / "agents/queries.cjs").read_text())
    with closing(Postgres()) as postgres, closing(Redis()) as redis:
        postgres.start()
        redis.start()
        added = json.loads(project.shell("node", "queries.cjs", postgres.url("postgres"), redis.url).stdout)
    missed = report("Added to a pg query of 1 row", added["1"], " ms", QUERY_TARGET_MS)
    missed |= report("Added to a pg query of 20 rows", added["20"], " ms", QUERY_TARGET_MS)
    missed |= report("Added to an ioredis GET", added["redis"], " ms", QUERY_TARGET_MS)
    return missed | report(
        "Added a row, at 10,000 rows over 1,000", added["10000"] / added["1000"] / 10, target=1.5
    )


def main():
    heading()
    with scratch_project() as project:
        prepare(project)
        print("Node", project.shell("node", "--version").stdout.strip())
        bare, added = paired(project, "growing", 2 * CALLS)
        report("A 100 KB call, unrecorded", bare, " ms")
        missed = report("Added to the next turn of a conversation: median", added, " ms", TARGET_MS)
        _, added = paired(project, "new", CALLS // 4)
        missed |= report("Added if all 100 KB are new: median", added, " ms", TARGET_MS)
        for way, added in apart(project).items():
            missed |= report(f"Added by {way} over a bare process: mean", added, " ms", TARGET_MS)
        missed |= queries(project)
        sizes = {turns: stored(project, turns) for turns in (100, 400)}
    for turns, size in sizes.items():
        report(f"The spool after {turns} turns", size, " MB")
    return missed | report("Bytes a turn, at 400 turns over 100", sizes[400] / sizes[100] / 4, target=1.1)


if __name__ == "__main__":
    sys.exit(main())
