"""The functions that an agent calls to mark what the hooks cannot see: tools, approvals, checks and labels.

Outside a recording or a replay, none of them records anything.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar, overload

from ..hooks import approvals, callers, playback
from ..hooks.containment import contained
from ..hooks.lanes import call_site
from ..hooks.patches import hide_our_frames
from ..hooks.session import Call, current, within
from ..hooks.tools import discovery, trampoline
from ..hooks.tools.invocation import Invocation, parameter_defaults, parameter_names
from ..hooks.tools.stdout_log import log_tool_output
from ..hooks.tools.tool_call import invoke
from ..model.effect import Effect
from ..model.kinds import Kind
from ..model.requests import ApprovalRequest, RetrievalRequest, VerificationRequest
from ..wire import attributes as names
from ..wire.values import Encoder

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(*, name: str | None = None) -> Callable[[Function], Function]: ...
def tool(function: Any = None, /, *, name: str | None = None) -> Any:
    """Mark a function as a tool: every call is a step, and a replay answers it without running it.

    Use it for tools that no model asks for by name, and for code that talks to a database or a socket.
    """
    if isinstance(function, str):
        raise TypeError(f"Give a tool's name by keyword: @tool(name={function!r}).")
    if function is None:
        return lambda decorated: _as_tool(decorated, name)
    return _as_tool(function, name)


def _as_tool(function: Any, name: str | None) -> Any:
    """Return a version of `function` whose calls are recorded as a tool's."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_as_tool(function.__func__, name))
    tool_name = name or getattr(function, "__name__", type(function).__name__)
    parameters, defaults = parameter_names(function), parameter_defaults(function)
    discovery.declare(tool_name)

    def handle(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope, invocation = current(), None
        if scope is not None:
            with contained(scope.session, "describing a tool call"):
                invocation = Invocation.from_call(original, parameters, args, kwargs)
                invocation.defaults = defaults
                invocation.declare_as_tool(scope, tool_name)
        return invoke(scope, invocation) if scope and invocation else original(*args, **kwargs)

    # The trampoline goes into a copy of the function, so that a library's own function is left alone.
    if type(function) is FunctionType:
        code = trampoline.build(trampoline.original_code(function), handle)
        marked = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        marked.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(marked, function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return handle(function, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return await handle(function, args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return async_wrapper if inspect.iscoroutinefunction(function) else wrapper


@overload
def approval(
    action: str,
    *,
    risk: str | None = None,
    scope: Any = None,
    actor: str | None = None,
    decide: Callable[[], Awaitable[Any]],
) -> Awaitable[bool]: ...
@overload
def approval(
    action: str,
    *,
    risk: str | None = None,
    scope: Any = None,
    actor: str | None = None,
    decide: Callable[[], bool] | None = None,
) -> bool: ...
def approval(
    action: str, *, risk: str | None = None, scope: Any = None, actor: str | None = None, decide: Any = None
) -> Any:
    """Ask whether an action may go ahead, and keep the request, decision, actor and time.

    It asks at the terminal, where anything but `y` or `yes` is a denial, unless `decide` gives the answer.
    If `decide` is an async function, await the result. A replay gives the recorded decision and asks no one.
    """
    details = ", ".join(
        f"{label}: {value}" for label, value in (("risk", risk), ("scope", scope)) if value is not None
    )
    prompt = f"Allow {action}{f' ({details})' if details else ''}? [y/N] "

    def begin() -> Call:
        run_scope = current()
        if run_scope is None:
            return Call()
        pending = approvals.find_pending_call(run_scope, prompt)
        return approvals.begin(
            run_scope, action, ApprovalRequest(action=action, risk=risk, scope=scope), pending
        )

    def outcome_of(answer: Any) -> dict[str, Any]:
        """Return the outcome to record for an answer."""
        if inspect.isawaitable(answer):  # an awaitable is truthy, and would count as a yes
            getattr(answer, "close", lambda: None)()  # or Python warns that it was never awaited
            raise TypeError(
                "decide returned an awaitable. Pass an `async def` function, and await approval()."
            )
        return {"approved": bool(answer), "actor": actor or (None if decide else approvals.actor())}

    async def ask_async() -> bool:
        call = begin()
        try:
            with within(None):
                value = (
                    await playback.async_result(call.answer) if call.answer else outcome_of(await decide())
                )
        except BaseException as error:
            hide_our_frames(error)
            call.finish(error=error)
            raise
        call.finish(value)
        return bool(value["approved"])

    if inspect.iscoroutinefunction(decide) or inspect.iscoroutinefunction(type(decide).__call__):
        return ask_async()
    call = begin()
    try:
        if call.answer and decide is None:
            approvals.echo(prompt)
        if decide is None and (run_scope := current()):
            log_tool_output(run_scope.tool, prompt)
        with within(None):
            if call.answer:
                value = playback.result(call.answer)
            else:
                value = outcome_of(decide() if decide else _ask_at_terminal(prompt))
    except BaseException as error:
        hide_our_frames(error)
        call.finish(error=error)
        raise
    call.finish(value)
    return bool(value["approved"])


def _ask_at_terminal(prompt: str) -> bool:
    try:
        return input(prompt).strip().lower() in ("y", "yes")
    except EOFError:
        return False


def retrieved(ids: Iterable[Any], *, query: str | None = None, source: str = "documents") -> None:
    """Note which documents a search returned, as a step."""
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": source}
    _record_report(
        Kind.RETRIEVAL, source, RetrievalRequest(query=query, ids=list(ids)), attributes=attributes
    )


def verification(name: str, passed: bool, *, detail: Any = None) -> None:
    """Note the result of a check that the agent made on its own work, as a step."""
    failed = {} if passed else {"error.type": "VerificationFailed", "error.message": str(detail or name)}
    request = VerificationRequest(name=name, passed=bool(passed), detail=detail)
    _record_report(Kind.VERIFICATION, name, request, end_attributes=failed)


def annotate(
    *,
    prompt_version: str | None = None,
    session_id: str | None = None,
    user_id: str | None = None,
    release: str | None = None,
) -> None:
    """Label the current run, so that `ls` and SQL can find it."""
    values = {
        names.PROMPT_VERSION: prompt_version,
        "session.id": session_id,
        "user.id": user_id,
        "service.version": release,
    }
    if (scope := current()) is None:
        return
    labels = {key: str(value) for key, value in values.items() if value is not None}
    if labels:
        scope.session.note(labels)


def fail(reason: str) -> None:
    """Mark the current run as failed although nothing was raised. The agent goes on."""
    if scope := current():
        scope.session.note(
            {names.FAILURE: str(reason), names.FAILED_AT: scope.parent and scope.parent.span_id}
        )


def _record_report(
    kind: Kind,
    name: str,
    request: RetrievalRequest | VerificationRequest,
    *,
    attributes: dict[str, Any] | None = None,
    end_attributes: dict[str, Any] | None = None,
) -> None:
    """Record a step that the agent only reports, and that needs no answer."""
    if scope := current():
        with contained(scope.session, f"recording a {kind}"):
            encoded = Encoder(callers.is_user_class).encode(request)
            effect = Effect(kind, str(name), encoded, site=call_site(scope), attributes=attributes or {})
            scope.session.begin(scope, effect).finish(attributes=end_attributes)
