"""Who is asking, and whether they may. Both transports ask here."""

import asyncio
import logging
import time
from dataclasses import dataclass

from otel_agent_replay.admin import tokens
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.access.tokens import Token, current_mark
from otel_agent_replay.store.layout import Layout

from .refusals import FORBIDDEN, NO_TOKENS, UNAUTHENTICATED, Refusal

_log = logging.getLogger(__package__)

# For a change that left the mark alone: a restored catalog, or a command that was killed half way.
_FRESH_SECONDS = 1
_PATIENCE_SECONDS = 3  # for a shared catalog. An exporter gives up after 10


@dataclass(frozen=True, slots=True)
class Keys:
    """What the store said of access when it was last asked."""

    required: bool
    by_hash: dict[str, Token] | None  # None while the catalog cannot be read
    is_guess: bool = False  # `required` is on only because a shared catalog could not be asked

    def find(self, hashed: str) -> Token | None:
        if self.by_hash is None:
            raise unreadable()
        return self.by_hash.get(hashed)

    def bearer(self, authorization: str, role: str) -> Token:
        """The token in an `Authorization` header, whatever its role. `role` is for the advice."""
        if self.is_guess:  # a 401 would make an exporter that needs no token drop its spans
            raise unreadable()
        if not (secret := secret_in(authorization)):
            raise Refusal(
                UNAUTHENTICATED,
                "This collector needs a token, as `Authorization: Bearer TOKEN` or in AGENT_REPLAY_TOKEN. "
                + _advice(role),
            )
        if token := self.find(tokens.hash_of(secret)):
            return token
        raise Refusal(UNAUTHENTICATED, f"The token is unknown to this collector, or revoked. {_advice(role)}")


class Gate:
    """Once it has needed a token, it needs one until the process ends, whatever becomes of the store."""

    def __init__(self, layout: Layout, *, exposed: bool) -> None:
        self._layout, self._reading = layout, asyncio.Lock()
        self._keys, self._mark, self._stale_at = Keys(exposed, {}), current_mark(layout), 0.0
        self._answer, self._asked_at = self._keys, 0.0
        self._asking: asyncio.Task[Keys] | None = None

    async def keys(self) -> Keys:
        """From a question put after the request came. Requests that come together share one."""
        if not self._layout.cluster and self._is_fresh(current_mark(self._layout)):  # a look at one file
            return self._keys
        came_at = time.monotonic()
        async with self._reading:
            if self._asking and not self._asking.done() and self._answer.by_hash is not None:
                self._answer = await self._in_time(self._asking)  # the request that put it has left
            # While one question hangs, more would only use up the threads.
            if self._asked_at <= came_at and (self._asking is None or self._asking.done()):
                asked_at = time.monotonic()
                self._asking = asyncio.create_task(asyncio.to_thread(self._ask))
                self._answer = await self._in_time(self._asking)
                self._asked_at = asked_at
            return self._answer if self._asked_at > came_at else self._closed()

    async def _in_time(self, asking: asyncio.Task[Keys]) -> Keys:
        try:
            patience = _PATIENCE_SECONDS if self._layout.cluster else None
            return await asyncio.wait_for(asyncio.shield(asking), patience)
        except TimeoutError:
            _log.error("agent-replay: Requests are refused until the catalog answers.")
            return self._closed()

    def _ask(self) -> Keys:
        try:
            mark = current_mark(self._layout)
        except AgentReplayError as error:
            self._complain(error)
            return self._closed()
        if not self._is_fresh(mark):
            self._keys = self._read(mark is not None)
            self._mark, self._stale_at = mark, time.monotonic() + _FRESH_SECONDS
        return self._keys

    def _closed(self) -> Keys:
        return Keys(True, None, is_guess=not self._keys.required)

    def _is_fresh(self, mark: bytes | None) -> bool:
        return mark == self._mark and time.monotonic() < self._stale_at and self._keys.by_hash is not None

    def _complain(self, error: Exception) -> None:
        if self._answer.by_hash is not None:  # once for each outage
            _log.error("agent-replay: Requests are refused until the tokens can be read. %s", error)

    def _read(self, is_marked: bool) -> Keys:
        required = self._keys.required or is_marked
        try:
            live = {token.hash: token for token in tokens.listed(self._layout.home) if not token.revoked_ns}
        except (AgentReplayError, OSError) as error:
            if required:
                self._complain(error)
            return Keys(required, None)
        return Keys(required or bool(live), live)


def secret_in(authorization: str) -> str:
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def require(token: Token, role: str) -> None:
    if token.role not in (role, tokens.ADMIN):
        raise Refusal(
            FORBIDDEN,
            f"The token {token.name} has the role {token.role}, and this needs {role}. {_advice(role)}",
        )


def unreadable() -> Refusal:
    return Refusal(NO_TOKENS, "The collector cannot read its tokens just now. Its log says why.")


def foreign_page() -> Refusal:
    return Refusal(FORBIDDEN, "A page of another site may not use this collector. Open its own address.")


def _advice(role: str) -> str:
    return f"Make one on the collector's machine: agent-replay token create --role {role}"
