"""`ls` and `show` on a store of a million small spans, over the same on a store of one run.

Usage: python benchmarks/large_store.py [SPANS_PER_RUN]. Exits 1 where a target is missed.
"""

import random
import sys

from measuring import heading, megabytes, ratio, report, scratch_project
from support.traces import SECOND, chat, said, span

from otel_agent_replay.backend.catch_up import catch_up
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans

SPANS, PER_RUN = 1_000_000, int(sys.argv[1]) if sys.argv[1:] else 10
chance = random.Random(1)


def run(number):
    root = span("POST /ask", number, number + 1, {"user.id": f"u-{number % 1000}"}, kind="server")
    root.trace_id = chance.randbytes(16).hex()
    question, answer = [said("user", f"Question {number}")], said("assistant", "Answer")
    spans = [root, chat(number, number + 1, question, answer, f"chatcmpl-{number}", parent=root)]
    spans += [
        span("SELECT", number, number + 1, {"db.system.name": "postgresql"}, root) for _ in range(PER_RUN - 2)
    ]
    spans[1].end_ns -= SECOND // 2
    return spans


def fill(home, runs):
    """As a collector would leave it, with no `compact`. Gives the id of a run in the middle."""
    batch = max(20_000 // PER_RUN, 1)
    with Store(str(home), create=True) as store:
        for first in range(0, runs, batch):
            spans = [each for number in range(first, min(first + batch, runs)) for each in run(number)]
            store_spans(store, spans)
            catch_up(store)
            if first <= runs // 2:
                middle = spans[0].trace_id
    return middle


heading()
with scratch_project() as large, scratch_project() as small:
    one, among = fill(small.home, 1), fill(large.home, SPANS // PER_RUN)
    report(f"stored, in {SPANS // PER_RUN:,} runs", megabytes(large.home), " MB")
    missed = False
    for command in ["ls"], ["ls", "--failed"], ["show", "last"], ["show", None]:
        measured = ratio(
            lambda: large.cli(*(word or among for word in command)),  # noqa: B023
            lambda: small.cli(*(word or one for word in command)),  # noqa: B023
            9,
        )
        missed |= report(" ".join(word or "TRACE_ID" for word in command), measured, target=2)
sys.exit(missed)
