"""Hooks for the price map that LiteLLM downloads from native code, on a thread that its import starts.

Releases that download it in Python need none: a request during an import is already optional.
"""

import json
import sys
from typing import Any

from .. import downloads
from ..containment import contained
from ..patches import patch
from ..session import process_session, replay_session, within

_KEY = "LiteLLM's price map"


def _download(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In a replay, behave as if the download had been called off."""
    return None if replay_session() else wrapped(*args, **kwargs)


def _install_map(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the map that a download has put in place of the bundled one."""
    result = wrapped(*args, **kwargs)
    if (session := process_session()) and session.is_live:
        with contained(session, "recording a download"), within(None):
            rows = dict(sys.modules["litellm"].model_cost)
            downloads.keep(_KEY, {"content": json.dumps(rows, default=dict).encode()})
    return result


def install(litellm: Any) -> None:
    """Give a replay the recorded map as soon as LiteLLM is imported."""
    module = sys.modules.get("litellm.litellm_core_utils.get_model_cost_map")
    if hasattr(module, "_refreshed") and (record := downloads.replayed(_KEY)) and "content" in record:
        with within(None):
            vars(module)["install_model_cost_map"](record["content"])


def install_price_map(module: Any) -> None:
    if hasattr(module, "_refreshed"):  # both functions are private
        patch(module, "_refreshed", _download)
        patch(module, "_install", _install_map)
