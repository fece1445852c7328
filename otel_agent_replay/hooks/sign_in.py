"""What the hooks for cloud sign-ins share.

A sign-in is set-up, not a step. A recording hides it, so that none of its keys or tokens is stored, and
keeps only the settings that shape later requests, such as a region or a project, and any failure. A replay
needs no credentials: it gets stand-ins, which the launcher replaces in a live call.
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from functools import cache
from typing import Any, cast
from urllib.parse import quote
from weakref import WeakKeyDictionary

from ..model.effect import ReadKind
from ..wire.handover import VARIABLE
from .containment import contained
from .interruptions import is_interruption
from .patches import argument, patch, with_argument
from .session import MISSING, Scope, Session, current, is_unguarded, process_session, within

STAND_IN = "agent-replay-sign-in"
"""Begins each key and token that a replay is given."""

TOOLS_MAY_RUN = "tools_may_run"
"""A setting that a replay adds. It is true if a tool may run for real, and so needs real credentials."""

Settings = dict[str, Any]


class Cloud(StrEnum):
    AWS = "aws"
    GOOGLE = "google"
    AZURE = "azure"


_ENV_POSITION = 10  # among the arguments of `Popen`

_is_signing_in = ContextVar("agent_replay_signing_in", default=False)
_kept: dict[str, Settings] = {}  # what this process has recorded, by key
_attempts: WeakKeyDictionary[Session, Counter[str]] = WeakKeyDictionary()  # of each run, by key


def stand_in(cloud: Cloud, detail: str = "") -> str:
    """Return a token that tells the launcher how to sign in. `detail` is a profile, key file or scope."""
    return f"{STAND_IN}.{cloud}.{quote(detail, safe='')}"


def replayed(key: str) -> Settings | None:
    """Return a sign-in's recorded settings, or raise its recorded error. None means: sign in for real."""
    scope = current()
    if scope is None or scope.session.is_live or is_unguarded():
        return None
    settings: Settings = scope.session.recorded_read(scope, ReadKind.SIGN_IN, key)
    if settings is MISSING:
        return None
    attempt = _next_attempt(scope.session, key)
    if (failure := scope.session.recorded_read(scope, ReadKind.SIGN_IN_ERROR, attempt)) is not MISSING:
        scope.session.record_read(scope, ReadKind.SIGN_IN_ERROR, attempt, failure)
        raise error_from(failure)
    keep(key, {name: value for name, value in settings.items() if name != TOOLS_MAY_RUN})
    return settings


@contextmanager
def hidden(key: str) -> Iterator[None]:
    """Hide a real sign-in from the other hooks, and record its error if it fails."""
    scope = current()
    if scope and not scope.session.is_live:  # the recording has this sign-in as steps, which are answered
        yield
        return
    attempt = _next_attempt(scope.session, key) if scope else key
    _hook_commands()
    token = _is_signing_in.set(True)
    try:
        with within(None):
            yield
    except Exception as error:
        if scope and not is_interruption(error):
            with contained(scope.session, "recording a sign-in"):
                scope.session.record_read(scope, ReadKind.SIGN_IN_ERROR, attempt, described_error(error))
        raise
    finally:
        _is_signing_in.reset(token)


@cache
def _hook_commands() -> None:
    """Keep the hooks out of a command that a sign-in starts. `gcloud`, `aws` and `az` are Python programs."""

    def start(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_signing_in.get():
            given = argument(args, kwargs, _ENV_POSITION, "env")
            environment = {**(os.environ if given is None else given), VARIABLE: ""}
            args, kwargs = with_argument(args, kwargs, _ENV_POSITION, "env", environment)
        return wrapped(*args, **kwargs)

    patch(subprocess.Popen, "__init__", start)


def keep(key: str, settings: Settings) -> None:
    """Record a sign-in's settings with the process, since later requests and jobs use the same client."""
    if settings and _kept.get(key) != settings and (session := process_session()):
        _kept[key] = settings
        with contained(session, "recording a sign-in"), within(None):
            session.record_read(Scope(session), ReadKind.SIGN_IN, key, settings)


def learn_secret(value: object) -> None:
    """Show the redactor a key or token that a hidden sign-in got, in case the agent prints or sends it."""
    scope = current()
    for session in {process_session(), scope.session if scope else None}:
        if session and isinstance(value, str):
            session.learn_secret("access_token", value)


def _next_attempt(session: Session, key: str) -> str:
    counts = _attempts.setdefault(session, Counter())
    counts[key] += 1
    return f"{key} {counts[key]}"


def described_error(error: Exception) -> Settings:
    """Return an error's class and message. Its other attributes may hold the request that it came from."""
    described: Settings = {"module": type(error).__module__, "class": type(error).__name__}
    if isinstance(response := getattr(error, "response", None), dict):  # botocore's, which has the code
        described["response"] = {"Error": response.get("Error", {})}
    return described | {"message": str(error)}


def error_from(described: Settings) -> Exception:
    name = str(described.get("class"))
    cls: Any = getattr(sys.modules.get(str(described.get("module"))), name, None)
    if not (isinstance(cls, type) and issubclass(cls, Exception)):
        # botocore makes a class for each of a service's errors as it runs.
        base = getattr(sys.modules.get("botocore.exceptions"), "ClientError", Exception)
        cls = type(
            name, (base if "response" in described else Exception,), {"__module__": described.get("module")}
        )
    error: Exception = cast(Any, cls).__new__(cls)
    error.args = (described.get("message"),)
    vars(error).update(message=described.get("message"), response=described.get("response"), kwargs={})
    return error
