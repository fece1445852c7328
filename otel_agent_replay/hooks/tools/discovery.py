"""Keeps the functions behind a model's tools hooked, and decides when a call of one answers the model.

An agent does not have to mark its tools. When a request offers a tool, the heap is searched for functions
that its name may stand for. A call of such a function is a tool call only if it matches one that the model
has asked for.
"""

import inspect
import json
import threading
from collections import Counter
from collections.abc import Iterator, Set
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ...model.message import Role
from ...wire.values import fields_of
from ..containment import contained
from ..pending_calls import PendingCall
from ..session import Scope, current, within
from . import trampoline
from .closures import ToolCode
from .heap import HeapSearch
from .invocation import Invocation, parameter_defaults, parameter_names, returns_of
from .tool_call import invoke

# A search walks the whole heap, so each tool gets only a few.
_SEARCHES_FOR_A_MISSING_TOOL = 2
_SEARCHES_FOR_A_NAMESAKE = 5  # a namesake is a second function behind the same tool name
_MAX_MEMBERS = 50  # of each container among a function's arguments, that are compared with the model's


class _TrampolineKey(NamedTuple):
    code: CodeType
    filename: str  # code objects from different files can compare equal
    names: frozenset[str]
    dispatched: frozenset[str]


_lock = threading.RLock()
_search_counts: Counter[str] = Counter()  # by tool name
_hooked_functions: dict[str, set[str]] = {}  # by tool name, the distinct functions that may answer it
_unanswered_counts: Counter[str] = Counter()  # by tool name, the calls that no hooked function answered
_descriptions: dict[str, set[str]] = {}  # by tool name, the descriptions that it has been offered with
_declared: set[str] = set()
_without_code: set[str] = set()
_remote: set[str] = set()
_in_frameworks: set[str] = set()
_trampolines: dict[_TrampolineKey, CodeType] = {}
_dispatched: set[str] = set()  # the tools for which a dispatcher has been hooked
_last_offer = threading.local()  # `hooked`: the tools that got a new function at this thread's last request
_tool_codes: dict[int, ToolCode] = {}  # by the `id()` of the original code


def declare(name: str) -> None:
    """Register a tool that is hooked by other means, such as `@tool`, and needs no search."""
    _declared.add(name)


def declare_dispatched(name: str) -> None:
    """Register a tool that a framework runs through a hooked method, so that it is never called missing.

    It is still searched for, since an older recording may hold the calls of its function.
    """
    _in_frameworks.add(name)


def declare_without_code(name: str) -> None:
    """Register a tool that a framework acts on itself, with no function behind it."""
    _without_code.add(name)


def declare_remote(name: str) -> None:
    """Register a tool of an MCP server, which needs no function in this process."""
    _remote.add(name)


def is_watched(name: str) -> bool:
    """True if a run of this tool would be seen by a hook."""
    return any(name in names for names in (_hooked_functions, _declared, _remote, _in_frameworks))


def is_built_in(name: str) -> bool:
    """True for a hand-off or a structured output, which has no function behind it."""
    # These are the default names of Agents SDK hand-offs, and of Pydantic AI and smolagents outputs.
    has_default_name = name.startswith(("transfer_to_", "final_result")) or name == "final_answer"
    return has_default_name or name in _without_code


def is_known(name: str) -> bool:
    """True if the tool is hooked or has no function, so that the user needs no warning about it."""
    return is_watched(name) or is_built_in(name)


def was_offered(name: str) -> bool:
    return name in _descriptions


def on_tools_offered(descriptions: dict[str, str]) -> None:
    """Hook the tools that a request offers, given as names and descriptions.

    A known name with a new description is searched for again, since it may have a new function.
    """
    new = set()
    for name, description in descriptions.items():
        known = _descriptions.setdefault(name, set())
        if description not in known and len(known) < _SEARCHES_FOR_A_NAMESAKE:
            known.add(description)
            new.add(name)
    _last_offer.hooked = set()
    if new := new - _declared - _remote - _without_code:
        _last_offer.hooked = _search(new)
    elif _has_new_closures():
        # Waiting for the model would let them grow old. The agent may not have registered them all yet.
        _last_offer.hooked = _search(young_only=True, is_early=True)


def hook_namesake(name: str) -> bool:
    """Search again after no hooked function answered a call.

    Return True if another one was found and hooked.
    """
    if name not in _hooked_functions:
        return False
    if name in getattr(_last_offer, "hooked", ()):
        return True
    if _unanswered_counts[name] >= _SEARCHES_FOR_A_NAMESAKE and not _has_new_closures():
        return False
    was_found = name in _search({name})
    _unanswered_counts[name] += not was_found
    return was_found


def on_tools_requested(names: set[str]) -> None:
    """Hook the tools that a model has asked for, whose functions may have been made since the last search."""
    missing = {
        name for name in names if not is_known(name) and _search_counts[name] < _SEARCHES_FOR_A_MISSING_TOOL
    }
    if not missing and _has_new_closures():
        _search(young_only=True)  # much cheaper, and a new closure is usually young
    if missing or _has_new_closures():
        _search(missing)


def _has_new_closures() -> bool:
    """True if a function may have been made from a tool's code since the last search."""
    with _lock:
        return any(code.has_new_function() for code in _tool_codes.values())


def _search(names: Set[str] = frozenset(), *, young_only: bool = False, is_early: bool = False) -> set[str]:
    """Hook the functions behind these tools, and any new ones behind the tools that are already hooked.

    Return the names for which a function was newly hooked. An early search draws no conclusion about the
    functions that it leaves alone.
    """
    with _lock, within(None):
        search = HeapSearch({*names, *_hooked_functions, *_dispatched} - _declared, young_only=young_only)
        hooked = _hook_all(search, names)
        files: dict[str, list[FunctionType]] = {known.code.co_filename: [] for known in _tool_codes.values()}
        for function in [each for each in search.functions if each.__code__.co_filename in files]:
            files[function.__code__.co_filename].append(function)
            known = _tool_codes.get(id(trampoline.original_code(function)))
            if known and not (is_early and function.__code__ is known.code):
                known.note_function(function)
        for known in _tool_codes.values():
            if not is_early or not known.has_new_function():
                known.update_prehook()
            if not young_only:
                known.note_full_search(files[known.code.co_filename])
        if not young_only:
            _search_counts.update(names)
        return hooked


def _hook_all(search: HeapSearch, wanted: Set[str]) -> set[str]:
    """Hook the functions that a search found, and return the names for which there was a new one.

    For a `wanted` tool that has none, hook the functions that dispatch on it.
    """
    _without_code.update(search.without_code)
    new = [(function, name) for function, name in search.found if _hook(function, name, dispatches=False)]
    hooked = {name for _, name in new}
    for name in search.names - search.without_code - {name for _, name in search.found}:
        if name in wanted or name in _dispatched:
            new += [(each, name) for each in search.dispatchers(name) if _hook(each, name, dispatches=True)]
    for key in {id(trampoline.original_code(function)) for function, _ in new}:
        _tool_codes[key].sightings += 1
    return hooked


def _hook(function: FunctionType, name: str, *, dispatches: bool) -> bool:
    """Give a function a trampoline that knows this tool name, besides any names that it already has.

    Return True if it did not know the name before.
    """
    code, hook = trampoline.original_code(function), trampoline.hook_of(function.__code__)
    known = _tool_codes.get(id(code)) or _tool_codes.setdefault(id(code), ToolCode(code))
    previous = hook.handler if hook and isinstance(hook.handler, _ToolCandidate) else None
    names = frozenset({name})
    dispatched = names if dispatches else frozenset[str]()
    # The names of a function that was hooked from the start were presumed, and give way to those found.
    if previous and (name in previous.names or function.__code__ is not known.prehook):
        names, dispatched = names | previous.names, dispatched | previous.dispatched
    key = _TrampolineKey(code, code.co_filename, names, dispatched)
    if key not in _trampolines:
        _trampolines[key] = trampoline.build(code, _ToolCandidate(function, names, dispatched))
    function.__code__ = _trampolines[key]
    known.note_hooked(function)
    if dispatches:
        _dispatched.add(name)
    else:
        innermost = trampoline.original_code(inspect.unwrap(function, stop=_wraps_non_function))
        _hooked_functions.setdefault(name, set()).add(f"{innermost.co_filename} {innermost.co_qualname}")
    return previous is None or name not in previous.names


def _wraps_non_function(function: Any) -> bool:
    return type(function.__wrapped__) is not FunctionType


class _ToolCandidate:
    """Handles the calls of a hooked function, which counts as a tool only while it answers a pending call.

    `names` are the tools that the function may stand for. For those also in `dispatched`, it is a dispatcher:
    it is told the tool's name, and chooses what to do.
    """

    def __init__(self, function: FunctionType, names: frozenset[str], dispatched: frozenset[str]) -> None:
        self.names, self.dispatched = names, dispatched
        self._parameters, self._returns = parameter_names(function), returns_of(function)
        self._defaults = parameter_defaults(function)

    def __call__(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        scope = current()
        invocation = None
        if scope is not None and scope.session.state.pending:
            with contained(scope.session, "matching a function with a tool call"):
                invocation = self._claim(
                    scope, Invocation.from_call(function, self._parameters, args, kwargs)
                )
        if scope is None or invocation is None:
            return function(*args, **kwargs)
        invocation.returns, invocation.defaults = self._returns, self._defaults
        return invoke(scope, invocation)

    def _claim(self, scope: Scope, invocation: Invocation) -> Invocation | None:
        """Match the invocation with a pending call and return it, or return None if it answers none."""
        calls = [
            call
            for call in scope.session.state.pending.waiting(scope.tool)
            # A call that other code is answering is not free: a wrapper may have handed it to another thread.
            if call.name in self.names and call.running_code in (None, invocation.code)
        ]
        values = list(_leaf_values([*invocation.args, *invocation.kwargs.values()])) if calls else []
        named = [call for call in calls if call.name in values and not self._is_agent_loop(call, values)]
        calls = named or [call for call in calls if call.name not in self.dispatched]
        by_id = [call for call in calls if call.id in values]
        if exact := by_id or [call for call in calls if _matches_arguments(call, values)]:
            invocation.claim(exact[0], is_certain=True)  # even if it has run, since the agent may retry
            if exact[0].name in self.dispatched:
                for call in by_id:  # the dispatcher was given several calls at once
                    call.has_run = True
                if isinstance(exact[0].arguments, dict):
                    invocation.arguments = exact[0].arguments
            return invocation
        for call in calls:
            if call.is_claimable and call.name not in self.dispatched and _matches_loosely(call, invocation):
                invocation.claim(call, is_certain=False)
                return invocation
        return None

    def _is_agent_loop(self, call: PendingCall, values: list[Any]) -> bool:
        """True if the function is given the whole conversation, and so is more than a dispatcher."""
        return (
            call.name in self.dispatched
            and Role.USER in values
            and Role.USER not in _leaf_values(call.arguments)
        )


def _matches_loosely(call: PendingCall, invocation: Invocation) -> bool:
    """True if the function is the tool although the agent has altered the model's arguments."""
    same_names = isinstance(call.arguments, dict) and call.arguments.keys() <= invocation.reachable.keys()
    return same_names or len(_hooked_functions.get(call.name, ())) <= 1


def _matches_arguments(call: PendingCall, values: list[Any]) -> bool:
    """True if every value that the model gave is among the function's arguments."""
    texts = set(map(str, values))
    return all(
        str(value) in texts or value in values for value in _leaf_values(call.arguments) if value is not None
    )


def _leaf_values(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the plain values inside a value, also inside JSON text, to a limited depth and breadth."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        yield value if kind is not int or value.bit_length() < 1024 else None  # `str` refuses a huge integer
        if kind is str and value.startswith("{") and depth < 6:
            try:
                yield from _leaf_values(json.loads(value), depth + 1)
            except (ValueError, RecursionError):
                return
    elif depth < 6:
        if isinstance(value, list | tuple | set | frozenset):
            members = list(islice(value, _MAX_MEMBERS))
        elif isinstance(value, dict):
            members = list(islice(value.values(), _MAX_MEMBERS))
        elif (depth < 3 and not callable(value)) or hasattr(kind, "__pydantic_fields__"):
            members = list(fields_of(value).values())
        else:
            members = [fields_of(value).get("name")]
        for member in members[:_MAX_MEMBERS]:
            yield from _leaf_values(member, depth + 1)
