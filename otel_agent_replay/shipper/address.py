"""Reads and validates the collector's address, token and certificate authority from the settings."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from .. import config
from ..errors import AgentReplayError

EXAMPLE = "the collector's HTTP address, such as http://localhost:4318"


@dataclass(frozen=True, slots=True)
class CollectorAddress:
    """Where a collector is, and what is needed to connect to it."""

    url: str
    token: str = field(default="", repr=False)
    authority: str = ""  # a file of the certificates to trust, in place of the system's

    def headers(self) -> dict[str, str]:
        """Return the HTTP headers that authenticate a request."""
        return {"authorization": f"Bearer {self.token}"} if self.token else {}


def configured() -> CollectorAddress:
    """Return the collector that the settings name. Raises `AgentReplayError` if a setting is invalid."""
    url, token = config.server(), config.token()
    if "@" in url:
        raise AgentReplayError(
            "AGENT_REPLAY_SERVER cannot hold a user or a password. Put the secret in AGENT_REPLAY_TOKEN."
        )
    if not _is_valid_url(url):
        raise AgentReplayError(f"AGENT_REPLAY_SERVER is {url!r}, which is no address. Set it to {EXAMPLE}.")
    if not (token.isascii() and token.isprintable()):
        raise AgentReplayError("AGENT_REPLAY_TOKEN holds a character that no token has. Copy it again.")
    return CollectorAddress(url.rstrip("/").removesuffix("/v1/traces"), token, _checked_authority(url))


def child_variables() -> dict[str, str]:
    """Return the variables that make a child process find the same certificate file from any folder."""
    path = os.environ.get(config.tls_ca.variable)
    return {config.tls_ca.variable: os.path.abspath(os.path.expanduser(path))} if path else {}


def _checked_authority(url: str) -> str:
    """Return the configured certificate file, after checking that it loads. Empty if none applies."""
    if not (path := config.tls_ca()) or urlsplit(url).scheme != "https":
        return ""
    import ssl

    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise AgentReplayError(
            f"{path} cannot be used ({cause}). "
            f"Set {config.tls_ca.origin} to the certificate of the authority that signed the collector's."
        ) from None
    return path


def _is_valid_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        (parts.hostname or "").encode("idna")
        is_plain = text.isascii() and text.isprintable() and not set(text) & set(" ?#")
        return is_plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
