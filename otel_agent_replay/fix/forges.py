"""Opens a pull request on GitHub, or a merge request on GitLab."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from ..errors import AgentReplayError
from ..wire.http import key_from_environment, post_json, url_from_environment

_REMOTE = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::\d+)?/|(?:[^/@]*@)?([^/:]+):(?!//))(.+)")
_TOKENS = {"GitHub": ("GITHUB_TOKEN", "GH_TOKEN"), "GitLab": ("GITLAB_TOKEN",)}
_ADDRESSES = {"GitHub": "GITHUB_API_URL", "GitLab": "CI_API_V4_URL"}
_PROJECTS = {"GitHub": "GITHUB_REPOSITORY", "GitLab": "CI_PROJECT_PATH"}
_PUBLIC = {"GitHub": "https://api.github.com", "GitLab": "https://gitlab.com/api/v4"}
_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Forge:
    name: str
    api: str
    project: str
    token: str = field(repr=False)

    def open(self, branch: str, base: str, title: str, text: str) -> str:
        """Gives the request's web address."""
        if self.name == "GitHub":
            url, link = f"{self.api}/repos/{quote(self.project)}/pulls", "html_url"
            body = {"title": title, "body": text, "head": branch, "base": base}
            headers = {"authorization": f"Bearer {self.token}", "accept": "application/vnd.github+json"}
        else:
            url, link = f"{self.api}/projects/{quote(self.project, safe='')}/merge_requests", "web_url"
            # GitLab takes a line that starts with a slash as a command.
            text = re.sub(r"(?m)^/", " /", text)
            body = {"title": title, "description": text, "source_branch": branch, "target_branch": base}
            headers = {"private-token": self.token}
        reply = post_json(url, body, headers, self.token, _SECONDS)
        if reply.status not in (200, 201) or not isinstance(reply.body, dict):
            raise AgentReplayError(
                f"The fix was pushed as {branch}, but {self.name} opened no request ({reply.describe()}). "
                f"Check that {_TOKENS[self.name][0]} may write to {self.project}, or open it by hand."
            )
        return str(reply.body.get(link) or branch)


def forge_of(remote: str) -> Forge:
    """A token goes to the public service or to the address in a variable, never to a guessed host."""
    parts = _REMOTE.fullmatch(remote)
    host = (parts[1] or parts[2]).lower() if parts else ""
    names = [name for name in _PUBLIC if f".{host}".endswith(f".{name.lower()}.com")]
    names = names or [name for name, variable in _ADDRESSES.items() if os.environ.get(variable)]
    if not names:
        raise AgentReplayError(
            "--pr cannot tell whether the remote is on GitHub or GitLab. "
            "Set GITHUB_API_URL (https://HOST/api/v3) or CI_API_V4_URL (https://HOST/api/v4)."
        )
    name = next((name for name in names if key_from_environment(*_TOKENS[name])), names[0])
    if not (token := key_from_environment(*_TOKENS[name])):
        raise AgentReplayError(f"--pr needs a token for {name}. Set {_TOKENS[name][0]}.")
    path = (parts[3] if parts else remote).strip("/").removesuffix(".git")
    if name == "GitHub" or not parts:
        path = "/".join(path.split("/")[-2:])
    project = (not parts and os.environ.get(_PROJECTS[name])) or path
    return Forge(name, url_from_environment(_ADDRESSES[name], _PUBLIC[name]), project, token)
