"""Keeps the functions behind a model's tools hooked, and decides when a call answers the model."""

import inspect
import json
import sys
import threading
from collections import Counter
from types import CodeType, FunctionType
from typing import Any

from ...wire.values import fields_of
from ..pending_calls import PendingCall
from ..session import Scope, contained, current, within
from . import trampoline
from .heap import HeapSearch
from .invocation import Invocation, parameter_names, returns_of
from .tool_call import invoke

_SEARCHES_FOR_A_MISSING_TOOL = 2
_SEARCHES_FOR_A_NAMESAKE = 5

_lock = threading.RLock()
_searched: Counter[str] = Counter()
_codes: dict[str, set[str]] = {}  # a tool -> the distinct functions that may answer it
_unanswered: Counter[str] = Counter()
_offered: dict[str, set[str]] = {}  # a tool -> its descriptions
_declared: set[str] = set()
_without_code: set[str] = set()
_remote: set[str] = set()
_trampolines: dict[tuple[CodeType, str, frozenset[str], frozenset[str]], CodeType] = {}
_closure_codes: dict[int, CodeType] = {}  # code that new closures may be made from
_references_when_hooked: list[int] = []


def declare(name: str) -> None:
    """This tool is hooked by other means."""
    _declared.add(name)


def has_no_code(name: str) -> None:
    """A framework acts on this tool itself."""
    _without_code.add(name)


def served_elsewhere(name: str) -> None:
    """An MCP server has this tool, so it needs no function here."""
    _remote.add(name)


def is_watched(name: str) -> bool:
    return name in _codes or name in _declared or name in _remote


def is_built_in(name: str) -> bool:
    """Hand-offs and structured outputs have no function behind them."""
    return (
        name.startswith(("transfer_to_", "final_result")) or name == "final_answer" or name in _without_code
    )


def is_known(name: str) -> bool:
    """Whether a tool needs no warning."""
    return is_watched(name) or is_built_in(name)


def was_offered(name: str) -> bool:
    return name in _offered


def offered(descriptions: dict[str, str]) -> None:
    """A request carries these tools. A known name with a new description may have a new function."""
    new = set()
    for name, description in descriptions.items():
        known = _offered.setdefault(name, set())
        if description not in known and len(known) < _SEARCHES_FOR_A_NAMESAKE:
            known.add(description)
            new.add(name)
    if new := new - _declared - _remote - _without_code:
        _search(new)


def has_a_namesake(name: str) -> bool:
    """No hooked function answered a call of this tool. Says whether another could have, and hooks it."""
    if name not in _codes or _unanswered[name] >= _SEARCHES_FOR_A_NAMESAKE:
        return False
    _unanswered[name] += 1
    before = len(_codes[name])
    _search({name})
    return len(_codes[name]) > before


def requested(names: set[str]) -> None:
    """A model has asked for these tools, whose functions may have been made since the last search."""
    missing = {
        name for name in names if not is_known(name) and _searched[name] < _SEARCHES_FOR_A_MISSING_TOOL
    }
    if not missing and _has_new_closures():
        _search(set(_codes), young_only=True)
    if missing or _has_new_closures():
        _search(missing | set(_codes))


def _has_new_closures() -> bool:
    """Each function that is not yet hooked holds one more reference to its code."""
    with _lock:
        return _references() != _references_when_hooked


def _references() -> list[int]:
    return list(map(sys.getrefcount, _closure_codes.values()))


def _search(names: set[str], *, young_only: bool = False) -> None:
    with _lock, within(None):
        _hook_all(names, young_only)
        if not young_only:
            _searched.update(names)
            _references_when_hooked[:] = _references()


def _hook_all(names: set[str], young_only: bool) -> None:
    search = HeapSearch(names - _declared, young_only=young_only)
    _without_code.update(search.without_code)
    for function, name in search.found:
        _hook(function, name, dispatches=False)
    for name in search.names - search.without_code - {name for _, name in search.found}:
        for function in search.dispatchers(name):
            _hook(function, name, dispatches=True)


def _hook(function: FunctionType, name: str, *, dispatches: bool) -> None:
    code, hook = trampoline.original_code(function), trampoline.hook_of(function.__code__)
    before = hook.handler if hook and isinstance(hook.handler, _Candidate) else None
    names, dispatched = (before.names, before.dispatched) if before else (frozenset[str](), frozenset[str]())
    key = code, code.co_filename, names | {name}, dispatched | ({name} if dispatches else set())
    if key not in _trampolines:
        _trampolines[key] = trampoline.build(code, _Candidate(function, *key[2:]))
    function.__code__ = _trampolines[key]
    if not dispatches:
        innermost = trampoline.original_code(inspect.unwrap(function, stop=_is_last))
        _codes.setdefault(name, set()).add(f"{innermost.co_filename} {innermost.co_qualname}")
    if "<locals>" in code.co_qualname:
        _closure_codes[id(code)] = code


def _is_last(function: Any) -> bool:
    return type(function.__wrapped__) is not FunctionType


class _Candidate:
    """A hooked function. It is a tool only while it answers a pending call."""

    def __init__(self, function: FunctionType, names: frozenset[str], dispatched: frozenset[str]) -> None:
        self.names, self.dispatched = names, dispatched
        self._parameters, self._returns = parameter_names(function), returns_of(function)

    def __call__(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        invocation = None
        if scope is not None and scope.session.state.pending:
            with contained(scope.session, "matching a function with a tool call"):
                invocation = self._claim(scope, Invocation.of(function, self._parameters, args, kwargs))
        if scope is None or invocation is None:
            return function(*args, **kwargs)
        invocation.returns = self._returns
        return invoke(scope, invocation)

    def _claim(self, scope: Scope, invocation: Invocation) -> Invocation | None:
        calls = [
            call
            for call in scope.session.state.pending.waiting(scope.tool)
            # A wrapper that has taken a call up may hand it to another thread.
            if call.name in self.names and call.running in (None, invocation.code)
        ]
        given = list(_leaves([*invocation.args, *invocation.kwargs.values()], 0)) if calls else []
        named = [call for call in calls if call.name in given and not self._is_the_loop(call, given)]
        calls = named or [call for call in calls if call.name not in self.dispatched]
        by_id = [call for call in calls if call.id in given]
        if exact := by_id or [call for call in calls if _fits(call, given)]:
            invocation.take(exact[0], for_good=True)  # even one that has run: the agent may be trying again
            if exact[0].name in self.dispatched:
                for call in by_id:  # it was handed several at once
                    call.ran = True
                if isinstance(exact[0].arguments, dict):
                    invocation.arguments = exact[0].arguments
            return invocation
        for call in calls:
            if call.open and call.name not in self.dispatched and _may_be_tidied(call, invocation):
                invocation.take(call, for_good=False)
                return invocation
        return None

    def _is_the_loop(self, call: PendingCall, given: list[Any]) -> bool:
        """A function that is given the whole conversation goes on with it, and is more than a dispatcher."""
        return call.name in self.dispatched and "user" in given and "user" not in _leaves(call.arguments, 0)


def _may_be_tidied(call: PendingCall, invocation: Invocation) -> bool:
    """Whether a function is the tool although its arguments are not quite those that the model gave."""
    same_names = isinstance(call.arguments, dict) and call.arguments.keys() <= invocation.reachable.keys()
    return same_names or len(_codes.get(call.name, ())) <= 1


def _fits(call: PendingCall, given: list[Any]) -> bool:
    """Whether every value that the model gave is among a function's arguments."""
    texts = set(map(str, given))
    return all(
        str(value) in texts or value in given for value in _leaves(call.arguments, 0) if value is not None
    )


def _leaves(value: Any, depth: int) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        yield value if kind is not int or value.bit_length() < 1024 else None
        if kind is str and value.startswith("{") and depth < 6:
            try:
                yield from _leaves(json.loads(value), depth + 1)
            except (ValueError, RecursionError):
                return
    elif depth < 6:
        if isinstance(value, list | tuple | set | frozenset):
            members = list(value)
        elif isinstance(value, dict):
            members = list(value.values())
        elif (depth < 3 and not callable(value)) or hasattr(kind, "__pydantic_fields__"):
            members = list(fields_of(value).values())
        else:
            members = [fields_of(value).get("name")]
        for member in members[:50]:
            yield from _leaves(member, depth + 1)
