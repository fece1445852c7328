"""A 200-turn conversation: CPU over the bare agent, and bytes stored, beside vcrpy and reeltime.

Usage: python benchmarks/conversation.py [ROUNDS]. Exits 1 where a target is missed.
"""

import shutil
import sys

from measuring import heading, megabytes, ratio, report, scratch_project

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9
PEER_ROUNDS = max(ROUNDS // 3, 1)


def ours(project, bare):
    def record():
        project.cli("run", "chat.py", 200)

    def replay():
        project.offline("replay", "last")

    def start_again():
        shutil.rmtree(project.home, ignore_errors=True)

    start_again(), record(), replay()  # compiles bytecode
    missed = report("agent-replay: record", ratio(record, bare, ROUNDS, start_again), target=1.2)
    report("agent-replay: spool, before any reader", megabytes(project.home), " MB")
    missed |= report("agent-replay: replay, just after recording", ratio(replay, bare, ROUNDS), target=1.1)
    start_again(), record(), project.cli("compact")
    missed |= report("agent-replay: stored", megabytes(project.home), " MB", 1.5)
    return missed | report(
        "agent-replay: replay, from the compacted store", ratio(replay, bare, ROUNDS), target=1.1
    )


def peer(project, bare, name, record, replay, stored):
    def start_again():
        shutil.rmtree(stored, ignore_errors=True) if stored.is_dir() else stored.unlink(missing_ok=True)

    report(f"{name}: record", ratio(lambda: project.shell(*record), bare, PEER_ROUNDS, start_again))
    report(f"{name}: stored", megabytes(stored), " MB")
    report(f"{name}: replay", ratio(lambda: project.shell(*replay), bare, PEER_ROUNDS))


def main():
    heading()
    with scratch_project() as project:

        def bare():
            project.shell("python", "chat.py", 200)

        missed = ours(project, bare)
        vcr = "python", "with_vcr.py"
        peer(project, bare, "vcrpy", (*vcr, "all", 200), (*vcr, "none", 200), project.dir / "cassette.yaml")
        tape = ("tape", "run", "python", "chat.py", 200), ("tape", "replay", "last")
        peer(project, bare, "reeltime", *tape, project.dir / ".tape")
        start = ratio(lambda: project.cli("--help"), lambda: project.shell("python", "-c", "pass"), 31)
        return missed | report("agent-replay --help, over a bare Python start", start, target=4)


sys.exit(main())
