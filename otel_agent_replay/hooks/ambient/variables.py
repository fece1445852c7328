"""Hooks for environment variables: those that the user's code reads, and the settings and keys of SDKs."""

import os
import re
from functools import lru_cache
from typing import Any

from ...model.effect import ReadKind
from ...redact import is_secret_name
from ...redact.placeholders import UNUSED
from .. import callers
from ..containment import contained
from ..patches import patch
from ..session import MISSING, Scope, current, within
from . import held_variables

# These configure the interpreter, the dynamic loader or this tool, so a replay must use its own values.
_NEVER_RECORDED = re.compile(r"PYTHON|LD_|DYLD_|AGENT_REPLAY_")
_SDK_SETTING = re.compile(
    r"(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|GOOGLE_GENAI|GOOGLE_CLOUD|LITELLM|OLLAMA)_(?!.*(FILE|PATH|DIR|CONFIG))"
    r"|.*_(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\w*|MODEL|REGION|API_VERSION)$"
)
# These are bound once, because looking up an enum member would slow every read.
_VARIABLE, _LIBRARY_VARIABLE = ReadKind.VARIABLE, ReadKind.LIBRARY_VARIABLE

_assigned: set[str] = set()  # variables that the agent has set or deleted, whose values need no recording
# The very strings that iteration has yielded. A lookup with one of them is part of a copy or a walk.
_listed: dict[str, str] = {}
_served_names: set[str] = set()  # those that a replay has listed from the recording


@lru_cache(maxsize=4096)
def is_read_by_sdks(name: str) -> bool:
    """True for a variable that is recorded even when a library reads it: an SDK's setting, or a secret."""
    return bool(_SDK_SETTING.match(name)) or is_secret_name(name)


def is_recordable(name: Any) -> bool:
    return isinstance(name, str) and not _NEVER_RECORDED.match(name)


def is_assigned(name: str) -> bool:
    return name in _assigned


def _get(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name):
        return wrapped(name)
    is_listed = _listed.get(name) is name
    value, is_recorded = MISSING, False
    if name not in _assigned:
        is_recorded = is_read_by_sdks(name) or callers.user_caller() is not None
        value = scope.session.recorded_read(scope, _VARIABLE if is_recorded else _LIBRARY_VARIABLE, name)
    if value is MISSING:
        try:
            value = wrapped(name)
        except KeyError:
            if not (is_recorded or is_listed):
                raise
            value = None
    if is_listed and value is not None:
        if is_recorded:
            held_variables.held_by(scope.session).add_value(name, value)
        return value
    if value == UNUSED and not scope.session.is_live:  # a recorded `.env` file has set it
        value = None
    if is_recorded:
        held_variables.record_variable(scope.session, name, value)
    # Before it sets a variable from a file, python-dotenv checks whether there is one.
    if value is not None and (is_recorded or name in _assigned):
        for held in held_variables.visible_to(scope.session):
            held.use(name)
    if value is None:
        if is_listed and name in _served_names:
            return ""  # the recording has only its name
        if environ.encodekey(name) not in vars(environ)["_data"]:  # raise it with its usual traceback
            return wrapped(name)
        raise KeyError(name) from None
    return value


def _change(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap setting or deleting a variable, to record whether it was there before."""
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name) or name in _assigned:
        return wrapped(*args)
    before = scope.session.recorded_read(scope, _VARIABLE, name)
    with within(None):
        before = environ.get(name) if before is MISSING else before
    is_deletion = len(args) == 1
    if before is None or (is_deletion and _listed.get(name) is not name):
        held_variables.record_variable(scope.session, name, before)
    elif is_deletion:  # `clear()`, as `mock.patch.dict` calls before it puts every variable back
        held_variables.held_by(scope.session).add_value(name, before)
    _assigned.add(name)
    _served_names.discard(name)
    # Before a deletion, make the variable present or absent as it was in the recording.
    if is_deletion:
        environ[name] = before or ""
        if before is None:
            wrapped(name)
    return wrapped(*args)


def _assign(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _change(wrapped, environ, args, kwargs)
    if (scope := current()) and isinstance(args[0], str) and isinstance(args[1], str):
        scope.session.learn_secret(args[0], args[1])  # it may be a key that was loaded from a file


def _iterate(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap iteration over `os.environ`, so that a replay lists the variables that the recording used."""
    scope = current()
    if scope is None or environ is not os.environ:
        return wrapped()
    by_user = callers.user_caller() is not None
    names = list(wrapped())
    if not scope.session.is_live:
        names = _replayed_names(scope, names, by_user=by_user)
    if by_user:
        with contained(scope.session, "listing the variables"):
            own = [name for name in names if is_recordable(name) and name not in _assigned]
            held_variables.held_by(scope.session).add_names(own)
    # Each name is a string object of our own making, which no literal or computed name can be.
    return (_listed.get(name) or _listed.setdefault(name, (name + " ")[:-1]) for name in names)


def _replayed_names(scope: Scope, today: list[str], *, by_user: bool) -> list[str]:
    """Return the recorded names, then those of today that the recording cannot have depended on."""
    # Leave out what the recording did not have, since looking it up would fail.
    today = [
        name
        for name in today
        if name in _assigned or scope.session.recorded_read(scope, _VARIABLE, name) is not None
    ]
    recorded, is_whole = held_variables.recorded_names(scope) if by_user else (None, False)
    if recorded is None:
        return today
    held_variables.source_names.update()
    others = [
        name
        for name in today
        if name in _assigned
        or not is_recordable(name)
        or not (is_whole or held_variables.source_names.has(name))
    ]
    _served_names.update(name for name in recorded if name not in _assigned)
    return list(
        dict.fromkeys([*(name for name in recorded if name not in _assigned or name in others), *others])
    )


def install() -> None:
    # `os.getenv` and every other method of the mapping go through these four. `os.environb` has the same
    # class.
    environ = type(os.environ)
    patch(environ, "__getitem__", _get)
    patch(environ, "__setitem__", _assign)
    patch(environ, "__delitem__", _change)
    patch(environ, "__iter__", _iterate)
