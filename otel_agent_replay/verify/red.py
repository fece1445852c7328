"""Red before green: shows that the old code fails, and remembers that it has been shown."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace

from .. import config
from ..attempts.result import AttemptResult
from ..attempts.runner import AttemptRunner
from ..attempts.target import ReplayTarget
from ..model.verdict import Divergence, DivergenceReason, RedProof, Verdict, VerdictKind
from ..replay.plan import Plan
from ..wire import files, store_key
from .code import CodeVersions

_UNRECORDED = "The failure depends on something that was not recorded. `agent-replay doctor` says what was."


class RedResult:
    def __init__(
        self, runner: AttemptRunner, code: CodeVersions, *, remembers: bool, with_earlier: bool
    ) -> None:
        self._runner, self._code = runner, code
        self.served: set[str] = set()  # failing tools that only the recording can make fail
        self._problem: str | None = None  # what the old code did, in the place of failing
        self._packages: list[str] = []  # that have changed, and may be why
        identity = (
            runner.target.run.trace_id,
            code.origin,
            runner.spec.commands,
            runner.spec.folder,
            with_earlier,
        )
        name = f"{identity[0]}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}"
        self._place = config.home(), f"proofs/{name}"
        self._path = os.path.join(*self._place) if remembers else None
        self.is_proved = False
        with suppress(OSError, ValueError):
            if self._path and (proof := files.read_if_exists(self._path)) is not None:
                self.is_proved, self.served = (
                    True,
                    set(store_key.decrypt_file(*self._place, proof).decode().split()),
                )

    @property
    def packages_changed(self) -> bool:
        return bool(self._packages)

    @property
    def refuses(self) -> bool:
        """Whether the old code did not fail, with nothing to explain it."""
        return self._problem is not None and not self._packages

    def overrules(self, verdict: Verdict) -> bool:
        """True if `mark` will take back a good verdict, since the old code did not fail either."""
        return self.refuses and verdict.verdict in (VerdictKind.PASSED, VerdictKind.CLEARED)

    def mark(self, verdict: Verdict) -> None:
        verdict.red = RedProof.PROVED if self.is_proved else RedProof.RECORDED
        if self.served:
            tool = min(self.served)
            verdict.notes.append(f"The old {tool} fails only as recorded, so it is answered unless edited.")
        if self.overrules(verdict):
            verdict.verdict = VerdictKind.DIVERGED
            verdict.summary = (
                f"The old code does not fail here, so no fix can be shown to work. {self._problem}"
            )
            verdict.divergence = Divergence(DivergenceReason.ENDING, verdict.summary, advice=_UNRECORDED)
        elif not (self.is_proved or self.refuses):
            changed = f"Packages have changed ({', '.join(self._packages[:5])})"
            why = changed if self._packages else "There is no old code to run (--base REF names it)"
            if not self._runner.target.capabilities.can_replace_code:
                why = "Old code cannot be run through the proxy"
            verdict.notes.append(f"{why}, so the recorded failure stands as red.")

    def note_proved(self, plan: Plan) -> None:
        assert plan.policy is not None
        self.is_proved, self.served, self._problem = True, plan.policy.served, None
        with suppress(OSError):
            if self._path:
                proof = store_key.encrypt_file(*self._place, " ".join(self.served).encode())
                with files.replacing(self._path) as file:
                    file.write(proof)

    def prove(self, plan: Plan, failing_tools: set[str]) -> None:
        """Under today's policy for tools, with the old source and the recording's surroundings."""
        assert plan.policy is not None and self._code.old is not None
        policy = replace(
            plan.policy, supplied=self._code.old, probes={}, known=None, fresh=set(), variables={}
        )
        policy = replace(policy, live=False, continuations=[], stubs={}, allowed=[], interrupts=True)
        # A tool may have failed by something unseen, or may not be able to run here.
        for served, changed in (set[str](), plan.changed), (failing_tools, []):
            result = self._runner.attempt_quietly(
                replace(plan, changed=changed, policy=replace(policy, served=served))
            )
            if (problem := _problem(result)) is None:
                self.note_proved(result.plan)
                return
            self._problem = self._problem or problem
            if not (failing_tools or plan.changed):
                break
        self._packages = _changed_packages(self._runner.target)


def _changed_packages(target: ReplayTarget) -> list[str]:
    from ..attempts.doctor import changed_packages

    found = changed_packages(target)
    return [each.name for each in found if each.recorded and each.today and each.name != "otel-agent-replay"]


def _problem(result: AttemptResult) -> str | None:
    if result.report.timeout:
        return "It ran out of time."
    found = result.divergence()
    if found and found.reason == DivergenceReason.ENDING:
        return f"It {result.ending()}."
    return found.summary if found else None
