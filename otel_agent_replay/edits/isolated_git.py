"""Runs git without letting it write to the user's repository."""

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
_SECONDS = 300


class Git:
    def __init__(self, folder: str, **variables: str) -> None:
        self.folder = folder
        self._environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **variables}

    def __call__(self, *arguments: str, given: bytes = b"") -> str:
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                env=self._environment,
                input=given,
                capture_output=True,
                timeout=_SECONDS,
            )
        except OSError as error:
            raise AgentReplayError(f"git cannot be run ({error.strerror}). Install it, or use -o.") from None
        except subprocess.TimeoutExpired:
            raise AgentReplayError(
                f"`git {arguments[0]}` took over {_SECONDS} s. Check the remote."
            ) from None
        if done.returncode:
            said = re.sub(r"://[^/\s]*@", "://", done.stderr.decode(errors="replace").strip())
            raise AgentReplayError(f"`git {arguments[0]}` failed:\n{said[-1500:]}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def maybe(self, *arguments: str, given: bytes = b"") -> str | None:
        try:
            return self(*arguments, given=given)
        except AgentReplayError:
            return None


def ignored(folder: str, names: list[str]) -> set[str]:
    """Nothing, where there is no git."""
    given = os.fsencode("\0".join(names))
    found = Git(folder).maybe("check-ignore", "-z", "--stdin", given=given) if names else None
    return set(found.split("\0")) if found else set()
