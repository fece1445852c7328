"""What the audit log adds to ingest, and how its check grows. Usage: python benchmarks/audit.py [ROWS]"""

import asyncio
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import load
from measuring import heading, megabytes, report
from support.exports import request

from agent_replay_collector.metrics import Metrics
from agent_replay_collector.receiver import Receiver
from otel_agent_replay.backend.catch_up import current_store
from otel_agent_replay.ingest import quick_json
from otel_agent_replay.model.run import moment
from otel_agent_replay.store.audit.log import AuditLog
from otel_agent_replay.store.audit.rows import AuditRow, time_text
from otel_agent_replay.store.layout import Layout
from otel_agent_replay.store.maintenance import compaction
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes import inbox, writer

RUNS, ROUNDS = 64, 15


class NoAuditor:
    """The baseline. The product has no switch for this."""

    def __init__(self, *_):
        pass

    observe = append = __init__


async def receive(home, requests):
    receiver = Receiver(Layout(home), Metrics(), lambda _: None)
    for each in requests:
        await receiver.export("traces", each, None)


def ingest(requests, audited):
    """CPU seconds of the collector's receiver and assembler, those of the assembler alone, and megabytes."""
    with (
        tempfile.TemporaryDirectory() as home,
        nullcontext() if audited else mock.patch.object(writer, "Auditor", NoAuditor),
    ):
        with current_store(home, create=True):
            empty, started = megabytes(Path(home) / "traces.duckdb"), time.process_time()
        asyncio.run(receive(home, requests))
        received = time.process_time()
        with current_store(home) as store:
            done = time.process_time()
            assert inbox.is_empty(store.layout), "Some spans were not stored."
            compaction.compact(store)
        return done - started, done - received, megabytes(Path(home)) - empty


def overhead(name, requests, target=None):
    """Many short pairs, in alternating order, since a shared machine's speed drifts."""
    ingest(requests[:2], True)
    gc.freeze()  # as the collector does, once it is warm
    pairs = []
    for turn in range(ROUNDS):
        found = {audited: ingest(requests, audited) for audited in (bool(turn % 2), not turn % 2)}
        pairs.append((found[True], found[False]))
    whole, assembly = (statistics.median(a[at] / b[at] for a, b in pairs) - 1 for at in (0, 1))
    missed = report(f"{name}: CPU added to ingest", 100 * whole, "%", target)
    report(f"{name}: CPU added to assembly alone", 100 * assembly, "%")
    for label, (*_, size) in zip(("with", "without"), pairs[0], strict=True):
        report(
            f"{name}: disk {label} the log, of the raw OTLP", 100 * size * 1e6 / sum(map(len, requests)), "%"
        )
    return missed


def fill(home, count):
    """Tool calls, twenty to a run, in batches of the collector's size."""
    shared = AuditRow(
        "tool_call", actor="coder", agent="coder", tool_name="read_file", retention_policy="30d"
    )
    with Store(home, create=True) as store:
        for _ in range(count // 500):
            traces = [os.urandom(16).hex() for _ in range(25)]
            AuditLog(store).append_and_commit(
                *(
                    shared._replace(
                        timestamp=time_text(moment(time.time_ns())),
                        trace_id=traces[at // 20],
                        span_id=os.urandom(8).hex(),
                        tool_args_hash=os.urandom(16).hex(),
                    )
                    for at in range(500)
                )
            )
        return AuditLog(store).head().public_key


def measured(home, *arguments):
    """CPU seconds and peak megabytes. A small process starts it, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "otel_agent_replay", "audit", *arguments]
    user, system, peak = subprocess.check_output(
        command, env=os.environ | {"AGENT_REPLAY_HOME": home}
    ).split()
    return float(user) + float(system), int(peak) / 1024


def checks(count):
    with tempfile.TemporaryDirectory() as root:
        home, file = f"{root}/store", f"{root}/audit.csv"
        key = fill(home, count)
        report(f"{count:,} rows: disk for each", megabytes(Path(home)) * 1e6 / count, " B")
        found = {
            "verify": measured(home, "verify"),
            "export": measured(home, "export", "-o", file),
            "verify FILE": measured(home, "verify", file, "--public-key", key),
        }
    for name, (seconds, peak) in found.items():
        report(f"{count:,} rows: {name}, CPU", seconds, " s")
        report(f"{count:,} rows: {name}, peak memory", peak, " MB")
    return found


def main(count=1_000_000):
    heading()
    quick_json.turn_on()  # both as the collector does
    gc.set_threshold(50_000)
    missed = [overhead(style, list(load.requests(style, RUNS)), 15) for style in ("genai", "openinference")]
    overhead("tiny web traces", [b"".join(request(at + 1, 5) for at in range(1000))])
    small, large = checks(count // 10), checks(count)
    for name in large:
        missed.append(report(f"Ten times the rows: {name}, CPU", large[name][0] / small[name][0], target=12))
        missed.append(
            report(f"Ten times the rows: {name}, memory", large[name][1] / small[name][1], target=1.2)
        )
    return any(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
