"""The dashboard's pages over 100,000 runs, over the same over 100.

Usage: python benchmarks/dashboard.py [FOLDER]. Exits 1 where a target is missed. Linux only.
Filling the large store takes minutes, so give a FOLDER to keep both for the next time.

A page is every request that a browser with an empty cache makes for it. Cold is the first load from a
collector that has just started, and warm is a later one. The collector caches no figures.
"""

import random
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from measuring import heading, report, scratch_project, server_cpu
from support.project import http
from support.traces import SECOND, START, chat, said, span

from otel_agent_replay.backend.catch_up import catch_up
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans
from otel_agent_replay.wire import annotations
from otel_agent_replay.wire import attributes as names

SIZES, BATCH, DAYS, STARTS, LOADS = (100, 100_000), 2000, 28, 5, 10
AGENTS = "support", "billing", "research", "triage", "coder"
ERRORS = "TimeoutError", "KeyError", "RateLimitError", "ValueError"
ASSETS = "/ui/dashboard.css", "/ui/dashboard.js", "/ui/icon.svg"
PAGES = {
    "overview": ("/", *ASSETS, "/ui/overview?period=30d&offset=0"),
    "list of runs": ("/runs", *ASSETS, "/ui/runs?limit=50"),
}
chance = random.Random(1)


def run(start):
    """One in ten fails, and a tenth of those have an attempt at a fix."""
    error = (chance.choice(ERRORS), "It went wrong") if chance.random() < 0.1 else None
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": chance.choice(AGENTS)}
    root = span("invoke_agent", start, start + 2, agent, error=error)
    root.trace_id = chance.randbytes(16).hex()
    question = [said("user", f"Question {root.trace_id}")]
    spans = [root, chat(start, start + 1, question, said("assistant", "Answer"), root.trace_id, parent=root)]
    if error and chance.random() < 0.1:
        again = span("invoke_agent", start + 60, start + 61, agent | {names.KIND: "run"})
        again.trace_id, again.attributes[names.ORIGIN] = chance.randbytes(16).hex(), root.trace_id
        verdict = {"trace_id": root.trace_id, "verdict": chance.choice(["passed", "failed"])}
        spans += [
            again,
            annotations.make(annotations.AnnotationKind.ATTEMPT, again.trace_id, "a" * 16, verdict),
        ]
    return spans


def fill(home, runs):
    """As a collector would leave it, with no `compact`. All the runs lie in the overview's period."""
    first, gap = time.time() - START / SECOND - DAYS * 86400, DAYS * 86400 / runs
    with Store(str(home), create=True) as store:
        for done in range(0, runs, BATCH):
            numbers = range(done, min(done + BATCH, runs))
            store_spans(store, [each for number in numbers for each in run(first + number * gap)])
            catch_up(store)


def load(collector, page, times):
    """Seconds that a load takes, and seconds of the collector's CPU."""
    before, started = server_cpu(collector.pid), time.perf_counter()
    for path in PAGES[page] * times:
        assert http(collector.url + path)[0] == 200, path
    elapsed = time.perf_counter() - started
    time.sleep(0.1)  # the query's process ends
    return elapsed / times, (server_cpu(collector.pid) - before) / times


heading()
with scratch_project() as project:
    homes = [Path(sys.argv[1] if sys.argv[1:] else project.dir).resolve() / str(size) for size in SIZES]
    for home, size in zip(homes, SIZES, strict=True):
        if not home.exists():
            fill(home, size)
    pairs = defaultdict(list)
    for page in list(PAGES) * STARTS:
        with ExitStack() as stack:
            both = [
                stack.enter_context(project.collector({"AGENT_REPLAY_HOME": str(home)})) for home in homes
            ]
            for state, times in ("cold", 1), ("warm", LOADS):
                pairs[page, state].append([load(collector, page, times) for collector in both])
    missed = False
    for (page, state), measured in pairs.items():
        for at, clock in enumerate(["elapsed", "CPU"]):
            base = statistics.median(small[at] for small, _ in measured)
            figure = statistics.median(large[at] / small[at] for small, large in measured)
            missed |= report(
                f"{page}, {state}, {clock} ({base * 1000:.0f} ms over 100 runs)", figure, target=3
            )
sys.exit(missed)
