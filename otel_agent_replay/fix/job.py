"""Asks for candidates and verifies each, until the gate opens."""

import os
import tempfile
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Protocol

from ..attempts.budget import Budget
from ..attempts.target import find
from ..backend.loader import assemble_run, is_file
from ..edits.sources import CODE, sources
from ..errors import AgentReplayError
from ..export.regression import command_of
from ..llm.client import connect
from ..model.verdict import Verdict, VerdictKind
from ..store import temporary
from ..verify.gate import CheckedRun, verify
from ..verify.history import attempts
from ..verify.options import AgentOutput, VerifyOptions
from ..verify.reports import cut, markdown
from . import brief
from .by_command import CommandFixer
from .by_model import ModelFixer
from .candidate import Candidate, UnusableCandidate, patch_of
from .evidence import Evidence
from .publisher import Publisher
from .shown_files import ShownFiles

_DESCRIPTION = 60_000  # GitHub takes 65,536 characters


class Fixer(Protocol):
    def propose(self) -> Candidate: ...
    def hear(self, verdict: Verdict, patch: str) -> None: ...


@dataclass(slots=True)
class FixRequest:
    run: str
    model: str | None
    command: str | None  # of a coding agent
    pr: bool
    options: VerifyOptions


@dataclass(slots=True)
class FixAttempt:
    checked: CheckedRun
    verdict: Verdict
    patch: str  # empty if the candidate could not be used
    shown: str = ""  # the patch without secrets


class FixJob:
    def __init__(self, request: FixRequest, warn: Callable[[str], None], confirm: Callable[[str], bool]):
        self._request = request
        self._model = connect(request.model) if request.model else None
        self._warn, self._confirm = cache(warn), cache(confirm)  # each is said once
        target = find(request.run)
        if not target.capabilities.can_replace_code:
            raise AgentReplayError(
                f"{target.run.id} was recorded through the proxy, so its code is not known and no patch "
                "can be checked. Edit it yourself, and run `agent-replay verify`."
            )
        self.run = assemble_run(target.loaded)
        # `last` may come to mean another run.
        self._name = os.path.abspath(request.run) if is_file(request.run) else self.run.trace_id
        here = request.options.folder
        self._folder = here if request.options.command else target.folder(here)
        self._budget = Budget(request.options.live.max_cost)  # for all the candidates together
        self._sources = sources(target.host, self._folder)
        self._agent = request.options.command or command_of(target)
        fresh = [os.path.abspath(os.path.join(here, path)) for path in request.options.fresh]
        self._shown = ShownFiles(self._folder, self.run, self._sources, self._agent, fresh)
        used = [source.today_path for source in self._sources]
        used += [os.path.abspath(os.path.join(self._folder, word)) for word in self._agent[1:]]
        used = [path for path in used if path.endswith(CODE)] + fresh
        self._publisher = Publisher(self._folder, used) if request.pr else None

    def today(self) -> FixAttempt:
        """The code as it is, offline. It also shows that the run can be verified, before anyone is paid."""
        options = self._request.options
        return self._verify(
            replace(options, go_live=False, keep=False, live=replace(options.live, allowed=[])), ""
        )

    def attempts(self, today: Verdict) -> Generator[FixAttempt, None, None]:
        """As many as are taken."""
        failure = brief.failure(self.run, today, attempts(self.run.trace_id), self._shown)
        with tempfile.TemporaryDirectory(
            prefix=temporary.PREFIX, dir=temporary.parent_folder(), ignore_cleanup_errors=True
        ) as scratch:
            fixer: Fixer
            if self._model:
                fixer = ModelFixer(self._model, failure, self._shown)
            else:
                command, pr = self._request.command or "", self._request.pr
                fixer = CommandFixer(command, failure, self._shown, self._name, self._agent, scratch, pr)
            while True:
                attempt = self._attempt(fixer)
                yield attempt
                fixer.hear(attempt.verdict, attempt.shown)

    def publish(self, attempt: FixAttempt, accept_cleared: bool) -> str:
        """Gives the address of the pull request."""
        assert self._publisher
        run, redact = self.run, self._shown.redactor.source
        what = run.error.type if run.error else "a failed run"
        title = redact(" ".join(f"Fix {what[:60]} in {run.agent[:60]} ({run.id})".split()))
        text = (
            f"Replay id: `{run.id}` (trace `{run.trace_id}`)\n\nVerdict: **{attempt.verdict.verdict}**\n\n"
            + markdown([replace(attempt.checked, name=run.id)], accept_cleared)
            + f"\nProposed by `agent-replay fix`. To check it again: `agent-replay verify {run.id}`\n"
        )
        return self._publisher.publish(attempt.patch, run.id, title, cut(redact(text), _DESCRIPTION))

    def _attempt(self, fixer: Fixer) -> FixAttempt:
        evidence = Evidence(self._name, [source.today_path for source in self._sources if source.today])
        try:
            try:
                candidate = fixer.propose()
            finally:
                evidence.check(restore=self._model is None)
            patch = patch_of(candidate, self._folder, self._name)
        except UnusableCandidate as reason:
            now = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
            verdict = Verdict(
                self.run.trace_id, VerdictKind.FAILED, summary=f"No usable candidate. {reason}", time=now
            )
            return FixAttempt(CheckedRun(self._name, self.run.agent, verdict), verdict, "")
        attempt = self._verify(replace(self._request.options, patch=patch), patch)
        attempt.shown = self._shown.diff(patch)
        attempt.verdict.notes += candidate.notes
        evidence.check(went_live=self._request.options.go_live)
        return attempt

    def _verify(self, options: VerifyOptions, patch: str) -> FixAttempt:
        held = replace(options, output=AgentOutput.HELD)
        checked = verify(self._name, held, self._warn, self._confirm, self._budget)
        assert checked.verdict
        return FixAttempt(checked, checked.verdict, patch)
