"""Pushes a verified fix as a branch. Its commit is built outside the user's repository."""

import os
import re
import tempfile

from ..edits.git import Git
from ..edits.patches import applied
from ..edits.sources import CODE
from ..errors import AgentReplayError
from .candidate import as_text, content
from .forges import forge_of

_BRANCH_IN_CI = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_IMPORT = re.compile(r"""(?m)^[ \t+]*(?:from|import) .*|\b(?:from|import|require) ?\(? ?["'`]\..*""")
_NOBODY = {"NAME": "agent-replay", "EMAIL": "agent-replay@localhost"}


class Publisher:
    """Making one checks all that can be known before any model is paid."""

    def __init__(self, folder: str, used: list[str]) -> None:
        """`used` are the files that the agent is known to run."""
        here = Git(folder)
        here("--version")
        if not (top := here.maybe("rev-parse", "--show-toplevel")) or not here.maybe("rev-parse", "HEAD"):
            raise AgentReplayError(f"--pr needs a git repository with a commit, and {folder} is in none.")
        self._git = git = Git(top)
        self._folder, self._used, self._head = folder, used, git("rev-parse", "HEAD")
        branch = git.maybe("symbolic-ref", "--short", "HEAD")
        remotes = git("remote").split()
        remote = (branch and git.maybe("config", f"branch.{branch}.remote")) or "origin"
        remote = remote if remote in remotes or len(remotes) != 1 else remotes[0]
        if not (url := git.maybe("config", f"remote.{remote}.url")):
            raise AgentReplayError(f"--pr needs a remote. Add one: git remote add {remote} URL")
        self._url = git.maybe("config", f"remote.{remote}.pushurl") or url
        self._forge = forge_of(url)
        self._base = branch or next(filter(None, map(os.environ.get, _BRANCH_IN_CI)), "")
        if not self._base:
            raise AgentReplayError("--pr needs a branch to merge into, and HEAD is on none. Switch to one.")
        self._check_committed([], "")
        tip = git("ls-remote", "--", self._url, f"refs/heads/{self._base}").partition("\t")[0]
        known = [tip, f"refs/remotes/{remote}/{self._base}"] if tip else []
        if not any(git.is_ancestor(self._head, of=each) for each in known):
            raise AgentReplayError(
                f"The request would carry commits that {remote}'s {self._base} lacks. "
                f"Push them first: git push {remote} HEAD:{self._base}"
            )

    def publish(self, patch: str, run_id: str, title: str, text: str) -> str:
        """Gives the request's web address."""
        changes = applied(patch, self._folder)
        self._check_committed(list(changes), patch)
        objects = os.path.join(self._git.folder, self._git("rev-parse", "--git-path", "objects"))
        with tempfile.TemporaryDirectory(prefix="agent-replay-") as scratch:
            os.makedirs(info := os.path.join(scratch, "objects", "info"))
            with open(os.path.join(info, "alternates"), "wb") as file:
                file.write(os.fsencode(objects + "\n"))
            git = Git(
                self._git.folder,
                GIT_INDEX_FILE=os.path.join(scratch, "index"),
                GIT_OBJECT_DIRECTORY=os.path.join(scratch, "objects"),
                **self._identity(),
            )
            commit = self._commit(git, changes, f"{title}\n\nReplay-Id: {run_id}\n")
            branch = f"agent-replay/fix-{run_id}-{commit[:7]}"
            # To the URL, since a push to the remote's name would add a tracking branch.
            git("push", "--no-follow-tags", "--", self._url, f"{commit}:refs/heads/{branch}")
        return self._forge.open(branch, self._base, title, text)

    def _commit(self, git: Git, changes: dict[str, bytes | None], message: str) -> str:
        unsplit = ("-c", "core.splitIndex=false")  # or part of the index is written to the repository
        git(*unsplit, "read-tree", self._head)
        for path, data in changes.items():
            name = self._name(path)
            if data is None:
                git(*unsplit, "update-index", "--force-remove", "--", name)
                continue
            mode = git("--literal-pathspecs", "ls-files", "--stage", "--", name)[:6] or "100644"
            blob = git("hash-object", "-w", "--stdin", f"--path={name}", given=data)
            git(*unsplit, "update-index", "--add", "--cacheinfo", mode, blob, name)
        signed = ["-S"] if git.maybe("config", "--bool", "commit.gpgsign") == "true" else []
        tree = git(*unsplit, "write-tree")
        return git("commit-tree", *signed, "-p", self._head, tree, given=message.encode(errors="replace"))

    def _identity(self) -> dict[str, str]:
        unknown = [
            role for role in ("AUTHOR", "COMMITTER") if not self._git.maybe("var", f"GIT_{role}_IDENT")
        ]
        return {f"GIT_{role}_{part}": value for role in unknown for part, value in _NOBODY.items()}

    def _name(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(self._git.folder))

    def _check_committed(self, changed: list[str], patch: str) -> None:
        """What is verified is the working tree with the patch, and what is pushed is HEAD with it."""
        git = self._git
        if git("rev-parse", "HEAD") != self._head:
            raise AgentReplayError("HEAD moved while the fix was being made. Run `fix` again.")
        status = git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all").split("\0")
        differing = [line[3:] for line in status if line and not line.startswith("??")]
        tracked = set(git("ls-files", "-z", "--recurse-submodules").split("\0"))
        needed = [self._name(path) for path in [*self._used, *changed] if os.path.isfile(path)]
        differing += [name for name in needed if name not in tracked and not name.startswith("../")]
        code = "\n".join([patch, *(as_text(content(path) or b"") for path in self._used)])
        imported = set(re.findall(r"[\w-]+", " ".join(_IMPORT.findall(code))))
        for name in (line[3:] for line in status if line.startswith("??") and line.endswith(CODE)):
            module = re.sub(r"/(__init__|index)$", "", os.path.splitext(name)[0])
            if os.path.basename(module).partition(".")[0] in imported:
                differing.append(name)
        if differing:
            raise AgentReplayError(
                "--pr would push other code than is verified, since these files are not committed as they "
                f"are: {', '.join(list(dict.fromkeys(differing))[:10])}. Commit and push them, or use -o."
            )
