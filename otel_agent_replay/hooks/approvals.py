"""Approvals: `input()` between a requested tool and its run, and decisions that arrive by other ways."""

import builtins
import os
import re
import sys
from contextlib import suppress
from typing import Any

from .. import config
from ..model.effect import Effect
from ..wire.values import Encoder
from . import callers, playback
from .ambient import read, stdin
from .lanes import call_site
from .patches import patch
from .pending_calls import PendingCall
from .session import Call, Scope, contained, current, within
from .tools import discovery
from .tools.stdout_log import printed_by

_ASKS_CONSENT = re.compile(r"\by(es)?\W{1,3}no?\b|\b(approv|allow|confirm|proceed|permit)", re.IGNORECASE)


def actor() -> str | None:
    """Who is at this terminal."""
    with within(None), suppress(ImportError, KeyError):
        import pwd

        return config.actor() or pwd.getpwuid(os.getuid()).pw_name
    return None


def begin(scope: Scope, action: str, request: dict[str, Any], pending: PendingCall | None) -> Call:
    with contained(scope.session, "starting an approval"):
        details: dict[str, Any] = {
            "action": action,
            "within_tool": scope.tool is not None and pending is None,
        }
        if pending:
            pending.asked = True
            details |= {"call_id": pending.id, "watched": discovery.is_watched(pending.name)}
        elif scope.tool:
            details["call_id"] = scope.tool.call_id
        encoded = Encoder(callers.is_user_class).encode(request)
        return scope.session.begin(scope, Effect("approval", action, encoded, call_site(scope), details))
    return Call()


def concerned(scope: Scope, text: str) -> PendingCall | None:
    """The pending call that a question is most likely about."""

    def mentions(call: PendingCall) -> int:
        values = call.arguments.values() if isinstance(call.arguments, dict) else ()
        words = (re.escape(str(value)[:200]) for value in (call.name, *values) if value != "")
        return sum(bool(re.search(rf"(?<!\w){word}(?!\w)", text)) for word in words)

    def is_possible(call: PendingCall) -> bool:
        """A structured output or an abandoned call stays pending while a chat goes on."""
        if call.ran or discovery.is_built_in(call.name):
            return False
        is_next = discovery.is_watched(call.name) and not call.asked
        return is_next or call.name in text or bool(_ASKS_CONSENT.search(text))

    waiting = filter(is_possible, scope.session.state.pending.waiting(scope.tool))
    return max(waiting, key=lambda call: (mentions(call), not call.asked), default=None)


def observe(scope: Scope, call_id: str | None, text: str, approved: bool, answer: Any = None) -> None:
    """Keep a decision that the agent hands to its framework. A question already kept is not kept twice."""
    with contained(scope.session, "recording an approval"):
        waiting = scope.session.state.pending.waiting(scope.tool)
        pending = next((call for call in waiting if call.id == call_id), None)
        pending = pending or (None if call_id else concerned(scope, text))
        if pending and pending.asked:
            return
        action = pending.name if pending else scope.tool.name if scope.tool else text[:80]
        arguments = {"arguments": pending.arguments} if pending else {}
        call = begin(scope, action, {"prompt": text, "approved": approved} | arguments, pending)
        call.finish(
            {"approved": approved, "answer": Encoder(callers.is_user_class).encode(answer), "actor": None}
        )


def _input(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    if scope is None or stdin.in_debugger():
        with within(None):
            return wrapped(*args, **kwargs)
    prompt = str(args[0]) if args else ""
    pending = None
    with contained(scope.session, "matching a question with a tool call"):
        pending = concerned(scope, prompt)
    if pending is None and scope.tool is None:
        return _plain_input(scope, prompt, lambda: wrapped(*args, **kwargs))
    action = pending.name if pending else scope.tool.name if scope.tool else ""
    call = begin(
        scope, action, {"prompt": prompt} | ({"arguments": pending.arguments} if pending else {}), pending
    )
    printed_by(scope.tool, prompt)
    try:
        if call.answer:
            echo(prompt)
            value = playback.result(call.answer)
        else:
            with within(None):
                value = {"answer": wrapped(*args, **kwargs), "actor": actor()}
    except BaseException as error:
        call.finish(error=error)
        raise
    call.finish(value)
    return value["answer"]


def _plain_input(scope: Scope, prompt: str, ask: Any) -> str:
    asks = scope.session.live or scope.session.reads_stdin

    def line() -> str | None:
        try:
            return str(ask()) + "\n" if asks else None
        except EOFError:
            return None

    if not asks:
        echo(prompt)
    typed = read(scope, "stdin", "", line)
    if not typed:
        raise EOFError("EOF when reading a line")
    return str(typed).removesuffix("\n")


def echo(prompt: str) -> None:
    with within(None):
        sys.stdout.write(prompt)
        sys.stdout.flush()


def install() -> None:
    patch(builtins, "input", _input)
