"""Makes, lists and revokes the tokens that a collector takes."""

import hashlib
import re
import secrets
import time

from ..errors import AgentReplayError
from ..store.access.tokens import Token, Tokens, mark
from ..store.audit.user_actions import logged
from ..store.layout import Layout
from ..store.store import Store

INGEST, READ, ADMIN = ROLES = ("ingest", "read", "admin")

_PREFIX = "arp_"


def hash_of(secret: str) -> str:
    """A secret is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(home: str, role: str, name: str | None = None) -> tuple[Token, str]:
    """Also gives the secret, which is kept nowhere."""
    name = f"{role}-{secrets.token_hex(3)}" if name is None else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}", name) or name.startswith(_PREFIX):
        raise AgentReplayError(
            "A token's name is up to 64 letters, digits and . _ @ -, and starts with a letter or digit, "
            f"but not with {_PREFIX}. Give another --name."
        )
    secret = _PREFIX + secrets.token_hex(32)
    token = Token(name, role, hash_of(secret), time.time_ns())
    with Store(home, create=True) as store:
        with logged(store, "token_created", detail=f"{name}, role {role}"):
            if not Tokens(store.database).add(token):
                raise AgentReplayError(
                    f"The name {name} is taken, and a revoked token keeps its name. Give another --name."
                )
            if store.layout.cluster:  # if its bucket is down, no token is left whose secret nobody saw
                mark(store)
        mark(store)
    return token, secret


def listed(home: str) -> list[Token]:
    with Store(home) as store:
        return Tokens(store.database).all()


def revoke(home: str, name_or_secret: str) -> Token:
    """Gives the token as it was before."""
    given = name_or_secret.strip()
    token = next((each for each in listed(home) if given == each.name or hash_of(given) == each.hash), None)
    if token is None:
        which = "with that secret" if given.startswith(_PREFIX) else f"named {given[:64]!r}"
        raise AgentReplayError(
            f"{Layout(home).root} has no token {which}. `agent-replay token list` lists them."
        )
    with Store(home, create=True) as store:
        if not token.revoked_ns:
            with logged(store, "token_revoked", detail=f"{token.name}, role {token.role}"):
                Tokens(store.database).revoke(token.name, time.time_ns())
        mark(store)
    return token
