"""What `verify` asks of git. Nothing here changes a repository, and with no git every answer is no."""

import os
import subprocess


def _git(*arguments: str) -> bytes | None:
    environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
    try:
        done = subprocess.run(
            ["git", *arguments], capture_output=True, env=environment, stdin=subprocess.DEVNULL
        )
    except (OSError, ValueError):
        return None
    return None if done.returncode else done.stdout


def _paths(*arguments: str) -> list[str]:
    return [os.path.abspath(os.fsdecode(name)) for name in (_git(*arguments) or b"").split(b"\0") if name]


def commit(revision: str, folder: str = ".") -> str | None:
    found = _git(
        "-C", folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    )
    return found.decode().strip() if found else None


def is_ancestor(commit_id: str) -> bool:
    return _git("merge-base", "--is-ancestor", commit_id, "HEAD") is not None


def tracked() -> set[str]:
    """The whole repository's files, as absolute paths."""
    return set(_paths("ls-files", "-z", "--", _top()))


def listed(folder: str, *kinds: str) -> set[str]:
    """The files of some kinds in the whole repository around a folder, as paths through that folder."""
    top = os.fsdecode(_git("-C", folder, "rev-parse", "--show-cdup") or b"").strip() or "."
    names = (_git("-C", folder, "ls-files", "-z", *kinds, "--", top) or b"").split(b"\0")
    return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in names if name}


def differing(commit_id: str) -> dict[str, bytes | None]:
    """Each file that is not as it was in the commit, with its content then, or None if it was not there."""
    top = _top()
    names = (_git("-C", top, "diff", "--name-only", "--no-renames", "-z", commit_id, "--") or b"").split(
        b"\0"
    )
    return {
        os.path.abspath(os.path.join(top, name)): _git("cat-file", "blob", f"{commit_id}:{name}")
        for name in map(os.fsdecode, filter(None, names))
    }


def _top() -> str:
    return os.fsdecode(_git("rev-parse", "--show-cdup") or b"").strip() or "."
