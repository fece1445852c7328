"""Pushes a verified fix as a branch, and opens a pull request on GitHub or a merge request on GitLab.

The commit is built in a temporary index and object folder, so the user's repository is not changed.
"""

import os
import re
import tempfile
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from ..edits.git import Git
from ..edits.patches import apply_patch
from ..edits.sources import SOURCE_SUFFIXES
from ..errors import AgentReplayError
from ..model.terms import Term
from ..wire.http import key_from_environment, post_json, url_from_environment
from .candidate import Changes, as_text, read_file

_CI_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME")
_IMPORT = re.compile(r"""(?m)^[ \t+]*(?:from|import) .*|\b(?:from|import|require) ?\(? ?["'`]\..*""")
_FALLBACK_IDENTITY = {"NAME": "agent-replay", "EMAIL": "agent-replay@localhost"}


class Publisher:
    """Publishes a patch as a pull request.

    The constructor checks all that it can, so that a problem shows before any model call is paid for.
    """

    def __init__(self, folder: str, used_files: list[str]) -> None:
        """`used_files` are the files that the agent is known to run."""
        local_git = Git(folder)
        local_git("--version")  # raises if git is not installed
        top = local_git.maybe("rev-parse", "--show-toplevel")
        if not top or not local_git.maybe("rev-parse", "HEAD"):
            raise AgentReplayError(f"--pr needs a git repository with a commit, and {folder} is in none.")
        self._git = git = Git(top)
        self._folder, self._used_files, self._head = folder, used_files, git("rev-parse", "HEAD")
        branch = git.maybe("symbolic-ref", "--short", "HEAD")
        remotes = git("remote").split()
        remote = (branch and git.maybe("config", f"branch.{branch}.remote")) or "origin"
        if remote not in remotes and len(remotes) == 1:
            remote = remotes[0]
        if not (url := git.maybe("config", f"remote.{remote}.url")):
            raise AgentReplayError(f"--pr needs a remote. Add one: git remote add {remote} URL")
        self._url = git.maybe("config", f"remote.{remote}.pushurl") or url
        self._forge = forge_of(url)
        self._base = branch or next(filter(None, map(os.environ.get, _CI_BRANCH_VARIABLES)), "")
        if not self._base:
            raise AgentReplayError("--pr needs a branch to merge into, but HEAD is detached. Switch to one.")
        self._check_committed([], "")
        tip = git("ls-remote", "--", self._url, f"refs/heads/{self._base}").partition("\t")[0]
        remote_tips = [tip, f"refs/remotes/{remote}/{self._base}"] if tip else []
        if not any(git.is_ancestor(self._head, of=revision) for revision in remote_tips):
            raise AgentReplayError(
                f"The request would carry commits that {remote}'s {self._base} lacks. "
                f"Push them first: git push {remote} HEAD:{self._base}"
            )

    def publish(self, patch: str, test_files: Changes, run_id: str, title: str, text: str) -> str:
        """Commit and push the patch with its regression test, open the request, and return its URL."""
        changes = apply_patch(patch, self._folder)
        self._check_committed(list(changes), patch)
        objects = os.path.join(self._git.folder, self._git("rev-parse", "--git-path", "objects"))
        with tempfile.TemporaryDirectory(prefix="agent-replay-") as scratch:
            # As an alternate, the repository's objects can be read, while new ones go to `scratch`.
            os.makedirs(info := os.path.join(scratch, "objects", "info"))
            with open(os.path.join(info, "alternates"), "wb") as file:
                file.write(os.fsencode(objects + "\n"))
            git = Git(
                self._git.folder,
                GIT_INDEX_FILE=os.path.join(scratch, "index"),
                GIT_OBJECT_DIRECTORY=os.path.join(scratch, "objects"),
                **self._identity(),
            )
            commit = self._commit(git, changes | test_files, f"{title}\n\nReplay-Id: {run_id}\n")
            branch = f"agent-replay/fix-{run_id}-{commit[:7]}"
            # Push to the URL, because a push to the remote's name would add a tracking branch.
            git("push", "--no-follow-tags", "--", self._url, f"{commit}:refs/heads/{branch}")
        return self._forge.open_request(branch, base=self._base, title=title, text=text)

    def _commit(self, git: Git, changes: Changes, message: str) -> str:
        """Create a commit of the changes on top of HEAD, and return its id."""
        no_split_index = ("-c", "core.splitIndex=false")  # a split index writes into the repository
        git(*no_split_index, "read-tree", self._head)
        for path, data in changes.items():
            name = self._repository_path(path)
            if data is None:
                git(*no_split_index, "update-index", "--force-remove", "--", name)
                continue
            mode = git("--literal-pathspecs", "ls-files", "--stage", "--", name)[:6] or "100644"
            blob = git("hash-object", "-w", "--stdin", f"--path={name}", stdin=data)
            git(*no_split_index, "update-index", "--add", "--cacheinfo", mode, blob, name)
        signed = ["-S"] if git.maybe("config", "--bool", "commit.gpgsign") == "true" else []
        tree = git(*no_split_index, "write-tree")
        return git("commit-tree", *signed, "-p", self._head, tree, stdin=message.encode(errors="replace"))

    def _identity(self) -> dict[str, str]:
        """Return the variables that supply an author and a committer where git has none configured."""
        unknown = [
            role for role in ("AUTHOR", "COMMITTER") if not self._git.maybe("var", f"GIT_{role}_IDENT")
        ]
        return {f"GIT_{role}_{part}": value for role in unknown for part, value in _FALLBACK_IDENTITY.items()}

    def _repository_path(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(self._git.folder))

    def _check_committed(self, changed: list[str], patch: str) -> None:
        """Raise unless the code to be pushed (HEAD and the patch) is what is verified.

        Verification runs the working tree with the patch, so every file that matters must be committed.
        """
        git = self._git
        if git("rev-parse", "HEAD") != self._head:
            raise AgentReplayError("HEAD moved while the fix was being made. Run `fix` again.")
        status = git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all").split("\0")
        uncommitted = [line[3:] for line in status if line and not line.startswith("??")]
        tracked = set(git("ls-files", "-z", "--recurse-submodules").split("\0"))
        needed = [
            self._repository_path(path) for path in [*self._used_files, *changed] if os.path.isfile(path)
        ]
        uncommitted += [name for name in needed if name not in tracked and not name.startswith("../")]
        # An untracked module also counts if the code or the patch seems to import it.
        code = "\n".join([patch, *(as_text(read_file(path) or b"") for path in self._used_files)])
        imported = set(re.findall(r"[\w-]+", " ".join(_IMPORT.findall(code))))
        for name in (line[3:] for line in status if line.startswith("??") and line.endswith(SOURCE_SUFFIXES)):
            module = re.sub(r"/(__init__|index)$", "", os.path.splitext(name)[0])
            if os.path.basename(module).partition(".")[0] in imported:
                uncommitted.append(name)
        if uncommitted:
            raise AgentReplayError(
                "--pr would push code that differs from what is verified, because these files have "
                f"uncommitted changes: {', '.join(list(dict.fromkeys(uncommitted))[:10])}. "
                "Commit and push them, or use -o."
            )


class ForgeKind(Term):
    """The services on which a request can be opened."""

    GITHUB = "GitHub"
    GITLAB = "GitLab"


# Matches scheme://[user@]HOST[:port]/PATH and [user@]HOST:PATH.
_REMOTE = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/|(?:[^/@]*@)?([^/:]+):(?!//))(.+)")
_TOKEN_VARIABLES = {ForgeKind.GITHUB: ("GITHUB_TOKEN", "GH_TOKEN"), ForgeKind.GITLAB: ("GITLAB_TOKEN",)}
_API_VARIABLES = {ForgeKind.GITHUB: "GITHUB_API_URL", ForgeKind.GITLAB: "CI_API_V4_URL"}
_PROJECT_VARIABLES = {ForgeKind.GITHUB: "GITHUB_REPOSITORY", ForgeKind.GITLAB: "CI_PROJECT_PATH"}
_PUBLIC_APIS = {ForgeKind.GITHUB: "https://api.github.com", ForgeKind.GITLAB: "https://gitlab.com/api/v4"}
_API_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Forge:
    """A project on GitHub or GitLab, with the address and token of its API."""

    kind: ForgeKind
    api: str
    project: str
    token: str = field(repr=False)

    def open_request(self, branch: str, *, base: str, title: str, text: str) -> str:
        """Open a pull or merge request from `branch` into `base`, and return its URL."""
        if self.kind == ForgeKind.GITHUB:
            url, url_field = f"{self.api}/repos/{quote(self.project)}/pulls", "html_url"
            body = {"title": title, "body": text, "head": branch, "base": base}
            headers = {"authorization": f"Bearer {self.token}", "accept": "application/vnd.github+json"}
        else:
            url, url_field = f"{self.api}/projects/{quote(self.project, safe='')}/merge_requests", "web_url"
            # GitLab takes a line that starts with a slash as a command.
            text = re.sub(r"(?m)^/", " /", text)
            body = {"title": title, "description": text, "source_branch": branch, "target_branch": base}
            headers = {"private-token": self.token}
        reply = post_json(url, body, headers, self.token, _API_TIMEOUT_SECONDS)
        if reply.status not in (200, 201) or not isinstance(reply.body, dict):
            raise AgentReplayError(
                f"The fix was pushed as {branch}, but {self.kind} opened no request ({reply.describe()}). "
                f"Check that {_TOKEN_VARIABLES[self.kind][0]} may write to {self.project}, "
                "or open it by hand."
            )
        return str(reply.body.get(url_field) or branch)


def forge_of(remote: str) -> Forge:
    """Return the forge that hosts a git remote.

    The token is sent only to the public service or to an address set in a variable, never to a host guessed
    from the remote.
    """
    match = _REMOTE.fullmatch(remote)
    host = (match[1] or match[2]).lower() if match else ""
    kinds = [kind for kind in _PUBLIC_APIS if f".{host}".endswith(f".{kind.lower()}.com")]
    kinds = kinds or [kind for kind, variable in _API_VARIABLES.items() if os.environ.get(variable)]
    if not kinds:
        raise AgentReplayError(
            "--pr cannot tell whether the remote is on GitHub or GitLab. "
            "Set GITHUB_API_URL (https://HOST/api/v3) or CI_API_V4_URL (https://HOST/api/v4)."
        )
    kind = next((kind for kind in kinds if key_from_environment(*_TOKEN_VARIABLES[kind])), kinds[0])
    if not (token := key_from_environment(*_TOKEN_VARIABLES[kind])):
        raise AgentReplayError(f"--pr needs a token for {kind}. Set {_TOKEN_VARIABLES[kind][0]}.")
    api = url_from_environment(_API_VARIABLES[kind], _PUBLIC_APIS[kind])
    path = (match[3] if match else remote).strip("/").removesuffix(".git")
    if kind == ForgeKind.GITHUB or not match:
        path = "/".join(path.split("/")[-2:])
    elif remote.lower().startswith(("http://", "https://")):
        # A GitLab that is served under a path has it in its web addresses, but not in those for SSH.
        root = urlsplit(api).path.rstrip("/").removesuffix("/api/v4")
        path = f"/{path}".removeprefix(f"{root}/").lstrip("/")
    project = (not match and os.environ.get(_PROJECT_VARIABLES[kind])) or path
    return Forge(kind, api, project, token)
