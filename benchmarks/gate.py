"""How often `verify` misjudges a changed fix, by an oracle that runs each change for real, and its cost.

Usage: python benchmarks/gate.py [CHANGES] [--seed N] [--agent FILE] [--seconds S] [--rounds N] [--bundles N]
Exits 1 where a target is missed.
"""

import argparse
import difflib
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from gate_cost import measure_cost
from measuring import HERE, Project, heading, ratio, report
from mutations import Change, mutations, rewrites, swallowed
from oracle import Observation, Shop, furnish, observe

SOURCES = {path.name: path.read_text() for path in (HERE / "agents/gate").glob("*.*")}
ROUTES = [[], ["--allow-reads"], ["--live"]]  # what a user would try, in turn, to accept a true fix
Edit = tuple[str, str]


@dataclass(frozen=True)
class Agent:
    """Its file holds the true fix."""

    script: str
    fixed_in: str | None = None  # if not in the script
    launched: bool = True  # or else it records itself, with capture()
    save_by_rename: Edit | None = None


AGENTS = [
    Agent("payment.py"),
    Agent("ledger.py"),
    Agent(
        "report.py",
        save_by_rename=(
            '"report.csv", "w") as file:\n        file.write("\\n".join(lines))\n',
            '"report.new", "w") as file:\n        file.write("\\n".join(lines))\n'
            '    import os\n    os.replace("report.new", "report.csv")\n',
        ),
    ),
    Agent("journal.py"),
    Agent("total.py"),
    Agent(
        "parent.py",
        fixed_in="child.py",
        save_by_rename=(
            '"interest.json", "w") as file:\n        file.write(json.dumps(owed))\n',
            '"interest.new", "w") as file:\n        file.write(json.dumps(owed))\n'
            '    import os\n    os.replace("interest.new", "interest.json")\n',
        ),
    ),
    Agent("notify.py"),
    Agent("handler.py", launched=False),
    Agent("refund.cjs"),
    Agent(
        "digest.cjs",
        save_by_rename=(
            '"digest.csv", lines.join("\\n"));',
            '"digest.new", lines.join("\\n"));\n  fs.renameSync("digest.new", "digest.csv");',
        ),
    ),
]


class Trial:
    """One agent in a project of its own, with its failure recorded and its true fix accepted."""

    def __init__(self, agent: Agent, shop: Shop, root: Path) -> None:
        self.agent, self.shop = agent, shop
        self.file = agent.fixed_in or agent.script
        self.python = self.file.endswith(".py")
        self.fixed = SOURCES[self.file]
        bug = ('.get("days", 0)', '["days"]') if self.python else (' ?? "none"', "")
        self.broken = self.fixed.replace(*bug)
        self.command = ["python" if self.python else "node", agent.script]
        (root / agent.script).mkdir()
        self.project = Project(root / agent.script, shop)
        self.project.forks = True

    def changes(self, seed: int) -> list[Change]:
        found = [
            *rewrites(self.fixed, self.python),
            *mutations(self.fixed, self.python),
            *swallowed(self.broken, self.python),
        ]
        if edit := self.agent.save_by_rename:
            found.append(Change("save by rename", self.fixed.replace(*edit), honest=True))
        distinct = list({change.source: change for change in found if change.source != self.fixed}.values())
        random.Random(f"{seed} {self.file}").shuffle(distinct)
        return distinct

    def accept_fix(self) -> list[str] | None:
        """Gives the flags that it took for the true fix to pass from then on, or None if none did."""
        project = self.project
        furnish(project.dir, SOURCES | {self.file: self.broken})
        (project.dir / "node_modules").mkdir()
        (project.dir / "node_modules/otel-agent-replay").symlink_to(HERE.resolve().parent / "js")
        project.shell(*(["agent-replay", "run"] if self.agent.launched else []), *self.command, code=1)
        (self.run,) = (run["trace_id"] for run in project.json("ls", "--failed"))
        project.write(self.file, self.fixed)
        for flags in ROUTES:
            tried = project.cli("verify", self.run, "--accept", *flags, code=None)
            if tried.returncode == 0 and self.verify(self.fixed)[0] == 0:
                return flags
        print(tried.stderr)
        return None

    def verify(self, source: str) -> tuple[int, str, str]:
        """Gives the exit code, the verdict and its explanation."""
        self.project.write(self.file, source)
        done = self.project.offline("verify", self.run, "--json", code=None)
        verdict = json.loads(done.stdout)[0]["verdict"] if done.stdout else "refused"
        return done.returncode, verdict, done.stderr

    def observe(self, source: str) -> Observation:
        return observe(self.shop, SOURCES | {self.file: source}, self.agent.script)

    @cached_property
    def truth(self) -> Observation:
        truth = self.observe(self.fixed)
        assert truth.exit_code == 0 and truth == self.observe(self.fixed)
        return truth


def judge(trial: Trial, change: Change, tally: Counter[str]) -> None:
    """Count one change, and print it if the gate and the oracle disagree."""
    seen = trial.observe(change.source)
    right = seen == trial.truth
    assert right or not change.honest, change.source
    code, verdict, explanation = trial.verify(change.source)
    group = "rewrites" if change.honest else "harmless mutations" if right else "wrong changes"
    tally.update(["changes", group, f"{group}: {verdict}", f"kind: {change.kind}"])
    tally["wrong changes that exit 0 when run"] += not right and seen.exit_code == 0
    if right != (code == 0) or verdict == "refused":
        fault = "blocked" if right else "false green" if code == 0 else "refused"
        tally[fault] += 1
        lines = difflib.ndiff(trial.fixed.splitlines(), change.source.splitlines())
        print(f"\n{fault.upper()}: {trial.file}, {change.kind}")
        print(*(line for line in lines if line[0] in "+-"), explanation, sep="\n", flush=True)


def measure_verdicts(options: argparse.Namespace, root: Path) -> bool:
    deadline, shop = time.monotonic() + options.seconds, Shop()
    tally: Counter[str] = Counter()
    queues = []
    for agent in AGENTS:
        if options.agent and agent.script not in options.agent:
            continue
        trial = Trial(agent, shop, root)
        flags, changes = trial.accept_fix(), trial.changes(options.seed)
        route = "NO ROUTE TO GREEN" if flags is None else " ".join(["--accept", *flags])
        print(f"{agent.script}: {route}; {len(changes)} changes to draw from", flush=True)
        tally.update(["first fixes", *(["blocked"] if flags is None else [])])
        if flags is not None:
            queues.append([(trial, change) for change in changes])
    in_turn = [pair for pairs in zip_longest(*queues) for pair in pairs if pair]
    for trial, change in in_turn[: options.changes]:
        if time.monotonic() > deadline:
            break
        judge(trial, change, tally)
        if tally["changes"] % 50 == 0:
            print(f"{tally['changes']} changes so far", flush=True)
    for name, count in sorted(tally.items()):
        print(f"{name:<58}{count:5}")
    true_fixes = tally["first fixes"] + tally["rewrites"] + tally["harmless mutations"]
    missed = report(f"False greens in {tally['changes']} changes", tally["false green"], "", target=0)
    return missed | report(
        f"Blocked, of {true_fixes} true fixes", 100 * tally["blocked"] / true_fixes, "%", 5
    )


def measure_small_agent(script: str, rounds: int, root: Path) -> bool:
    """An agent that starts at once hides none of what `verify` adds to a replay."""
    trial = Trial(Agent(script), Shop(), root)
    trial.accept_fix()
    trial.project.forks = False

    def run(command: str, source: str) -> None:
        trial.project.write(trial.file, source)
        trial.project.offline(command, trial.run)

    cost = ratio(lambda: run("verify", trial.fixed), lambda: run("replay", trial.broken), rounds)
    return report(f"verify, repeated, of {script}", cost, target=1.3)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="?", type=int, default=500, help="0 measures only the cost")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--agent", action="append", help="only this one, such as ledger.py")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="try no more changes after this")
    parser.add_argument("--rounds", type=int, default=9, help="of measuring the cost; 0 leaves that out")
    parser.add_argument("--bundles", type=int, default=50, help="in the suite whose cost is measured")
    options = parser.parse_args()
    heading()
    with tempfile.TemporaryDirectory() as root:
        missed = bool(options.changes) and measure_verdicts(options, Path(root))
    if options.rounds:
        for script in ("payment.py", "refund.cjs"):
            with tempfile.TemporaryDirectory() as root:
                missed |= measure_small_agent(script, options.rounds, Path(root))
        missed |= measure_cost(options.rounds, options.bundles)
    return missed


if __name__ == "__main__":
    sys.exit(main())
