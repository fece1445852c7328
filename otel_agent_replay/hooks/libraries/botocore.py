"""Hooks for how botocore signs in to AWS, which boto3 and the Bedrock clients of other SDKs rely on."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ...wire.own_errors import suppress_own
from .. import sign_in
from ..patches import patch
from ..sign_in import STAND_IN, Cloud

# The settings of a profile that decide where a request goes and how often it is tried.
_PROFILE_SETTINGS = (
    *("region", "endpoint_url", "use_fips_endpoint", "use_dualstack_endpoint", "sts_regional_endpoints"),
    *("ignore_configured_endpoint_urls", "retry_mode", "max_attempts"),
)

_profiles: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by the credentials that were found for each


def _named_profile(session: Any) -> str:
    """Return the profile that the agent's code names. One from a variable belongs to the machine."""
    return str(session.instance_variables().get("profile") or "")


def _profile_settings(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Session.get_scoped_config`, which returns a profile's section of the configuration files."""
    key = f"aws profile {_named_profile(session)}"
    if (recorded := sign_in.replayed(key)) is None:
        with sign_in.hidden(key):
            section = wrapped(*args, **kwargs)
        sign_in.keep(key, {"profile": {name: section[name] for name in _PROFILE_SETTINGS if name in section}})
        return section
    section = recorded.get("profile")
    if not isinstance(section, dict):  # the client was made before the recording began
        section = {"region": recorded["region"]} if "region" in recorded else {}
        with suppress_own(Exception):  # the profile may not exist here
            section = wrapped(*args, **kwargs) | section
    return {name: section[name] for name in _PROFILE_SETTINGS if name in section}


def _credentials(wrapped: Any, session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `Session.get_credentials`, which searches variables, files, SSO and the metadata services."""
    if session._credentials is not None:  # botocore's private cache, which also holds the agent's own keys
        return wrapped(*args, **kwargs)
    key = f"aws credentials {_named_profile(session)}"
    if (recorded := sign_in.replayed(key)) is None:
        with sign_in.hidden(key):
            found = wrapped(*args, **kwargs)
        sign_in.keep(key, {"method": found and str(getattr(found, "method", ""))})
        with suppress(TypeError):  # none were found
            _profiles[found] = _named_profile(session)
        return found
    if (method := recorded.get("method", STAND_IN)) is not None:
        from botocore.credentials import DeferredRefreshableCredentials

        session._credentials = DeferredRefreshableCredentials(partial(_todays_keys, session), method)
        _profiles[session._credentials] = _named_profile(session)
    return session._credentials


def _todays_keys(session: Any) -> dict[str, Any]:
    """Sign in for a tool that is allowed to run for real, and that uses a client with stand-ins."""
    from botocore.exceptions import NoCredentialsError

    if (found := session.get_component("credential_provider").load_credentials()) is None:
        raise NoCredentialsError
    keys, expiry = found.get_frozen_credentials(), datetime.now(UTC) + timedelta(minutes=20)
    return {
        "access_key": keys.access_key,
        "secret_key": keys.secret_key,
        "token": keys.token,
        "expiry_time": expiry.isoformat(),
    }


def _refresh(wrapped: Any, credentials: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Wrap the private `_refresh`, which runs before each use of temporary keys and may fetch new ones."""
    profile = _profiles.get(credentials, "")
    if sign_in.replayed(key := f"aws refresh {profile}") is None:
        with sign_in.hidden(key):
            wrapped(*args, **kwargs)
        for name in "_secret_key", "_token":
            sign_in.learn_secret(getattr(credentials, name, None))
        return
    from botocore.credentials import ReadOnlyCredentials

    keys = ReadOnlyCredentials(STAND_IN, STAND_IN, sign_in.stand_in(Cloud.AWS, profile))
    credentials._access_key, credentials._secret_key, credentials._token = keys[:3]
    # They count as expired, so that a tool that runs for real fetches its own.
    credentials._frozen_credentials, credentials._expiry_time = keys, datetime.fromtimestamp(0, UTC)


def install(module: Any) -> None:
    from botocore import credentials

    patch(module.Session, "get_scoped_config", _profile_settings)
    patch(module.Session, "get_credentials", _credentials)
    for cls in list(vars(credentials).values()):
        if (
            isinstance(cls, type)
            and issubclass(cls, credentials.RefreshableCredentials)
            and "_refresh" in vars(cls)
        ):
            patch(cls, "_refresh", _refresh)
