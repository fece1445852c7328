"""Runs git. Nothing here writes to the user's repository, not even to refresh its index."""

import os
import re
import subprocess

from ..errors import AgentReplayError

REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_TIMEOUT_SECONDS = 300


class Git:
    """Runs git in one folder, with extra environment variables.

    Calling it raises if git fails. The query methods return an empty result instead, so that they
    work in a folder that is in no repository, or on a machine that has no git.
    """

    def __init__(self, folder: str, **variables: str) -> None:
        self.folder = folder
        self._environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **variables}

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        """Run a command with the given stdin, and return its output without the last line end."""
        return os.fsdecode(self._run(arguments, stdin)).removesuffix("\n")

    def maybe(self, *arguments: str, stdin: bytes = b"") -> str | None:
        """Run a command, and return None if it fails."""
        try:
            return self(*arguments, stdin=stdin)
        except AgentReplayError:
            return None

    def commit(self, revision: str) -> str | None:
        """Return the id of the commit that a revision names."""
        return self.maybe("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def is_ancestor(self, commit: str, *, of: str = "HEAD") -> bool:
        return self.maybe("merge-base", "--is-ancestor", commit, of) is not None

    def files(self, *options: str) -> set[str]:
        """Return what `git ls-files` lists in the whole repository, as paths that go through our folder."""
        names = _split(self.maybe("--literal-pathspecs", "ls-files", "-z", *options, "--", self._to_top()))
        return {os.path.normpath(os.path.join(self.folder, name)) for name in names}

    def ignored(self, names: list[str]) -> set[str]:
        """Return those of the names that git ignores."""
        if not names:
            return set()
        return set(_split(self.maybe("check-ignore", "-z", "--stdin", stdin=os.fsencode("\0".join(names)))))

    def changed_since(self, commit: str) -> dict[str, bytes | None]:
        """Return each file that differs from a commit, with its content then, or None if it did not exist."""
        top = self._to_top()
        names = _split(self.maybe("-C", top, "diff", "--name-only", "--no-renames", "-z", commit, "--"))
        return {
            os.path.normpath(os.path.join(self.folder, top, name)): self._blob(commit, name) for name in names
        }

    def _blob(self, commit: str, name: str) -> bytes | None:
        try:
            return self._run(("cat-file", "blob", f"{commit}:{name}"))
        except AgentReplayError:
            return None

    def _to_top(self) -> str:
        """Return the relative path from our folder to the top of the repository."""
        return self.maybe("rev-parse", "--show-cdup") or os.curdir

    def _run(self, arguments: tuple[str, ...], stdin: bytes = b"") -> bytes:
        try:
            process = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                env=self._environment,
                input=stdin,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except OSError as error:
            raise AgentReplayError(f"git cannot be run ({error.strerror}). Install it, or use -o.") from None
        except ValueError as error:  # a NUL in an argument, which a forged recording can supply
            raise AgentReplayError(f"`git {arguments[0]}` cannot be run: {error}.") from None
        except subprocess.TimeoutExpired:
            raise AgentReplayError(
                f"`git {arguments[0]}` took over {_TIMEOUT_SECONDS} s. Check the remote."
            ) from None
        if process.returncode:
            # A remote's URL may hold a password.
            message = re.sub(r"://[^/\s]*@", "://", process.stderr.decode(errors="replace").strip())
            raise AgentReplayError(f"`git {arguments[0]}` failed:\n{message[-1500:]}")
        return process.stdout


def _split(output: str | None) -> list[str]:
    """Return the names in the output of a command that was given -z."""
    return [name for name in (output or "").split("\0") if name]
