"""What webhooks cost: a collector's ingest beside slow and dead receivers, and the exit of `run`. Linux only.

    python benchmarks/alerts.py [--runs 600] [--rounds 3]

One run in three fails, each in a way of its own, so that no alert is folded into another.
"""

import argparse
import statistics
import subprocess
import sys
import time

from measuring import heading, ratio, report, scratch_project
from support.alerts import failure
from support.exports import PROTOBUF
from support.project import eventually, free_port, http
from support.traces import chat, said

from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

RUNS_PER_REQUEST = 20


def requests(runs):
    def one(number):
        fine = chat(number, number + 1, [said("user", f"question {number} " * 300)], said("assistant", "Yes"))
        return [fine] if number % 3 else failure(f"agent{number}")

    return [
        otlp_protobuf.encode(
            [span for number in range(first, first + RUNS_PER_REQUEST) for span in one(number)]
        )
        for first in range(0, runs, RUNS_PER_REQUEST)
    ]


def cpu_seconds(server):
    return float(http(f"{server.url}/metrics")[1].rpartition(b"process_cpu_seconds_total ")[2].split()[0])


def ingest(runs, receiver):
    """The collector's CPU seconds, and the seconds until all was acknowledged and until all was assembled."""
    with scratch_project() as project:
        project.world.routes["/slow"] = lambda _: time.sleep(60)
        urls = {"slow": f"{project.world.url}/slow", "dead": f"http://127.0.0.1:{free_port()}/"}
        if receiver:
            project.cli("webhook", "add", urls[receiver])
        with project.collector(stderr=subprocess.DEVNULL) as server:
            for bodies in requests(RUNS_PER_REQUEST), requests(runs):  # the first only warms it up
                before, started = cpu_seconds(server), time.perf_counter()
                for body in bodies:
                    assert http(f"{server.url}/v1/traces", body, PROTOBUF)[0] == 200
                acknowledged = time.perf_counter() - started
                eventually(lambda: not any((project.home / "inbox").iterdir()), 600)
            return cpu_seconds(server) - before, acknowledged, time.perf_counter() - started


def exits(rounds):
    with scratch_project() as plain, scratch_project() as hooked:
        hooked.world.routes["/slow"] = lambda _: time.sleep(5)
        hooked.cli("webhook", "add", f"{hooked.world.url}/slow")
        for project in plain, hooked:
            project.write("fine.py", "pass")
            project.write("crash.py", "raise KeyError")
        cost = ratio(lambda: hooked.cli("run", "fine.py"), lambda: plain.cli("run", "fine.py"), 3 * rounds)
        report("run that succeeds: CPU with a webhook over none", cost)
        times = []
        for project in plain, hooked:
            started = time.perf_counter()
            project.cli("run", "crash.py", code=1)
            times.append(time.perf_counter() - started)
        hooked.cli("webhook", "remove", f"{hooked.world.url}/slow")
        time.sleep(5)  # for the courier to end
        return report("run that fails: exit delayed by a slow receiver", times[1] - times[0], "s", 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    heading()
    rounds = [
        {receiver: ingest(arguments.runs, receiver) for receiver in (None, "slow", "dead")}
        for _ in range(arguments.rounds)
    ]
    missed = False
    for receiver in "slow", "dead":
        for at, name in enumerate(["collector CPU", "time to acknowledge", "time to assemble"]):
            figure = statistics.median(each[receiver][at] / each[None][at] for each in rounds)
            missed |= report(f"{receiver} receiver over none: {name}", figure, target=None if at else 1.1)
    return int(exits(arguments.rounds) or missed)


if __name__ == "__main__":
    sys.exit(main())
