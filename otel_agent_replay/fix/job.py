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
from ..verify.gate import CheckedRun, verify
from ..verify.history import attempts
from ..verify.options import AgentOutput, VerifyOptions
from ..verify.reports import markdown, truncate_middle
from . import prompt
from .candidate import Candidate, UnusableCandidate, patch_of
from .command_fixer import CommandFixer
from .model_fixer import ModelFixer
from .publisher import Publisher
from .shown_files import ShownFiles
from .verdict_inputs import VerdictInputs

_MAX_DESCRIPTION_CHARACTERS = 60_000  # GitHub's limit is 65,536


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

    def verify_baseline(self) -> FixAttempt:
        """Verify the unpatched code offline.

        This also shows that the run can be verified at all, before any model call is paid for.
        """
        options = self._request.options
        return self._verify(
            replace(options, go_live=False, keep=False, live=replace(options.live, allowed=[])), ""
        )

    def attempts(self, baseline: Verdict) -> Generator[FixAttempt, None, None]:
        """Yield attempts for as long as the caller asks. The fixer is told each verdict before the next."""
        failure = prompt.describe_failure(self.run, baseline, attempts(self.run.trace_id), self._shown)
        with tempfile.TemporaryDirectory(
            prefix=temporary.PREFIX, dir=temporary.parent_folder(), ignore_cleanup_errors=True
        ) as scratch:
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

    def publish(self, attempt: FixAttempt, *, accept_cleared: bool) -> str:
        """Open a pull request for an attempt, and return its URL."""
        assert self._publisher
        run, redact = self.run, self._shown.redactor.source
        failure_name = run.error.type if run.error else "a failed run"
        title = redact(" ".join(f"Fix {failure_name[:60]} in {run.agent[:60]} ({run.id})".split()))
        text = (
            f"Replay id: `{run.id}` (trace `{run.trace_id}`)\n\nVerdict: **{attempt.verdict.verdict}**\n\n"
            + markdown([replace(attempt.checked, name=run.id)], accept_cleared)
            + f"\nProposed by `agent-replay fix`. To check it again: `agent-replay verify {run.id}`\n"
        )
        return self._publisher.publish(
            attempt.patch, run.id, title, truncate_middle(redact(text), _MAX_DESCRIPTION_CHARACTERS)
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
            now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
            verdict = Verdict(
                self.run.trace_id, VerdictKind.FAILED, summary=f"No usable candidate. {reason}", time=now
            )
            return FixAttempt(CheckedRun(self._name, self.run.agent, verdict), verdict, "")
        attempt = self._verify(replace(self._request.options, patch=patch), patch)
        attempt.redacted_patch = self._shown.diff(patch)
        attempt.verdict.notes += candidate.notes
        inputs.check(went_live=self._request.options.go_live)
        return attempt

    def _verify(self, options: VerifyOptions, patch: str) -> FixAttempt:
        quiet_options = replace(options, output=AgentOutput.HELD)
        checked = verify(self._name, quiet_options, self._warn, self._confirm, self._budget)
        assert checked.verdict
        return FixAttempt(checked, checked.verdict, patch)
