"""Hooks for the functions that check a password against its hash.

Redaction removes both, so a replay cannot repeat the check. It gets the recorded answer if it asks about the
same redacted values.
"""

from functools import partial
from typing import Any

from ...model.effect import ReadKind
from ...redact import has_placeholder
from ..containment import contained
from ..databases.secret_marks import Mark, unmarked
from ..patches import patch
from ..session import MISSING, current


def _check(
    name: str,
    mismatch: tuple[type[Exception], ...],
    wrapped: Any,
    _: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """`mismatch` holds what the function raises for a wrong password, if it does not return False."""
    if (scope := current()) is None:
        return wrapped(*args, **kwargs)
    session = scope.session
    texts = [
        each.decode(errors="replace") if isinstance(each, bytes) else each
        for each in (*args, *kwargs.values())
        if isinstance(each, str | bytes)
    ][:2]
    recorded = session.recorded_read(scope, ReadKind.LIBRARY_RESULT, name)
    check: dict[str, Any] = {"of": [{Mark.TOKEN: text} for text in texts]}
    try:
        if recorded is not MISSING and "result" in recorded and _is_same(unmarked(recorded["of"]), texts):
            result = unmarked(recorded["result"])
            if mismatch and result is False:
                raise mismatch[0]("The password does not match the supplied hash")
            result = tuple(result) if isinstance(result, list) else result
        else:
            result = wrapped(*args, **kwargs)
        if isinstance(result, bool):
            check["result"] = result
        elif isinstance(result, tuple):  # the second item is a flag, or a new hash
            check["result"] = [{Mark.SECRET: each} if isinstance(each, str) else each for each in result]
        return result
    except mismatch:
        check["result"] = False
        raise
    finally:
        with contained(session, "recording a password check"):
            session.record_read(scope, ReadKind.LIBRARY_RESULT, name, check)


def _is_same(recorded: list[str], today: list[str]) -> bool:
    """True if today's check has redacted values, and each stands where it stood in the recording."""
    redacted = [(at, text) for at, text in enumerate(today) if has_placeholder(text)]
    return bool(redacted) and all(recorded[at : at + 1] == [text] for at, text in redacted)


def _hook(library: str, owner: Any, *functions: str, mismatch: tuple[type[Exception], ...] = ()) -> None:
    for name in functions:
        if hasattr(owner, name):
            patch(owner, name, partial(_check, f"{library} {name}", mismatch))


def install_argon2(module: Any) -> None:
    _hook("argon2", module.PasswordHasher, "verify", mismatch=(module.exceptions.VerifyMismatchError,))


def install_bcrypt(module: Any) -> None:
    _hook("bcrypt", module, "checkpw")


def install_django(module: Any) -> None:
    # Since Django 5.0, `check_password` and its async twin both call `verify_password`.
    _hook("django", module, "verify_password" if hasattr(module, "verify_password") else "check_password")


def install_passlib(module: Any) -> None:
    _hook("passlib", module.CryptContext, "verify", "verify_and_update")


def install_pwdlib(module: Any) -> None:
    _hook("pwdlib", module.PasswordHash, "verify", "verify_and_update")


def install_werkzeug(module: Any) -> None:
    _hook("werkzeug", module, "check_password_hash")
