"""Hooks for `smtplib`, whose commands all pass through `SMTP.send` and `SMTP.getreply`, above TLS."""

from typing import Any

from ..handshakes import OfflineSocket, replayed_scope
from ..patches import argument, patch
from ..session import current, within
from .smtp_dialogue import Dialogue


def _dialogue(client: Any) -> Dialogue:
    return Dialogue.of(client, str(getattr(client, "_host", "")))


def _get_socket(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if vars(client).get("_agent_replay_connecting"):  # `SMTP_SSL` calls the method of its base class
        return wrapped(*args, **kwargs)
    address = f"{argument(args, kwargs, 0, 'host')}:{argument(args, kwargs, 1, 'port')}"
    handshake = Dialogue.of(client, address, is_new=True).handshake("open")
    if replayed_scope():
        handshake.replay_failure()
        return OfflineSocket()
    client._agent_replay_connecting = True
    try:
        with handshake.attempt():
            return wrapped(*args, **kwargs)
    finally:
        del client._agent_replay_connecting


def _send(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not client.sock:  # it raises an error
        wrapped(*args, **kwargs)
        return
    dialogue, data = _dialogue(client), argument(args, kwargs, 0, "s")
    if isinstance(data, str | bytes | bytearray):
        dialogue.sent(data)
    if replayed_scope():
        if not isinstance(client.sock, OfflineSocket):  # a tool that ran for real has left it
            client.sock = OfflineSocket()
        wrapped(*args, **kwargs)
        return
    try:
        wrapped(*args, **kwargs)
    except BaseException as error:
        if not client.sock:
            dialogue.broke(error)
        raise


def _getreply(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dialogue = _dialogue(client)
    if replayed_scope():
        try:
            code, text = dialogue.replay()
        except OSError:  # which the errors of `smtplib` derive from
            client.close()
            raise
        return code, text.encode(errors="surrogateescape")
    try:
        with within(None):
            code, raw = wrapped(*args, **kwargs)
    except BaseException as error:
        dialogue.broke(error)
        raise
    dialogue.received((code, raw.decode(errors="surrogateescape")))
    return code, raw


class _OfflineContext:
    """Stands in for an `SSLContext` in a replay."""

    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue

    def wrap_socket(self, sock: Any, **_: object) -> Any:
        self._dialogue.handshake("TLS").replay_failure()
        return sock


def _starttls(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from smtplib import SMTPException

    dialogue = _dialogue(client)
    if replayed_scope():
        reply = wrapped(context=_OfflineContext(dialogue))
    else:
        try:
            reply = wrapped(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, SMTPException):
                dialogue.handshake("TLS").fail(error)
            raise
    dialogue.is_encrypted = True
    return reply


def _login(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (scope := current()) and isinstance(password := argument(args, kwargs, 1, "password"), str):
        scope.session.learn_secret("password", password)
    return wrapped(*args, **kwargs)


def _sendmail(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope, recipients = current() or replayed_scope(), argument(args, kwargs, 1, "to_addrs")
    if scope is None or not client.sock or not hasattr(recipients, "__len__"):
        return wrapped(*args, **kwargs)
    sender, content = argument(args, kwargs, 0, "from_addr"), argument(args, kwargs, 2, "msg")
    with _dialogue(client).mail(
        scope, sender, [recipients] if isinstance(recipients, str) else recipients, content
    ):
        return wrapped(*args, **kwargs)


def _data(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a mail that the agent sends command by command."""
    scope, dialogue = current() or replayed_scope(), _dialogue(client)
    if scope is None or dialogue.is_in_mail:
        return wrapped(*args, **kwargs)
    with dialogue.mail(scope, dialogue.sender, dialogue.recipients, argument(args, kwargs, 0, "msg")):
        return wrapped(*args, **kwargs)


def install(smtplib: Any) -> None:
    patch(smtplib.SMTP, "_get_socket", _get_socket)
    if hasattr(smtplib, "SMTP_SSL"):
        patch(smtplib.SMTP_SSL, "_get_socket", _get_socket)
    for hook in _send, _getreply, _starttls, _login, _sendmail, _data:
        patch(smtplib.SMTP, hook.__name__.removeprefix("_"), hook)
