"""Records approvals: an `input()` before a requested tool runs, and decisions given to a framework."""

import builtins
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import config
from ..model.effect import Effect, ReadKind
from ..model.kinds import Kind
from ..model.requests import ApprovalDetails, ApprovalRequest
from ..wire.values import Encoder
from . import callers, playback
from .ambient import read, stdin
from .containment import contained
from .lanes import call_site
from .patches import patch
from .pending_calls import PendingCall
from .session import Call, Scope, current, within
from .tools import discovery
from .tools.stdout_log import log_tool_output

_CONSENT_QUESTION = re.compile(r"\by(es)?\W{1,3}no?\b|\b(approv|allow|confirm|proceed|permit)", re.IGNORECASE)


def actor() -> str | None:
    """Return the name of the person at this terminal."""
    with within(None), suppress(ImportError, KeyError):
        import pwd

        return config.actor() or pwd.getpwuid(os.getuid()).pw_name
    return None


def begin(scope: Scope, action: str, request: ApprovalRequest, pending: PendingCall | None) -> Call:
    """Start an approval effect. `pending` is the tool call that it is about, if that is known."""
    with contained(scope.session, "starting an approval"):
        details = ApprovalDetails(action=action, within_tool=scope.tool is not None and pending is None)
        if pending:
            pending.approval_asked, pending.is_denied = True, not request.get("approved")
            details["call_id"], details["watched"] = pending.id, discovery.is_watched(pending.name)
        elif scope.tool:
            details["call_id"] = scope.tool.call_id
        encoded = Encoder(callers.is_user_class).encode(request)
        effect = Effect(Kind.APPROVAL, action, encoded, site=call_site(scope), details=details)
        return scope.session.begin(scope, effect)
    return Call()


def find_pending_call(scope: Scope, text: str) -> PendingCall | None:
    """Return the pending tool call that a question is most likely about, if there is one."""

    def count_mentions(call: PendingCall) -> int:
        """Count how many of the call's name and argument values appear in the question."""
        values = call.arguments.values() if isinstance(call.arguments, dict) else ()
        words = (re.escape(str(value)[:200]) for value in (call.name, *values) if value != "")
        return sum(bool(re.search(rf"(?<!\w){word}(?!\w)", text)) for word in words)

    def is_candidate(call: PendingCall) -> bool:
        """True if the question could be about this call.

        Being pending is not enough: a structured output or an abandoned call stays pending while a chat goes
        on.
        """
        if call.has_run or discovery.is_built_in(call.name):
            return False
        is_next = discovery.is_watched(call.name) and not call.approval_asked
        return is_next or call.name in text or bool(_CONSENT_QUESTION.search(text))

    waiting = filter(is_candidate, scope.session.state.pending.waiting(scope.tool))
    return max(waiting, key=lambda call: (count_mentions(call), not call.approval_asked), default=None)


def record_decision(
    scope: Scope, call_id: str | None, text: str, *, approved: bool, answer: Any = None
) -> None:
    """Record a decision that the agent hands to its framework, unless its question is already recorded."""
    with contained(scope.session, "recording an approval"):
        waiting = scope.session.state.pending.waiting(scope.tool)
        pending = next((call for call in waiting if call.id == call_id), None)
        if pending is None and not call_id:
            pending = find_pending_call(scope, text)
        if pending and pending.approval_asked:
            return
        request = ApprovalRequest(prompt=text, approved=approved)
        if pending:
            request["arguments"] = pending.arguments
        call = begin(scope, _action_name(scope, pending, default=text[:80]), request, pending)
        call.finish(
            {"approved": approved, "answer": Encoder(callers.is_user_class).encode(answer), "actor": None}
        )


def _action_name(scope: Scope, pending: PendingCall | None, *, default: str) -> str:
    """Return the name of the tool that an approval is about, or else of the tool that it is asked in."""
    if pending:
        return pending.name
    return scope.tool.name if scope.tool else default


def _input(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `input`. A question about a pending tool call, or inside a tool, is an approval."""
    scope = current()
    if scope is None or stdin.in_debugger():
        with within(None):
            return wrapped(*args, **kwargs)
    prompt = str(args[0]) if args else ""
    pending = None
    with contained(scope.session, "matching a question with a tool call"):
        pending = find_pending_call(scope, prompt)
    if pending is None and scope.tool is None:
        return _plain_input(scope, prompt, lambda: wrapped(*args, **kwargs))
    request = ApprovalRequest(prompt=prompt)
    if pending:
        request["arguments"] = pending.arguments
    call = begin(scope, _action_name(scope, pending, default=""), request, pending)
    log_tool_output(scope.tool, prompt)
    try:
        if call.answer:
            echo(prompt)
            value = playback.result(call.answer)
        else:
            with within(None):
                value = {"answer": wrapped(*args, **kwargs), "actor": actor()}
            if pending is None or pending.name not in prompt:  # otherwise it may only quote the arguments
                stdin.learn_if_secret(scope, prompt, str(value["answer"]))
    except BaseException as error:
        call.finish(error=error)
        raise
    if pending:
        pending.is_denied = not str(value["answer"]).strip().lower().startswith(("y", "ok"))
    call.finish(value)
    return value["answer"]


def _plain_input(scope: Scope, prompt: str, ask: Callable[[], object]) -> str:
    """Record or replay an `input()` that is not an approval, as a read of one line from stdin."""
    reads_stdin = scope.session.is_live or scope.session.reads_stdin

    def read_line() -> str | dict[str, str] | None:
        try:
            return stdin.stored_line(scope, prompt, str(ask()) + "\n") if reads_stdin else None
        except EOFError:
            return None

    if not reads_stdin:
        echo(prompt)
    typed = read(scope, ReadKind.STDIN, "", read_line)
    if not typed:
        raise EOFError("EOF when reading a line")
    return str(typed["password"] if isinstance(typed, dict) else typed).removesuffix("\n")


def echo(prompt: str) -> None:
    """Print a prompt as `input` would have, for a replay that does not call it."""
    with within(None):
        sys.stdout.write(prompt)
        sys.stdout.flush()


def install() -> None:
    patch(builtins, "input", _input)
