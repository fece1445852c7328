"""Hooks for how google-auth signs in, which google-genai and the Vertex clients of other SDKs rely on."""

import os
from datetime import datetime
from functools import partial
from importlib import import_module
from typing import Any

from ...wire.own_errors import suppress_own
from .. import sign_in
from ..patches import argument, on_import, patch
from ..session import within
from ..sign_in import STAND_IN, TOOLS_MAY_RUN, Cloud, Settings

# The modules whose classes of credentials fetch tokens.
_CREDENTIAL_MODULES = (
    *("google.auth.credentials", "google.auth.compute_engine.credentials", "google.auth.identity_pool"),
    *("google.auth.external_account", "google.auth.external_account_authorized_user"),
    *("google.auth.impersonated_credentials", "google.oauth2.credentials", "google.oauth2.service_account"),
)
_PUBLIC_ATTRIBUTES = ("service_account_email", "project_id")
_PUBLIC_FIELDS = ("project_id", "client_email", "universe_domain")  # of a service account's key
_REFRESH = "google refresh"

_key_file = ""  # the last one that the agent's code named in a replay, with which a live call signs in


class _StandInSigner:
    """Takes the place of a service account's private key."""

    key_id = STAND_IN

    def sign(self, _: object) -> bytes:
        return STAND_IN.encode()


def _note_key_file(source: object) -> None:
    global _key_file
    if isinstance(source, str | os.PathLike):
        _key_file = os.path.abspath(source)


def _load(name: str, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `google.auth.default` or another function that returns credentials and their project."""
    key = f"google {name}"
    if (recorded := sign_in.replayed(key)) is None:
        with sign_in.hidden(key):
            credentials, project = wrapped(*args, **kwargs)
        public = {
            each: getattr(credentials, each) for each in _PUBLIC_ATTRIBUTES if hasattr(credentials, each)
        }
        sign_in.keep(
            key, public | {"project": project, "quota": getattr(credentials, "quota_project_id", None)}
        )
        return credentials, project
    if name != "default":
        _note_key_file(argument(args, kwargs, 0, "filename"))
    return _stand_in(recorded, lambda: wrapped(*args, **kwargs)[0]), recorded.get("project")


def _load_user(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Credentials.from_authorized_user_file`."""
    key = "google user"
    if (recorded := sign_in.replayed(key)) is None:
        with sign_in.hidden(key):
            return wrapped(*args, **kwargs)
    _note_key_file(argument(args, kwargs, 0, "filename"))
    return _stand_in(recorded, lambda: wrapped(*args, **kwargs))


def _stand_in(recorded: Settings, load: Any) -> Any:
    """Return credentials for a replay. They `load` today's only for a tool that runs for real."""

    def todays_token(request: Any, scopes: object) -> tuple[str, datetime]:
        real = load()
        real.refresh(request)
        return real.token, real.expiry or datetime.max

    cls = import_module("google.oauth2.credentials").Credentials
    credentials = cls(None, quota_project_id=recorded.get("quota"), refresh_handler=todays_token)
    vars(credentials).update({each: recorded[each] for each in _PUBLIC_ATTRIBUTES if each in recorded})
    return credentials


def _load_key(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `from_filename` of the private `_service_account_info`, for a key's fields and signer."""
    key = "google key file"
    if (recorded := sign_in.replayed(key)) is None:
        with sign_in.hidden(key):
            fields, signer = wrapped(*args, **kwargs)
        sign_in.keep(key, {"fields": {name: fields[name] for name in _PUBLIC_FIELDS if name in fields}})
        return fields, signer
    _note_key_file(argument(args, kwargs, 0, "filename"))
    fields = {"client_email": STAND_IN, "token_uri": STAND_IN, "project_id": recorded.get("project")}
    signer = _StandInSigner()
    if recorded[TOOLS_MAY_RUN]:
        with within(None), suppress_own(OSError, ValueError):
            fields, signer = wrapped(*args, **kwargs)
    return fields | recorded.get("fields", {}), signer


def _parse_key(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap that module's `from_dict`. In a replay, the key that the agent has read is a redacted one."""
    key = "google key"
    if sign_in.replayed(key) is None:
        with sign_in.hidden(key):
            return wrapped(*args, **kwargs)
    with suppress_own(Exception):
        return wrapped(*args, **kwargs)
    return _StandInSigner()


def _refresh(wrapped: Any, credentials: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if (recorded := sign_in.replayed(_REFRESH)) is None:
        with sign_in.hidden(_REFRESH):
            wrapped(*args, **kwargs)
        sign_in.learn_secret(credentials.token)
        return
    credentials.token = sign_in.stand_in(Cloud.GOOGLE, _key_file)
    # A tool that runs for real fetches a token of its own only if this one has expired.
    credentials.expiry = datetime(2000, 1, 1) if recorded[TOOLS_MAY_RUN] else None


def _look_up(answer: Any, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap a look-up that credentials make for themselves, and give `answer` for it in a replay."""
    key = "google look-up"
    if sign_in.replayed(key) is not None:
        return answer
    with sign_in.hidden(key):
        return wrapped(*args, **kwargs)


def _install_credentials(module: Any) -> None:
    for cls in list(vars(module).values()):
        if (
            not isinstance(cls, type)
            or cls.__module__ != module.__name__
            or cls.__name__ == "AnonymousCredentials"
        ):
            continue
        members = vars(cls)
        if "refresh" in members and not getattr(members["refresh"], "__isabstractmethod__", False):
            patch(cls, "refresh", _refresh)
        if "from_authorized_user_file" in members:
            patch(cls, "from_authorized_user_file", _load_user)
        if "_lookup_regional_access_boundary" in members:  # private, and made on a thread of its own
            patch(cls, "_lookup_regional_access_boundary", partial(_look_up, None))


def _install_keys(module: Any) -> None:
    patch(module, "from_filename", _load_key)
    patch(module, "from_dict", _parse_key)


def _install_metadata(module: Any) -> None:
    if hasattr(module, "get_universe_domain"):
        patch(module, "get_universe_domain", partial(_look_up, "googleapis.com"))


def install(module: Any) -> None:
    for name in "default", "load_credentials_from_file", "load_credentials_from_dict":
        if hasattr(module, name):
            patch(module, name, partial(_load, name))
    for name in _CREDENTIAL_MODULES:
        on_import(name, _install_credentials)
    on_import("google.auth._service_account_info", _install_keys)
    on_import("google.auth.compute_engine._metadata", _install_metadata)
