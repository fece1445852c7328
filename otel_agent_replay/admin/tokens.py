"""Creates, lists and revokes the access tokens that a collector accepts."""

import hashlib
import re
import secrets
import time

from ..errors import AgentReplayError
from ..store.access.tokens import Token, TokenRole, Tokens, update_tokens_flag
from ..store.audit.rows import AuditEvent
from ..store.audit.user_actions import audited_transaction
from ..store.layout import Layout
from ..store.store import Store

_PREFIX = "arp_"


def hash_of(secret: str) -> str:
    """Return the hash under which a secret is stored.

    A secret is 256 random bits, so a slow or salted hash would add nothing.
    """
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(home: str, role: TokenRole, name: str | None = None) -> tuple[Token, str]:
    """Create a token, and return it with its secret. Only the secret's hash is stored."""
    name = f"{role}-{secrets.token_hex(3)}" if name is None else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}", name) or name.startswith(_PREFIX):
        raise AgentReplayError(
            "A token's name is up to 64 letters, digits and . _ @ -, and starts with a letter or digit, "
            f"but not with {_PREFIX}. Give another --name."
        )
    secret = _PREFIX + secrets.token_hex(32)
    token = Token(name, role, hash_of(secret), time.time_ns())
    with Store(home, create=True) as store:
        with audited_transaction(store, AuditEvent.TOKEN_CREATED, detail=f"{name}, role {role}"):
            if not Tokens(store.database).add(token):
                raise AgentReplayError(
                    f"The name {name} is taken, and a revoked token keeps its name. Give another --name."
                )
            # Inside the transaction, so that a bucket outage leaves no token whose secret was never shown.
            if store.layout.cluster:
                update_tokens_flag(store)
        update_tokens_flag(store)
    return token, secret


def list_tokens(home: str) -> list[Token]:
    """Return all the store's tokens, including the revoked ones."""
    with Store(home) as store:
        return Tokens(store.database).all()


def revoke(home: str, name_or_secret: str) -> Token:
    """Revoke a token, and return it as it was before."""
    given = name_or_secret.strip()
    token = next(
        (each for each in list_tokens(home) if given == each.name or hash_of(given) == each.hash), None
    )
    if token is None:
        description = "with that secret" if given.startswith(_PREFIX) else f"named {given[:64]!r}"
        raise AgentReplayError(
            f"{Layout(home).root} has no token {description}. `agent-replay token list` lists them."
        )
    with Store(home, create=True) as store:
        if not token.revoked_ns:
            with audited_transaction(
                store, AuditEvent.TOKEN_REVOKED, detail=f"{token.name}, role {token.role}"
            ):
                Tokens(store.database).revoke(token.name, time.time_ns())
        update_tokens_flag(store)
    return token
