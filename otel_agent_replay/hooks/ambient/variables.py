"""Hooks for environment variables: those that the user's code reads, and the settings and keys of SDKs."""

import os
import re
from functools import lru_cache
from typing import Any

from ...model.effect import ReadKind
from ...redact import is_secret_name
from .. import callers
from ..patches import patch
from ..session import MISSING, Scope, current, within

# These configure the interpreter, the dynamic loader or this tool, so a replay must use its own values.
_NEVER_RECORDED = re.compile(r"PYTHON|LD_|DYLD_|AGENT_REPLAY_")
_SDK_SETTING = re.compile(
    r"(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|GOOGLE_GENAI|GOOGLE_CLOUD|LITELLM|OLLAMA)_(?!.*(FILE|PATH|DIR|CONFIG))"
    r"|.*_(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\w*|MODEL|REGION|API_VERSION)$"
)
# These are bound once, because looking up an enum member would slow every read.
_VARIABLE, _LIBRARY_VARIABLE = ReadKind.VARIABLE, ReadKind.LIBRARY_VARIABLE
_NAMES_RECORDED = ""  # no variable has this name, so it can mark that the list of names has been recorded

_assigned: set[str] = set()  # variables that the agent has set or deleted, whose values need no recording


@lru_cache(maxsize=4096)
def is_read_by_sdks(name: str) -> bool:
    """True for a variable that is recorded even when a library reads it: an SDK's setting, or a secret."""
    return bool(_SDK_SETTING.match(name)) or is_secret_name(name)


def is_recordable(name: Any) -> bool:
    return isinstance(name, str) and not _NEVER_RECORDED.match(name)


def record_variable(scope: Scope, name: str, value: str | None) -> None:
    """Record the value that a variable started with, once for each run."""
    if name not in scope.session.state.recorded_variables:
        scope.session.state.recorded_variables.add(name)
        scope.session.record_read(Scope(scope.session), _VARIABLE, name, value)


def _get(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name) or name in _assigned:
        return wrapped(name)
    is_recorded = is_read_by_sdks(name) or callers.user_caller() is not None
    value = scope.session.recorded_read(scope, _VARIABLE if is_recorded else _LIBRARY_VARIABLE, name)
    if value is MISSING:
        try:
            value = wrapped(name)
        except KeyError:
            value = None
    if is_recorded:
        record_variable(scope, name, value)
    if value is None:
        raise KeyError(name) from None
    return value


def _change(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap setting or deleting a variable, to record the value that it had before."""
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name) or name in _assigned:
        return wrapped(*args)
    before = environ.get(name)
    record_variable(scope, name, before)
    _assigned.add(name)
    # Before a deletion, make the variable present or absent as it was in the recording.
    if len(args) == 1:
        environ[name] = before or ""
        if before is None:
            wrapped(name)
    return wrapped(*args)


def _assign(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _change(wrapped, environ, args, kwargs)
    if (scope := current()) and isinstance(args[0], str) and isinstance(args[1], str):
        scope.session.learn_secret(args[0], args[1])  # it may be a key that was loaded from a file


def _iterate(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap iteration over `os.environ`, so that a replay lists the variables that the recording had."""
    scope = current()
    by_user = callers.user_caller() is not None
    if scope is None or environ is not os.environ or (scope.session.is_live and not by_user):
        return wrapped()
    with within(None):
        present = list(wrapped())
    # Leave out what the recording did not have, since looking it up would fail.
    present = [
        name
        for name in present
        if name in _assigned or scope.session.recorded_read(scope, _VARIABLE, name) is not None
    ]
    if not by_user:
        return iter(present)
    recorded = scope.session.recorded_read(scope, ReadKind.VARIABLE_NAMES, "")
    if _NAMES_RECORDED not in scope.session.state.recorded_variables:
        scope.session.state.recorded_variables.add(_NAMES_RECORDED)
        names = list(filter(is_recordable, present)) if recorded is MISSING else recorded
        scope.session.record_read(Scope(scope.session), ReadKind.VARIABLE_NAMES, "", names)
    if recorded is MISSING:
        return iter(present)
    not_replayed = [name for name in present if name in _assigned or not is_recordable(name)]
    return iter(
        dict.fromkeys(
            [*(name for name in recorded if name not in _assigned or name in not_replayed), *not_replayed]
        )
    )


def install() -> None:
    # `os.getenv` and every other method of the mapping go through these four. `os.environb` has the same
    # class.
    environ = type(os.environ)
    patch(environ, "__getitem__", _get)
    patch(environ, "__setitem__", _assign)
    patch(environ, "__delitem__", _change)
    patch(environ, "__iter__", _iterate)
