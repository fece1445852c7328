"""Gets candidate fixes from the user's own coding agent, which works in a copy of the project."""

import hashlib
import os
import shlex
import shutil

from .. import config
from ..config.limits import MIB, PATCH_BYTES, SCRATCH_BYTES, SCRATCH_FILES
from ..edits.git import REPOSITORY_VARIABLES, Git
from ..errors import AgentReplayError
from ..export.run_files import export
from ..launcher.child import run_child
from ..model.verdict import Verdict
from . import prompt
from .candidate import Candidate, UnusableCandidate, as_bytes, read_file
from .project_files import project_files
from .shown_files import ShownFiles

_STORE_VARIABLES = tuple(
    f"AGENT_REPLAY_{name}" for name in ("SERVER", "TOKEN", "STORE", "CATALOG", "KEY", "KEY_FILE")
)
_FORGE_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN")


_TEMPORARY_SUFFIXES = (".bak", ".orig", ".rej", ".swp", ".log", ".tmp", "~")
_CODING_AGENT_PREFIXES = (".aider", ".claude", ".codex", ".cursor", ".gemini", ".opencode")


class CommandFixer:
    """Runs a shell command in a fresh copy of the project, and takes its changes as the candidate."""

    def __init__(
        self,
        command: str,
        failure: str,
        shown: ShownFiles,
        run_name: str,
        agent_command: list[str],
        scratch: str,
        *,
        pr: bool,
    ) -> None:
        """`agent_command` starts the agent under repair. It is empty if no command does."""
        self._command, self._shown, self._run_name = command, shown, run_name
        # Every attempt uses the same path, because coding agents find their last conversation by it.
        self._work_folder = os.path.join(scratch, "work")
        self._bundle = os.path.join(self._work_folder, "run.bundle")
        self._hidden_variables = {
            *_STORE_VARIABLES,
            *REPOSITORY_VARIABLES,
            *(_FORGE_TOKENS if pr else ()),
            "OLDPWD",
        }
        instructions = (
            "Edit the files in the current folder, which is a fresh copy of the project. Then exit."
        )
        instructions += f"\nTo read a step in full: agent-replay show {shlex.quote(self._bundle)} --step N"
        if agent_command:
            check = ["agent-replay", "verify", self._bundle, "--", *agent_command]
            instructions += f"\nTo check your change: {shown.redactor.text(shlex.join(check))}"
            instructions += (
                "\nYou are done at `passed`, or at `cleared` if the error is not just caught and no work is "
                "left out. Do not use --accept."
            )
        self._prompt_sections = [prompt.TASK, instructions, failure]

    def propose(self) -> Candidate:
        project, prompt_path = (
            os.path.join(self._work_folder, "project"),
            os.path.join(self._work_folder, "failure.md"),
        )
        os.makedirs(self._work_folder, exist_ok=True)
        try:
            copy = ScratchCopy(self._shown.folder, project)
            export(self._run_name, self._bundle, "bundle")
            with open(prompt_path, "wb") as file:
                file.write(as_bytes("\n\n".join(self._prompt_sections) + "\n"))
            code = self._run(project, prompt_path)
            candidate = copy.changes()
        finally:
            shutil.rmtree(self._work_folder, ignore_errors=True)
        # The shell's exit codes for "not executable" and "not found".
        if code in (126, 127) and not candidate.changes:
            raise AgentReplayError(
                f"The shell could not run `{self._command}` (exit code {code}). Check it and your PATH."
            )
        if code and not candidate.changes:
            raise UnusableCandidate(f"The command exited with code {code}, and changed no file.")
        return candidate

    def add_feedback(self, verdict: Verdict, patch: str) -> None:
        self._prompt_sections.append(prompt.describe_attempt(verdict, patch, self._shown))

    def _run(self, project: str, prompt_path: str) -> int:
        """Run the coding agent with the prompt on its stdin, and return its exit code."""
        environment = {
            name: value for name, value in os.environ.items() if name not in self._hidden_variables
        } | {
            "AGENT_REPLAY_HOME": os.path.join(self._work_folder, "store"),
            **config.without_cluster(),
            config.server.variable: "",  # which also overrides the config file
            "AGENT_REPLAY_FAILURE": prompt_path,
            "GIT_CEILING_DIRECTORIES": os.path.realpath(self._work_folder),
        }
        script = 'cd "$1" && unset OLDPWD && exec /bin/sh -c "$2" < "$AGENT_REPLAY_FAILURE"'
        command = ["/bin/sh", "-c", script, "sh", project, self._command]
        result = run_child(command, environment, stdout_to_stderr=True)
        if result.received:
            raise KeyboardInterrupt
        return result.code


class ScratchCopy:
    """A copy of the project for a coding agent to edit."""

    def __init__(self, folder: str, copy_folder: str) -> None:
        self._folder, self._copy_folder = folder, copy_folder
        self._digests: dict[str, bytes] = {}
        for entry in self._files_to_copy():
            name = os.path.relpath(entry.path, folder)
            target = os.path.join(copy_folder, name)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if entry.is_symlink():
                self._copy_link(entry.path, target)
            elif os.access(entry.path, os.R_OK):
                shutil.copy2(entry.path, target)
                self._digests[name] = _digest(target)
        os.makedirs(copy_folder, exist_ok=True)

    def changes(self) -> Candidate:
        """Return what was edited, added or deleted in the copy, without temporary or ignored files."""
        entries = [entry for entry in project_files(self._copy_folder) if not entry.is_symlink()]
        current = {os.path.relpath(entry.path, self._copy_folder): entry.path for entry in entries}
        new = [name for name in current if name not in self._digests]
        new = [
            name
            for name in new
            if not (name.endswith(_TEMPORARY_SUFFIXES) or name.startswith(_CODING_AGENT_PREFIXES))
        ]
        ignored = Git(self._folder).ignored(new)
        edited = [
            name
            for name, digest in self._digests.items()
            if name not in current or _digest(current[name]) != digest
        ]
        candidate = Candidate({})
        for name in [*edited, *(name for name in new if name not in ignored)]:
            path = os.path.join(self._folder, name)
            if (_digest(path) if os.path.isfile(path) else None) != self._digests.get(name):
                raise AgentReplayError(
                    f"{path} changed while the coding agent was changing its copy. Run `fix` again."
                )
            if name in current and os.path.getsize(current[name]) > PATCH_BYTES:
                candidate.notes.append(f"{name} was left out, since it is over {PATCH_BYTES // MIB} MiB.")
            else:
                candidate.changes[path] = read_file(current[name]) if name in current else None
        return candidate

    def _files_to_copy(self) -> list[os.DirEntry[str]]:
        """Return the files to copy. Raises if the project is too large."""
        entries, size = [], 0
        for entry in project_files(self._folder, exclude=os.path.dirname(self._copy_folder)):
            entries.append(entry)
            size += entry.stat(follow_symlinks=False).st_size
            if len(entries) > SCRATCH_FILES or size > SCRATCH_BYTES:
                raise AgentReplayError(
                    f"{self._folder} is too large to copy: it has over {SCRATCH_FILES:,} files or "
                    f"{SCRATCH_BYTES // MIB:,} MiB. Put a file named CACHEDIR.TAG in each folder to leave "
                    "out, or use --model."
                )
        return entries

    def _copy_link(self, path: str, target: str) -> None:
        """Copy a symbolic link, unless it leads out of the project, where a write would follow it."""
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(self._folder))
        if name.split(os.sep)[0] != "..":
            os.symlink(
                os.path.relpath(os.path.join(self._copy_folder, name), os.path.dirname(target)), target
            )


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
