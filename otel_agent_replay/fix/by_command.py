"""Has the user's own coding agent make each candidate, in a copy of the project."""

import os
import shlex
import shutil

from .. import config
from ..edits.git import REPOSITORY_VARIABLES
from ..errors import AgentReplayError
from ..export.run_files import export
from ..launcher.child import run_child
from ..model.verdict import Verdict
from . import brief
from .candidate import Candidate, UnusableCandidate, as_bytes
from .scratch import ScratchCopy
from .shown_files import ShownFiles

_REAL_STORE = tuple(
    f"AGENT_REPLAY_{name}" for name in ("SERVER", "TOKEN", "STORE", "CATALOG", "KEY", "KEY_FILE")
)
_FORGE_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN")


class CommandFixer:
    def __init__(
        self,
        command: str,
        failure: str,
        shown: ShownFiles,
        run_name: str,
        agent: list[str],
        scratch: str,
        pr: bool,
    ) -> None:
        """`agent` is the command that starts the agent, if one does."""
        self._command, self._shown, self._run_name = command, shown, run_name
        # The same path for every attempt, by which coding agents find their last conversation.
        self._place = os.path.join(scratch, "work")
        self._bundle = os.path.join(self._place, "run.bundle")
        self._hidden = {*_REAL_STORE, *REPOSITORY_VARIABLES, *(_FORGE_TOKENS if pr else ()), "OLDPWD"}
        how = "Edit the files in the current folder, which is a fresh copy of the project. Then exit."
        how += f"\nTo read a step in full: agent-replay show {shlex.quote(self._bundle)} --step N"
        if agent:
            check = ["agent-replay", "verify", self._bundle, "--", *agent]
            how += f"\nTo check your change: {shown.redactor.text(shlex.join(check))}"
        self._parts = [brief.TASK, how, failure]

    def propose(self) -> Candidate:
        project, told = os.path.join(self._place, "project"), os.path.join(self._place, "failure.md")
        os.makedirs(self._place, exist_ok=True)
        try:
            copy = ScratchCopy(self._shown.folder, project)
            export(self._run_name, self._bundle, "bundle")
            with open(told, "wb") as file:
                file.write(as_bytes("\n\n".join(self._parts) + "\n"))
            code = self._run(project, told)
            candidate = copy.changes()
        finally:
            shutil.rmtree(self._place, ignore_errors=True)
        if code in (126, 127) and not candidate.changes:
            raise AgentReplayError(
                f"The shell could not run `{self._command}` (exit code {code}). Check it and your PATH."
            )
        if code and not candidate.changes:
            raise UnusableCandidate(f"The command exited with code {code}, and changed no file.")
        return candidate

    def hear(self, verdict: Verdict, patch: str) -> None:
        self._parts.append(brief.attempt(verdict, patch, self._shown))

    def _run(self, project: str, told: str) -> int:
        environment = {name: value for name, value in os.environ.items() if name not in self._hidden} | {
            "AGENT_REPLAY_HOME": os.path.join(self._place, "store"),
            **config.without_cluster(),
            "AGENT_REPLAY_FAILURE": told,
            "GIT_CEILING_DIRECTORIES": os.path.realpath(self._place),
        }
        start = 'cd "$1" && unset OLDPWD && exec /bin/sh -c "$2" < "$AGENT_REPLAY_FAILURE"'
        command = ["/bin/sh", "-c", start, "sh", project, self._command]
        ended = run_child(command, environment, stdout_to_stderr=True)
        if ended.received:
            raise KeyboardInterrupt
        return ended.code
