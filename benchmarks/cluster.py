"""A store on S3 and Postgres: a collector's CPU beside that on a local disk, and requests for a read.

    python benchmarks/cluster.py [ingest | fetch]

It starts SeaweedFS and PostgreSQL, which must be on PATH. Exits 1 where a target is missed. Linux only.
"""

import argparse
import os
import random
import sys
import time
from datetime import UTC, datetime
from statistics import median
from unittest.mock import patch

import load
from measuring import heading, report, scratch_project, server_cpu
from support.counting import CountingProxy
from support.project import eventually, http
from support.servers import Servers, missing
from support.traces import SECOND, START, chat, said, span

import collector
from otel_agent_replay.backend.catch_up import catch_up
from otel_agent_replay.store.store import Store
from otel_agent_replay.store.writes.intake import store_spans

ROUNDS, INGESTED = 3, 200
RUNS, BATCH, DAYS, SAMPLES = 100_000, 2000, 28, 5
chance = random.Random(1)


def spent(style, shared=None):
    """CPU seconds to make the load durable and queryable: the collector's, and those of the two servers."""
    servers = [shared.objects, shared.postgres] if shared else []
    warming, requests = list(load.requests(style, load.AGENTS, seed=2)), list(load.requests(style, INGESTED))
    with scratch_project() as project:
        project.env |= shared.env if shared else {}
        subject = collector.Ours(project)

        def cpu_after(bodies):
            collector.send(server, bodies)
            while shared.keys("inbox/") if shared else any((project.home / "inbox").iterdir()):
                time.sleep(0.5)
            time.sleep(1)  # for the end of that pass
            return collector.cpu_seconds(server), sum(server_cpu(each.process.pid) for each in servers)

        with subject.running() as server:
            before, after = cpu_after(warming), cpu_after(requests)
        assert subject.spans() == (INGESTED + load.AGENTS) * collector.SPANS_PER_RUN
    return after[0] - before[0], after[1] - before[1]


def ingest(servers):
    missed, spans = 0, INGESTED * collector.SPANS_PER_RUN
    for style in collector.STYLES:
        pairs = [(spent(style)[0], *spent(style, servers.new_store())) for _ in range(ROUNDS)]
        print(f"{style}: {spans:,} spans, durable and queryable")
        report("  spans per CPU-second, on a local disk", median(spans / disk for disk, *_ in pairs), "")
        report("  spans per CPU-second, on S3", median(spans / own for _, own, _ in pairs), "")
        ratio = median(disk / own for disk, own, _ in pairs)
        report(f"  S3 over local disk (target 0.6x or more{', MISSED' * (ratio < 0.6)})", ratio)
        report("  the same, with SeaweedFS's and Postgres's CPU", median(d / (a + b) for d, a, b in pairs))
        missed += ratio < 0.6
    return missed


def run(start):
    root = span("invoke_agent", start, start + 2, {"gen_ai.operation.name": "invoke_agent"})
    root.trace_id = chance.randbytes(16).hex()
    question = [said("user", f"Question {root.trace_id}")]
    return [root, chat(start, start + 1, question, said("assistant", "Answer"), root.trace_id, parent=root)]


def fill(project, first):
    """As collectors would leave it, with no `compact`. Gives some of its trace ids."""
    ids = []
    with patch.dict(os.environ, project.env), Store(str(project.home)) as store:
        for done in range(0, RUNS, BATCH):
            starts = (first + number * DAYS * 86_400 / RUNS for number in range(done, done + BATCH))
            ids += store_spans(store, [each for start in starts for each in run(start - START / SECOND)])
            catch_up(store)
    assert len(ids) == RUNS
    return chance.sample(ids, SAMPLES)


def fetch(servers):
    shared, first, missed = servers.new_store(), time.time() - DAYS * 86_400, 0
    with scratch_project() as project, CountingProxy(servers.objects.url) as proxy:
        project.env |= shared.env
        ids = fill(project, first)
        project.env["AWS_ENDPOINT_URL"] = proxy.url
        [(segments,)] = shared.sql("SELECT count(*) FROM segments")
        print(f"Object requests among {RUNS:,} runs of {DAYS} days, in {segments} segments")

        def requests(*command, rows=None):
            with proxy.counting() as counted:
                answer = project.json(*command)
            assert answer == [{"n": rows}] if rows else answer
            return len(counted)

        count = "select count(*) as n from"
        missed += report("  show TRACE_ID, at most", max(requests("show", key) for key in ids), "", 20)
        by_id = (requests("sql", f"{count} spans where trace_id = '{key}'", rows=2) for key in ids)
        missed += report("  SQL on one trace's spans, at most", max(by_id), "", 20)
        since, until = (datetime.fromtimestamp(first + day * 86_400, UTC).isoformat() for day in (10, 11))
        report("  ls of 24 hours", requests("ls", "--since", since, "--until", until), "")
        report("  SQL on every run", requests("sql", f"{count} runs", rows=RUNS), "")
        with project.collector() as server, proxy.counting() as counted:
            eventually(lambda: counted)
            counted.clear()
            assert http(f"{server.url}/api/v1/runs/{ids[0]}")[0] == 200
            missed += report("  one run over the API, with the collector's own", len(counted), "", 20)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["ingest", "fetch"])
    part = parser.parse_args().part
    if reason := missing():
        return f"This {reason}."
    heading()
    with Servers() as servers:
        return bool(sum(each(servers) for each in (ingest, fetch) if part in (None, each.__name__)))


sys.exit(main())
