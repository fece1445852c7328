"""Environment variables: those that the user's code reads, and the settings and keys that SDKs read."""

import os
import re
from functools import lru_cache
from typing import Any

from ...redact import is_secret_name
from .. import callers
from ..patches import patch
from ..session import MISSING, Scope, current, within

_NEVER = re.compile(r"PYTHON|LD_|DYLD_|AGENT_REPLAY_")
_SDK_SETTING = re.compile(
    r"(OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|GOOGLE_GENAI|GOOGLE_CLOUD|LITELLM|OLLAMA)_(?!.*(FILE|PATH|DIR|CONFIG))"
    r"|.*_(BASE_URL|API_BASE|ENDPOINT|ENDPOINT_URL\w*|MODEL|REGION|API_VERSION)$"
)
_assigned: set[str] = set()


@lru_cache(maxsize=4096)
def sdks_read(name: str) -> bool:
    return bool(_SDK_SETTING.match(name)) or is_secret_name(name)


def is_recordable(name: Any) -> bool:
    return isinstance(name, str) and not _NEVER.match(name)


def remember(scope: Scope, name: str, value: str | None) -> None:
    """Keep the value that a variable started with."""
    if name not in scope.session.state.variables:
        scope.session.state.variables.add(name)
        scope.session.remember(Scope(scope.session), "variable", name, value)


def _get(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name) or name in _assigned:
        return wrapped(name)
    kept = sdks_read(name) or callers.user_caller() is not None
    value = scope.session.recall(scope, "variable" if kept else "library variable", name)
    if value is MISSING:
        try:
            value = wrapped(name)
        except KeyError:
            value = None
    if kept:
        remember(scope, name, value)
    if value is None:
        raise KeyError(name) from None
    return value


def _set(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, scope = args[0], current()
    if scope is None or environ is not os.environ or not is_recordable(name) or name in _assigned:
        return wrapped(*args)
    before = environ.get(name)
    remember(scope, name, before)
    _assigned.add(name)
    if len(args) == 1:  # make what is about to be deleted as present, or absent, as the recording had it
        environ[name] = before or ""
        if before is None:
            wrapped(name)
    return wrapped(*args)


def _assign(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _set(wrapped, environ, args, kwargs)
    if (scope := current()) and isinstance(args[0], str) and isinstance(args[1], str):
        scope.session.learn_header(args[0], args[1])  # a key that was loaded from a file


def _names(wrapped: Any, environ: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    by_user = callers.user_caller() is not None
    if scope is None or environ is not os.environ or (scope.session.live and not by_user):
        return wrapped()
    with within(None):
        today = list(wrapped())
    # Leave out what the recording did not have, since looking it up would fail.
    today = [
        name
        for name in today
        if name in _assigned or scope.session.recall(scope, "variable", name) is not None
    ]
    if not by_user:
        return iter(today)
    recorded = scope.session.recall(scope, "variable names", "")
    if "" not in scope.session.state.variables:
        scope.session.state.variables.add("")
        names = list(filter(is_recordable, today)) if recorded is MISSING else recorded
        scope.session.remember(Scope(scope.session), "variable names", "", names)
    if recorded is MISSING:
        return iter(today)
    own = [name for name in today if name in _assigned or not is_recordable(name)]
    return iter(dict.fromkeys([*(name for name in recorded if name not in _assigned or name in own), *own]))


def install() -> None:
    environ = type(os.environ)
    patch(environ, "__getitem__", _get)
    patch(environ, "__setitem__", _assign)
    patch(environ, "__delitem__", _set)
    patch(environ, "__iter__", _names)
