"""The collector beside MLflow, on the same spans: CPU, disk, memory, and what `kill -9` loses. Linux only.

    python benchmarks/collector.py [--runs 200] [--mlflow VENV/bin/mlflow]
    python benchmarks/collector.py --protection

MLflow pins many packages, so give it a virtual environment of its own.
"""

import argparse
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import load
from measuring import heading, megabytes, report, scratch_project
from support.project import eventually, free_port, http

SPANS_PER_RUN = 2 * load.STEPS + 1
STYLES = "genai", "openinference"
LONG_RUNS = 2400
UNREDACTED = "import otel_agent_replay.backend.redaction as s; s.scrub_request = lambda *_: False"
HEADERS = {"content-type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}


class Figures(NamedTuple):
    rate: float
    disk: float
    lost: int
    memory: float
    own_memory: float


class Ours:
    name = "agent-replay"

    def __init__(self, project):
        self.project = project

    def running(self):
        return self.project.collector(stderr=subprocess.DEVNULL)

    def settle(self, server):
        """Wait for the collector itself to assemble everything, since a reading command would help it."""
        eventually(lambda: not any((self.project.home / "inbox").iterdir()), 600)
        before = None
        while (now := cpu_seconds(server)) != before:  # it may still be compacting
            before = now
            time.sleep(0.5)

    def spans(self):
        query = "select (select count(*) from spans) as spans, (select sum(spans) from bundles) as assembled"
        [found] = self.project.json("sql", query)
        assert found["spans"] == found["assembled"]
        return found["spans"]

    def megabytes(self):
        self.project.cli("compact")
        return megabytes(self.project.home)


class MLflow:
    name = "MLflow"

    def __init__(self, project, program):
        self.project, self.program = project, os.path.abspath(program)
        self.database = project.dir / "mlflow.db"

    @contextmanager
    def running(self):
        port = free_port()
        command = [self.program, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        quiet = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PATH": f"{os.path.dirname(self.program)}{os.pathsep}{os.defpath}",
        }
        server = subprocess.Popen(
            [*command, "--backend-store-uri", f"sqlite:///{self.database}"],
            cwd=self.project.dir,
            env=self.project.env | quiet,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        server.url = f"http://127.0.0.1:{port}"
        try:
            eventually(lambda: server.poll() is not None or http(f"{server.url}/health")[0] == 200, 300)
            assert server.poll() is None, f"{self.program} did not start"
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    def settle(self, server):
        """It answers only once the spans are in its tables."""

    def spans(self):
        with closing(sqlite3.connect(self.database)) as database:
            return database.execute("select count(*) from spans").fetchone()[0]

    def megabytes(self):
        with closing(sqlite3.connect(self.database)) as database:
            database.execute("vacuum")
        return megabytes(self.database)


def statistics_of(server):
    """The fields of /proc/PID/stat after the name, for each process of the server's session."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int((fields := path.read_text().rpartition(")")[2].split())[3]) == server.pid:
                yield [*fields, path.parent]


def memory_of(server):
    """Resident bytes: summed over its processes, and with each page that they share counted once."""
    summed = proportional = 0
    for *_, folder in statistics_of(server):
        with suppress(OSError, KeyError):
            lines = map(str.split, (folder / "smaps_rollup").read_text().splitlines())
            sizes = {name: size for name, size, *_ in lines}
            summed, proportional = summed + int(sizes["Rss:"]), proportional + int(sizes["Pss:"])
    return summed * 1024, proportional * 1024


def peaks(samples):
    return [max(column) / 1e6 for column in zip(*samples, strict=True)]


def cpu_seconds(server):
    return sum(int(ticks) for each in statistics_of(server) for ticks in each[11:15]) / os.sysconf(
        "SC_CLK_TCK"
    )


@contextmanager
def memory_samples(server):
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.05):
            samples.append(memory_of(server))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def send(server, requests):
    for body in requests:
        while (status := http(f"{server.url}/v1/traces", body, HEADERS)[0]) == 503:
            time.sleep(1)
        assert status == 200, status


def measure(subject, style, runs):
    warming, last = (list(load.requests(style, load.AGENTS, seed=seed)) for seed in (2, 3))
    requests = list(load.requests(style, runs))
    with subject.running() as server, memory_samples(server) as samples:
        send(server, warming)  # so that neither pays for what it imports on first use
        subject.settle(server)
        before = cpu_seconds(server)
        send(server, requests)
        subject.settle(server)
        rate = runs * SPANS_PER_RUN / (cpu_seconds(server) - before)
        assert subject.spans() == (runs + load.AGENTS) * SPANS_PER_RUN
        send(server, last)
        os.killpg(server.pid, signal.SIGKILL)
    lost = (runs + 2 * load.AGENTS) * SPANS_PER_RUN - subject.spans()
    raw = sum(map(len, warming + requests + last)) / 1e6
    return Figures(rate, subject.megabytes() / raw, lost, *peaks(samples))


def endure(subject, runs):
    """CPU, disk and memory under both styles and a query after each, for long enough that it compacts."""
    rounds, raw = -(-LONG_RUNS // (2 * runs)), 0
    loads = [list(load.requests(style, runs)) for style in STYLES]
    with subject.running() as server, memory_samples(server) as samples:
        before = cpu_seconds(server)
        for requests in loads * rounds:
            send(server, map(with_ids_changed(), requests))
            raw += sum(map(len, requests)) / 1e6
            subject.project.json("sql", "from steps limit 1", env={"AGENT_REPLAY_SERVER": server.url})
        subject.settle(server)
        spent = cpu_seconds(server) - before
    sent = len(loads) * rounds * runs * SPANS_PER_RUN
    return Figures(sent / spent, subject.megabytes() / raw, sent - subject.spans(), *peaks(samples))


def with_ids_changed():
    """The load's text runs out, so it is sent again as other traces."""
    ids = defaultdict(lambda: os.urandom(16))

    def changed(body):
        request = load.ExportTraceServiceRequest.FromString(body)
        for span in request.resource_spans[0].scope_spans[0].spans:
            span.trace_id = ids[span.trace_id]
        return request.SerializeToString()

    return changed


def protection(runs):
    """What encryption and redaction add. Redaction has no switch, so the baseline has it patched out."""

    def rate(style, *, protected):
        with scratch_project() as project:
            if protected:
                project.env["AGENT_REPLAY_KEY"] = project.cli("keygen").stdout.strip()
            else:
                project.write("site/sitecustomize.py", UNREDACTED)
                project.env["PYTHONPATH"] = str(project.dir / "site")
            return measure(Ours(project), style, runs).rate

    missed = 0
    for style in STYLES:
        ratio = median(rate(style, protected=False) / rate(style, protected=True) for _ in range(3))
        missed += report(f"{style}: CPU when encrypted and redacted, over neither", ratio, target=1.5)
    return bool(missed)


def show(name, figures, *, targets):
    limits = Figures(None, 0.15, 0, 400, None) if targets else [None] * 5
    labels = "spans per CPU-second", "disk over raw OTLP", "spans lost", "peak memory", "shared pages once"
    rows = zip(labels, figures, ("", "x", "", " MB", " MB"), limits, strict=True)
    return sum(report(f"  {name}: {label}", value, unit, limit) for label, value, unit, limit in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument(
        "--mlflow", metavar="PATH", help="the mlflow command; without it, only ours is measured"
    )
    parser.add_argument("--protection", action="store_true", help="measure encryption and redaction instead")
    arguments = parser.parse_args()
    heading()
    if arguments.protection:
        return protection(arguments.runs)
    missed = 0
    for style in STYLES:
        print(f"{style}: {arguments.runs * SPANS_PER_RUN:,} spans, durable and queryable")
        with scratch_project() as project:
            ours = measure(Ours(project), style, arguments.runs)
            missed += show(Ours.name, ours, targets=True)
            if arguments.mlflow:
                theirs = measure(MLflow(project, arguments.mlflow), style, arguments.runs)
                show(MLflow.name, theirs, targets=False)
                missed += report("  CPU for a span, over MLflow's", theirs.rate / ours.rate, target=0.25)
    print(f"both: {LONG_RUNS * SPANS_PER_RUN:,} spans or more, with queries and compaction")
    with scratch_project() as project:
        missed += show(Ours.name, endure(Ours(project), arguments.runs), targets=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
