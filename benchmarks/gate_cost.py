"""For `gate.py`: what `verify` costs over a replay, and a suite over its runs one by one."""

import shutil
import time

from measuring import ratio, report, scratch_project

BUG, FIX = "print(history[-1]['length'])", "print(history[-1].get('length'))"


def measure_cost(rounds, bundles):
    """Says whether a target was missed."""
    with scratch_project() as project:
        project.write("chat.py", project.read("chat.py"), BUG)
        missed = _one_run(project, rounds)
        return missed | (bool(bundles) and _suite(project, bundles))


def _one_run(project, rounds):
    project.write("old.py", project.read("chat.py"))
    run = project.record("chat.py", 20, code=1)["id"]
    project.edit("chat.py", BUG, FIX)

    def replay():
        project.offline("replay", run, "--", "python", "old.py", 20)

    def verify(code=0):
        project.offline("verify", run, code=code)

    def forget_red():
        shutil.rmtree(project.home / "proofs", ignore_errors=True)

    first = ratio(lambda: verify(code=3), replay, rounds, forget_red)
    missed = report("verify, the first time", first, target=2.2)
    project.offline("verify", run, "--accept")
    missed |= report("verify, repeated once the fix is accepted", ratio(verify, replay, rounds), target=1.3)
    project.edit("chat.py", FIX, BUG)
    return missed


def _suite(project, bundles):
    (project.dir / "runs").mkdir()
    for number in range(bundles):
        project.cli("run", "chat.py", 3, code=1)
        project.cli("export", "last", "-o", f"runs/{number}.bundle")
    project.edit("chat.py", BUG, FIX)
    command = "--", "python", "chat.py", 3
    project.offline("verify", "runs", "--accept", *command)
    singly = _wall(lambda: [project.offline("verify", f"runs/{n}.bundle", *command) for n in range(bundles)])
    together = _wall(lambda: project.offline("verify", "runs", *command))
    return report(f"{bundles} bundles at once, over one by one (wall time)", together / singly, target=0.6)


def _wall(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started
