"""The loop behind `fix`: asks for a candidate, verifies it, and feeds the verdict back."""

import os
import tempfile
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Protocol

from ..attempts.budget import Budget
from ..attempts.cost_limit import within_budget
from ..attempts.target import find
from ..backend.loader import assemble_run, is_file
from ..edits.sources import SOURCE_SUFFIXES, sources
from ..errors import AgentReplayError
from ..export.regression import command_of
from ..llm.client import connect
from ..model.verdict import Verdict, VerdictKind
from ..store import temporary
from ..store.audit.rows import time_text
from ..verify.gate import CheckedRun, verify
from ..verify.history import attempts
from ..verify.options import AgentOutput, VerifyOptions
from ..verify.reports import explain_verdict
from . import description, prompt
from .candidate import Candidate, UnusableCandidate, objection, patch_of
from .command_fixer import CommandFixer
from .model_fixer import ModelFixer
from .publisher import Publisher
from .regression_test import MadeTest, RegressionTest, repeated_flags
from .shown_files import ShownFiles
from .verdict_inputs import VerdictInputs


class Fixer(Protocol):
    """A source of candidates: a model or a coding agent."""

    def propose(self) -> Candidate: ...
    def add_feedback(self, verdict: Verdict, patch: str) -> None: ...


@dataclass(slots=True)
class FixRequest:
    """What the user asked `fix` to do. Exactly one of `model` and `command` is set."""

    run: str
    model: str | None
    command: str | None  # the shell command of a coding agent
    pr: bool
    options: VerifyOptions


@dataclass(slots=True)
class FixAttempt:
    """One candidate's patch and its verdict."""

    checked: CheckedRun
    verdict: Verdict
    patch: str  # empty if the candidate could not be used
    redacted_patch: str = ""

    @property
    def is_fix(self) -> bool:
        return objection(self.verdict) is None


class FixJob:
    """Makes and verifies the candidate fixes for one run."""

    def __init__(self, request: FixRequest, warn: Callable[[str], None], confirm: Callable[[str], bool]):
        self._request = request
        self._model = connect(request.model) if request.model else None
        self._warn, self._confirm = cache(warn), cache(confirm)  # cached, so that attempts do not repeat them
        target = find(request.run)
        if not target.capabilities.can_replace_code:
            raise AgentReplayError(
                f"{target.run.id} was recorded through the proxy, so its code is not known and no patch "
                "can be checked. Edit it yourself, and run `agent-replay verify`."
            )
        self.run = assemble_run(target.loaded)
        # Resolve the name once, because `last` may refer to another run later.
        self._name = os.path.abspath(request.run) if is_file(request.run) else self.run.trace_id
        current_folder = request.options.folder
        self._folder = current_folder if request.options.command else target.folder(current_folder)
        self._budget = Budget(request.options.live.max_cost)  # shared by all the candidates
        self._sources = sources(target.host, self._folder)
        self._agent_command = request.options.command or command_of(target)
        fresh = [os.path.abspath(os.path.join(current_folder, path)) for path in request.options.fresh]
        self._shown = ShownFiles(
            self._folder, self.run, self._sources, command=self._agent_command, fresh=fresh
        )
        used_files = [source.today_path for source in self._sources]
        used_files += [os.path.abspath(os.path.join(self._folder, word)) for word in self._agent_command[1:]]
        used_files = [path for path in used_files if path.endswith(SOURCE_SUFFIXES)] + fresh
        self._publisher = Publisher(self._folder, used_files) if request.pr else None
        self._test = RegressionTest(self._name, target, self._folder, request.options) if request.pr else None
        if self._test and self._test.is_new:
            self._refuse_secrets_in(self._test)
        # The test's `python` is whichever runs pytest. Here, the recorded one has the agent's packages.
        self._local_command = list(self._agent_command)
        if self._local_command[:1] == ["python"] and target.interpreters:
            self._local_command[0] = target.executable(target.interpreters[0])

    def verify_baseline(self) -> FixAttempt:
        """Verify the unpatched code, offline at first.

        This also shows that the run can be verified at all, before any model call is paid for.
        """
        options = self._request.options
        offline = replace(options, go_live=False, keep=False, live=replace(options.live, allowed=[]))
        baseline = self._verify(offline, "")
        if options.go_live and baseline.is_fix and baseline.checked.suggests_live:
            return self._verify(options, "")  # it may still fail, past the end of the recording
        return baseline

    def attempts(self, baseline: Verdict) -> Generator[FixAttempt, None, None]:
        """Yield attempts for as long as the caller asks. The fixer is told each verdict before the next."""
        failure = prompt.describe_failure(self.run, baseline, attempts(self.run.trace_id), self._shown)
        with _scratch_folder() as scratch:
            fixer: Fixer
            if self._model:
                fixer = ModelFixer(within_budget(self._model, self._budget), failure, self._shown)
            else:
                command, pr = self._request.command or "", self._request.pr
                fixer = CommandFixer(
                    command, failure, self._shown, self._name, self._agent_command, scratch, pr=pr
                )
            while True:
                attempt = self._attempt(fixer)
                yield attempt
                fixer.add_feedback(attempt.verdict, attempt.redacted_patch)

    def publish(self, attempt: FixAttempt) -> str:
        """Open a pull request that holds an attempt's patch and its regression test, and return its URL."""
        assert self._publisher and self._test
        run = self.run
        with _scratch_folder() as scratch:
            made = self._test.make(attempt.checked, scratch)
            self._check_test(made, attempt.patch)
        failure_name = run.error.type if run.error else "a failed run"
        title = self.redact(" ".join(f"Fix {failure_name[:60]} in {run.agent[:60]} ({run.id})".split()))
        test_name = os.path.relpath(os.path.realpath(self._test.path), os.path.realpath(self._folder))
        text = description.describe(
            replace(attempt.checked, name=run.id), test_name, has_outcome=not made.needs_cleared
        )
        return self._publisher.publish(attempt.patch, made.files, run.id, title, self.redact(text))

    def redact(self, text: str) -> str:
        return self._shown.redactor.source(text)

    def redacted_flags(self, folder: str) -> list[str]:
        """Return the flags that a later `verify` in `folder` needs, without any secret."""
        options, redact = self._request.options, self._shown.redactor.value
        live = replace(
            options.live, variables=redact(options.live.variables), stubs=redact(options.live.stubs)
        )
        return repeated_flags(replace(options, live=live), folder)

    def _refuse_secrets_in(self, test: RegressionTest) -> None:
        redacted = [*self.redacted_flags(self._folder), *map(self.redact, test.command)]
        for word, shown in zip([*test.flags, *test.command], redacted, strict=True):
            if word != shown:
                raise AgentReplayError(
                    f"--pr would write {shown} into the regression test, and that seems to hold a secret. "
                    "Leave it out, or use -o."
                )

    def _check_test(self, made: MadeTest, patch: str) -> None:
        """Raise unless the patched code passes the new test offline, as it will have to in CI."""
        options = self._request.options
        offline = replace(
            options,
            command=options.command or self._local_command,
            folder=self._folder,
            fresh=[os.path.join(options.folder, path) for path in options.fresh],
            patch=patch,
            go_live=False,
            keep=False,
            live=replace(options.live, allowed=[], allow_reads=False, samples=None),
            output=AgentOutput.HELD,
        )
        verdict = verify(made.bundle, offline, lambda _: None, self._confirm).verdict
        assert verdict
        may_be_cleared = made.needs_cleared and verdict.verdict == VerdictKind.CLEARED
        if verdict.verdict != VerdictKind.PASSED and not may_be_cleared:
            raise AgentReplayError(
                "No request was opened, since the patch does not pass its own regression test offline. "
                f"Apply it, and check it with `agent-replay verify`.\n{explain_verdict(verdict)}"
            )

    def _attempt(self, fixer: Fixer) -> FixAttempt:
        """Get one candidate and verify it. An unusable candidate counts as a failed attempt."""
        inputs = VerdictInputs(self._name, [source.today_path for source in self._sources if source.today])
        try:
            try:
                candidate = fixer.propose()
            finally:
                inputs.check(restore=self._model is None)
            patch = patch_of(candidate, self._folder, self._name)
        except UnusableCandidate as reason:
            now = time_text(datetime.now(UTC))
            verdict = Verdict(
                self.run.trace_id, VerdictKind.FAILED, summary=f"No usable candidate. {reason}", time=now
            )
            return FixAttempt(CheckedRun(self._name, self.run.agent, verdict), verdict, "")
        # For a request, the outcome is offered and not kept: it goes only into the test's bundle.
        pr = self._request.pr
        attempt = self._verify(replace(self._request.options, patch=patch, accept=pr, offer=pr), patch)
        attempt.redacted_patch = self._shown.diff(patch)
        attempt.verdict.notes += candidate.notes
        inputs.check(went_live=self._request.options.go_live)
        return attempt

    def _verify(self, options: VerifyOptions, patch: str) -> FixAttempt:
        quiet_options = replace(options, output=AgentOutput.HELD)
        checked = verify(self._name, quiet_options, self._warn, self._confirm, self._budget)
        assert checked.verdict
        return FixAttempt(checked, checked.verdict, patch)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(
        prefix=temporary.PREFIX, dir=temporary.parent_folder(), ignore_cleanup_errors=True
    )
