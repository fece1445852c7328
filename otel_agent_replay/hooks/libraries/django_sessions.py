"""Hooks that keep a Django user signed in during a replay.

Django checks a session against `SECRET_KEY` and the hash of the user's password, and a form against the CSRF
cookie. Redaction removes all three, so the recording holds what Django derived from them instead. None of
that is a credential, and the session's own row holds the same digests.
"""

from collections.abc import Callable
from typing import Any

from ...model.effect import ReadKind
from ...redact import has_placeholder
from ..containment import contained
from ..patches import argument, patch
from ..session import MISSING, current

# The salt of a session that is stored on the server is this and a class's name. A session in a cookie has
# a module's name there, and its signature is a credential.
_STORED_SESSION_SALT = "django.contrib.sessions."
_CSRF_CHECK = "django csrf check"


def _digest(key: str, compute: Callable[[], str]) -> str:
    """Return the recorded digest in a replay that has one, and otherwise compute it."""
    if (scope := current()) is None:
        return compute()
    recorded = scope.session.recorded_read(scope, ReadKind.LIBRARY_RESULT, key)
    digest: str = compute() if recorded is MISSING else recorded
    with contained(scope.session, "recording a Django session"):
        scope.session.record_read(scope, ReadKind.LIBRARY_RESULT, key, digest)
    return digest


def _signature(wrapped: Any, signer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    salt = str(signer.salt)
    if not salt.startswith(_STORED_SESSION_SALT) or salt.startswith(f"{_STORED_SESSION_SALT}backends."):
        return wrapped(*args, **kwargs)
    # Redaction may change the session's content, so only its time identifies it. A changed session diverges
    # where it is stored.
    signed_at = str(argument(args, kwargs, 0, "value")).rpartition(":")[2]
    return _digest(f"django session {signed_at}", lambda: wrapped(*args, **kwargs))


def _user_hash(wrapped: Any, user: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _digest(f"django user {user.pk}", lambda: wrapped(*args, **kwargs))


def _new_session_key(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A replay draws another key. As a secret, it matches wherever it stands, such as in a cache's key."""
    key = wrapped(*args, **kwargs)
    if scope := current():
        with contained(scope.session, "redacting a Django session"):
            scope.session.learn_secret("password", key)
    return key


def _check_csrf(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if (scope := current()) is None:
        wrapped(*args, **kwargs)
        return
    session, has_passed = scope.session, False
    try:
        passed_then = session.recorded_read(scope, ReadKind.LIBRARY_RESULT, _CSRF_CHECK) is True
        if not (passed_then and has_placeholder(args[0].META.get("HTTP_COOKIE", ""))):
            wrapped(*args, **kwargs)
        has_passed = True
    finally:
        with contained(session, "recording a CSRF check"):
            session.record_read(scope, ReadKind.LIBRARY_RESULT, _CSRF_CHECK, has_passed)


def install_signing(module: Any) -> None:
    patch(module.Signer, "signature", _signature)


def install_user(module: Any) -> None:
    # Since Django 4.1.8 this private method also makes the hashes for `SECRET_KEY_FALLBACKS`.
    user = module.AbstractBaseUser
    private = "_get_session_auth_hash"
    patch(user, private if hasattr(user, private) else "get_session_auth_hash", _user_hash)


def install_store(module: Any) -> None:
    patch(module, "get_random_string", _new_session_key)


def install_csrf(module: Any) -> None:
    # Since Django 4.0 this private method compares the request's token with its cookie, and raises.
    if hasattr(module.CsrfViewMiddleware, "_check_token"):
        patch(module.CsrfViewMiddleware, "_check_token", _check_csrf)
