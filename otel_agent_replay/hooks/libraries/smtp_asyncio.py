"""Hooks for `aiosmtplib`, whose commands all pass through its protocol's `write` and `read_response`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from ..handshakes import Handshake, OfflineSocket, replayed_scope
from ..patches import argument, patch
from ..session import current, within
from .smtp_dialogue import Dialogue

_is_connecting = ContextVar("agent_replay_smtp_connecting", default=False)


class _OfflineTransport(OfflineSocket):
    is_encrypted = False

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self if name == "sslcontext" and self.is_encrypted else default


def _address(client: Any) -> str:
    return str(client.socket_path or f"{client.hostname}:{client.port}")


def _response(reply: Any) -> Any:
    return sys.modules["aiosmtplib"].SMTPResponse(*reply)


async def _record_handshake(handshake: Handshake, perform: Callable[[], Awaitable[Any]]) -> Any:
    """Make a handshake for real, and record the server's reply as part of it."""
    token = _is_connecting.set(True)
    try:
        with handshake.attempt():
            response = await perform()
    finally:
        _is_connecting.reset(token)
    handshake.keep({"reply": [response.code, response.message]})
    return response


async def _create_connection(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record connecting and the server's greeting as one step."""
    handshake = Dialogue(_address(client)).handshake()
    if replayed_scope():
        response = _response((await handshake.async_replay())["reply"])
        client.transport = _OfflineTransport()
        client.transport.is_encrypted = client.use_tls
        client.protocol = sys.modules["aiosmtplib.protocol"].SMTPProtocol(loop=asyncio.get_running_loop())
        client.protocol.connection_made(client.transport)
    else:
        response = await _record_handshake(handshake, partial(wrapped, *args, **kwargs))
    Dialogue.of(client.protocol, _address(client), is_new=True)
    return response


def _write(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    dialogue = Dialogue.of(protocol, "")
    dialogue.sent(argument(args, kwargs, 0, "data"))
    if replayed_scope():
        return
    try:
        wrapped(*args, **kwargs)
    except BaseException as error:
        dialogue.broke(error)
        raise


async def _read_response(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_connecting.get():
        return await wrapped(*args, **kwargs)
    dialogue = Dialogue.of(protocol, "")
    if replayed_scope():
        try:
            return _response(await dialogue.async_replay())
        except sys.modules["aiosmtplib"].SMTPResponseException:
            protocol.transport.close()  # as the protocol does after a reply that it cannot parse
            raise
    try:
        with within(None):
            response = await wrapped(*args, **kwargs)
    except BaseException as error:
        dialogue.broke(error)
        raise
    dialogue.received((int(response.code), response.message))
    return response


async def _start_tls(wrapped: Any, protocol: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the command and the negotiation as one step."""
    dialogue = Dialogue.of(protocol, "")
    handshake = dialogue.handshake("TLS")
    if replayed_scope():
        response = _response((await handshake.async_replay())["reply"])
        protocol.transport.is_encrypted = True
    else:
        response = await _record_handshake(handshake, partial(wrapped, *args, **kwargs))
    dialogue.is_encrypted = True
    return response


async def _login(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) and isinstance(password := argument(args, kwargs, 1, "password"), str):
        scope.session.learn_secret("password", password)
    return await wrapped(*args, **kwargs)


async def _sendmail(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope, recipients = current() or replayed_scope(), argument(args, kwargs, 1, "recipients")
    if scope is None or client.protocol is None or not hasattr(recipients, "__len__"):
        return await wrapped(*args, **kwargs)
    dialogue = Dialogue.of(client.protocol, "")
    sender, content = argument(args, kwargs, 0, "sender"), argument(args, kwargs, 2, "message")
    # Tasks that share a connection send one at a time, as they do under the client's own lock.
    async with vars(client.protocol).setdefault("_agent_replay_lock", asyncio.Lock()):
        with dialogue.mail(
            scope, sender, [recipients] if isinstance(recipients, str) else recipients, content
        ):
            return await wrapped(*args, **kwargs)


async def _data(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a mail that the agent sends command by command."""
    scope = current() or replayed_scope()
    if scope is None or client.protocol is None or (dialogue := Dialogue.of(client.protocol, "")).is_in_mail:
        return await wrapped(*args, **kwargs)
    with dialogue.mail(scope, dialogue.sender, dialogue.recipients, argument(args, kwargs, 0, "message")):
        return await wrapped(*args, **kwargs)


def install(module: Any) -> None:
    """Hook the client. If the release lacks any of its internals, raise before anything is hooked."""
    client, protocol = module.SMTP, module.protocol.SMTPProtocol
    hooks: list[tuple[Any, str, Any]] = [
        (client, "_create_connection", _create_connection),
        *((client, hook.__name__[1:], hook) for hook in (_login, _sendmail, _data)),
        *((protocol, hook.__name__[1:], hook) for hook in (_write, _read_response, _start_tls)),
    ]
    for owner, name, _ in hooks:
        getattr(owner, name)
    for owner, name, hook in hooks:
        patch(owner, name, hook)
