"""The explicit API, for what cannot be seen from outside. Outside a recording, none of it has an effect."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar, overload

from ..hooks import approvals, callers, playback
from ..hooks.lanes import call_site
from ..hooks.patches import hide
from ..hooks.session import Call, contained, current, within
from ..hooks.tools import discovery, trampoline
from ..hooks.tools.invocation import Invocation, parameter_names
from ..hooks.tools.stdout_log import printed_by
from ..hooks.tools.tool_call import invoke
from ..model.effect import Effect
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
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_as_tool(function.__func__, name))
    chosen, parameters = (
        name or getattr(function, "__name__", type(function).__name__),
        parameter_names(function),
    )
    discovery.declare(chosen)

    def handle(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope, invocation = current(), None
        if scope is not None:
            with contained(scope.session, "describing a tool call"):
                invocation = Invocation.of(original, parameters, args, kwargs)
                invocation.declared(scope, chosen)
        return invoke(scope, invocation) if scope and invocation else original(*args, **kwargs)

    if type(function) is FunctionType:  # a copy, so that a library's own function is left alone
        code = trampoline.build(trampoline.original_code(function), handle)
        marked = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        marked.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(marked, function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return handle(function, args, kwargs)
        except BaseException as error:
            hide(error)
            raise

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return await handle(function, args, kwargs)
        except BaseException as error:
            hide(error)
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
        where = current()
        if where is None:
            return Call()
        pending = approvals.concerned(where, prompt)
        return approvals.begin(where, action, {"action": action, "risk": risk, "scope": scope}, pending)

    def decided(answer: Any) -> dict[str, Any]:
        if inspect.isawaitable(answer):  # which would count as a yes
            getattr(answer, "close", lambda: None)()
            raise TypeError(
                "decide returned an awaitable. Pass an `async def` function, and await approval()."
            )
        return {"approved": bool(answer), "actor": actor or (None if decide else approvals.actor())}

    async def ask_async() -> bool:
        call = begin()
        try:
            with within(None):
                value = await playback.async_result(call.answer) if call.answer else decided(await decide())
        except BaseException as error:
            hide(error)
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
        if decide is None and (where := current()):
            printed_by(where.tool, prompt)
        with within(None):
            value = (
                playback.result(call.answer) if call.answer else decided(decide() if decide else _ask(prompt))
            )
    except BaseException as error:
        hide(error)
        call.finish(error=error)
        raise
    call.finish(value)
    return bool(value["approved"])


def _ask(prompt: str) -> bool:
    try:
        return input(prompt).strip().lower() in ("y", "yes")
    except EOFError:
        return False


def retrieved(ids: Iterable[Any], *, query: str | None = None, source: str = "documents") -> None:
    """Note which documents a search returned, as a step."""
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": source}
    _observe("retrieval", source, {"query": query, "ids": list(ids)}, attributes, {})


def verification(name: str, passed: bool, *, detail: Any = None) -> None:
    """Note the result of a check that the agent made on its own work, as a step."""
    failed = {} if passed else {"error.type": "VerificationFailed", "error.message": str(detail or name)}
    _observe("verification", name, {"name": name, "passed": bool(passed), "detail": detail}, {}, failed)


def annotate(
    *,
    prompt_version: str | None = None,
    session_id: str | None = None,
    user_id: str | None = None,
    release: str | None = None,
) -> None:
    """Label the current run, so that `ls` and SQL can find it."""
    given = {
        names.PROMPT_VERSION: prompt_version,
        "session.id": session_id,
        "user.id": user_id,
        "service.version": release,
    }
    if (scope := current()) and (
        labels := {key: str(value) for key, value in given.items() if value is not None}
    ):
        scope.session.note(labels)


def fail(reason: str) -> None:
    """Mark the current run as failed although nothing was raised. The agent goes on."""
    if scope := current():
        scope.session.note(
            {names.FAILURE: str(reason), names.FAILED_AT: scope.parent and scope.parent.span_id}
        )


def _observe(
    kind: str, name: str, request: dict[str, Any], attributes: dict[str, Any], ending: dict[str, Any]
) -> None:
    if scope := current():
        with contained(scope.session, f"recording a {kind}"):
            encoded = Encoder(callers.is_user_class).encode(request)
            effect = Effect(kind, str(name), encoded, call_site(scope), attributes=attributes)
            scope.session.begin(scope, effect).finish(attributes=ending)
