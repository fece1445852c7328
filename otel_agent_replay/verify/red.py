"""Shows that the old code fails ("red") before a fix may pass ("green"), and caches that proof."""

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
from .failure_place import has_recorded_error

_UNRECORDED_CAUSE = (
    "The failure depends on something that was not recorded. `agent-replay doctor` lists what was recorded."
)


class RedCheck:
    """Whether the old code has been shown to fail as recorded, and what that means for the verdict."""

    def __init__(
        self, runner: AttemptRunner, code: CodeVersions, *, use_cache: bool, with_earlier: bool
    ) -> None:
        """With `use_cache`, load an earlier proof for the same run, old code and command."""
        self._runner, self._code = runner, code
        self.served_tools: set[str] = set()  # tools that fail only when answered from the recording
        self._mismatch: str | None = None  # what the old code did, instead of failing as recorded
        self._changed_packages: list[str] = []  # these may explain a mismatch
        identity = (
            runner.target.run.trace_id,
            code.old_origin,
            runner.spec.commands,
            runner.spec.folder,
            with_earlier,
        )
        name = f"{identity[0]}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}"
        self._proof_location = config.home(), f"proofs/{name}"
        self._proof_path = os.path.join(*self._proof_location) if use_cache else None
        self.is_proved = False
        with suppress(OSError, ValueError):
            if self._proof_path and (proof := files.read_if_exists(self._proof_path)) is not None:
                self.served_tools = set(store_key.decrypt_file(*self._proof_location, proof).decode().split())
                self.is_proved = True

    @property
    def packages_changed(self) -> bool:
        return bool(self._changed_packages)

    @property
    def blocks_passing(self) -> bool:
        """True if the old code did not fail as recorded, and no changed package explains why."""
        return self._mismatch is not None and not self._changed_packages

    def overrules(self, verdict: Verdict) -> bool:
        """True if `apply_to` will take back a good verdict, since the old code did not fail either."""
        return self.blocks_passing and verdict.verdict in (VerdictKind.PASSED, VerdictKind.CLEARED)

    def apply_to(self, verdict: Verdict) -> None:
        """Set the verdict's `red` field, and overrule the verdict if the old code did not fail."""
        verdict.red = RedProof.PROVED if self.is_proved else RedProof.RECORDED
        verdict.may_accept &= not self.blocks_passing
        if self.overrules(verdict):
            verdict.verdict = VerdictKind.DIVERGED
            verdict.summary = (
                f"The old code does not fail here, so no fix can be shown to work. {self._mismatch}"
            )
            verdict.divergence = Divergence(
                DivergenceReason.ENDING, verdict.summary, advice=_UNRECORDED_CAUSE
            )
        elif not (self.is_proved or self.blocks_passing):
            if not self._runner.target.capabilities.can_replace_code:
                why = "Old code cannot be run through the proxy"
            elif self._changed_packages:
                why = f"Packages have changed ({', '.join(self._changed_packages[:5])})"
            else:
                why = "There is no old code to run (--base REF names it)"
            verdict.notes.append(f"{why}, so the recorded failure is taken as proof that the old code fails.")

    def record_proof(self, plan: Plan) -> None:
        """Note that the old code failed as recorded under `plan`, and try to cache that."""
        assert plan.policy is not None
        self.is_proved, self.served_tools, self._mismatch = True, plan.policy.served, None
        with suppress(OSError):
            if self._proof_path:
                proof = store_key.encrypt_file(*self._proof_location, " ".join(self.served_tools).encode())
                with files.replacing(self._proof_path) as file:
                    file.write(proof)

    def prove(self, plan: Plan, failing_tools: set[str]) -> None:
        """Run the old code with the recorded files and variables, and `plan`'s choice of tools."""
        assert plan.policy is not None and self._code.old_files is not None
        policy = replace(plan.policy, supplied=self._code.old_files, watch=None, fresh=set(), variables={})
        policy = replace(policy, live=False, continuations=[], stubs={}, allowed=[], allow_reads=False)
        policy.interrupts = not plan.rebuilt  # a trace may lack the call in which its run failed
        # First run the failing tools. If the failure does not come back, serve their recorded answers:
        # a tool may have failed for a reason that was not recorded, or may be unable to run here.
        for served in policy.served, policy.served | failing_tools:
            result = self._runner.attempt_quietly(replace(plan, policy=replace(policy, served=served)))
            if (mismatch := _mismatch(result)) is None:
                self.record_proof(result.plan)
                return
            self._mismatch = self._mismatch or mismatch
            if not failing_tools:
                break
        self._changed_packages = _changed_packages(self._runner.target)


def _changed_packages(target: ReplayTarget) -> list[str]:
    """Return the names of the packages, other than ours, whose version differs from the recorded one."""
    from ..attempts.doctor import changed_packages

    found = changed_packages(target)
    return [each.name for each in found if each.recorded and each.today and each.name != "otel-agent-replay"]


def _mismatch(result: AttemptResult) -> str | None:
    """Return a sentence that says how the attempt differs from the recording, or None if it does not."""
    if result.report.timeout:
        return "It ran out of time."
    divergence = result.divergence()
    if divergence and divergence.reason == DivergenceReason.ENDING:
        return None if result.plan.rebuilt and has_recorded_error(result) else f"It {result.ending()}."
    return divergence.summary if divergence else None
