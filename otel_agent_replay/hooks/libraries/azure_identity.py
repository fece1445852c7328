"""Hooks for how azure-identity signs in, which gives Azure's OpenAI clients their tokens."""

import inspect
from functools import partial
from importlib import import_module
from typing import Any

from .. import sign_in
from ..patches import patch
from ..sign_in import Cloud

# Each method that fetches a token, with the class in `azure.core.credentials` that it returns.
_METHODS = {"get_token": "AccessToken", "get_token_info": "AccessTokenInfo"}
_KEY = "azure token"


def _stand_in(class_name: str, scopes: tuple[Any, ...]) -> Any:
    """Return a replay's token, or None. It has expired, so that a tool that runs for real fetches its own."""
    if sign_in.replayed(_KEY) is None:
        return None
    credentials = import_module("azure.core.credentials")
    return getattr(credentials, class_name)(sign_in.stand_in(Cloud.AZURE, " ".join(scopes)), 0)


def _token(class_name: str, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (token := _stand_in(class_name, args)) is None:
        with sign_in.hidden(_KEY):
            token = wrapped(*args, **kwargs)
        sign_in.learn_secret(token.token)
    return token


async def _async_token(
    class_name: str, wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (token := _stand_in(class_name, args)) is None:
        with sign_in.hidden(_KEY):
            token = await wrapped(*args, **kwargs)
        sign_in.learn_secret(token.token)
    return token


def install(module: Any) -> None:
    for cls in [getattr(module, name) for name in module.__all__ if name.endswith("Credential")]:
        for method, class_name in _METHODS.items():
            if hasattr(cls, method):
                hook = _async_token if inspect.iscoroutinefunction(getattr(cls, method)) else _token
                patch(cls, method, partial(hook, class_name))
