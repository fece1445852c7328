"""The time of `compact --rebuild --scheduler` on two workers, over that on one.

Usage: python benchmarks/fleet.py [DAYS]. Exits 1 where the target is missed.

It is the whole command by the clock, so it needs two idle cores. A plain loop shows what they can give.
"""

import shutil
import subprocess
import sys
import time
from dataclasses import replace

import load
import psutil
from measuring import heading, report, scratch_project
from support.fleet import Dask

from otel_agent_replay.backend.catch_up import current_store
from otel_agent_replay.backend.selection import open_backend
from otel_agent_replay.store.writes.intake import store_spans
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

DAYS, RUNS_A_DAY = int(sys.argv[1]) if sys.argv[1:] else 12, 88
DAY_NS = 86_400 * 10**9
LOOP = [sys.executable, "-c", "for _ in range(30_000_000): pass"]


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def loops(processes):
    """Two loops, in one process after another or in two at once."""
    for _ in range(2 // processes):
        for process in [subprocess.Popen(LOOP) for _ in range(processes)]:
            process.wait()


def fill(home, days, spans):
    """The same runs on each day, under new ids."""
    with current_store(str(home), create=True) as store:
        for day in range(days):
            back = day * DAY_NS
            store_spans(
                store,
                [
                    replace(
                        s,
                        trace_id=f"{s.trace_id[:-4]}{day:04x}",
                        start_ns=s.start_ns - back,
                        end_ns=s.end_ns - back,
                    )
                    for s in spans
                ],
            )


def rebuilding(project, dask, source):
    """Seconds by the clock, and the CPU seconds of the busiest worker."""
    shutil.rmtree(project.home, ignore_errors=True)
    shutil.copytree(source, project.home)
    workers = [psutil.Process(process.pid) for process in dask.workers.values()]
    before = {worker: sum(worker.cpu_times()[:2]) for worker in workers}
    taken = seconds(lambda: project.cli("compact", "--rebuild", "--scheduler", dask.address))
    return taken, max(sum(worker.cpu_times()[:2]) - before[worker] for worker in workers)


heading()
with scratch_project() as project, Dask(project.dir, project.env) as dask:
    sample, history = project.dir / "sample", project.dir / "history"
    spans = otlp_protobuf.decode(next(load.requests("genai", RUNS_A_DAY, per_request=10**6)))
    fill(sample, 6, [span for span in spans if span.trace_id == spans[0].trace_id])
    fill(history, DAYS, spans)
    dask.have_workers(2)
    rebuilding(project, dask, sample)  # the workers of a standing fleet have done their imports
    two, busier = rebuilding(project, dask, history)
    dask.kill(next(iter(dask.workers)))
    dask.have_workers(1)
    one, used = rebuilding(project, dask, history)
    [[runs]] = open_backend(str(project.home)).query("SELECT count(*) FROM runs").rows
    assert runs == DAYS * RUNS_A_DAY
report(f"{runs:,} runs, of {DAYS * len(spans):,} spans, on one worker", one, " s")
report("on two", two, " s")
report("spans per CPU-second of one worker", DAYS * len(spans) / used, "")
report("CPU of the busier of two workers, over that of one", busier / used)
missed = report("two workers, over one", two / one, target=0.65)
report("a plain loop in two processes, over one", seconds(lambda: loops(2)) / seconds(lambda: loops(1)))
sys.exit(missed)
