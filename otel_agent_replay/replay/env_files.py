"""Serves a recorded `.env` file, which lacks the values that the recorded run did not use."""

from typing import Any

from ..config.limits import BODY_BYTES
from ..hooks.session import within
from ..redact import env_files
from ..wire.lossless_json import pack_bytes, unpack_bytes


def with_todays_values(value: Any, path: str) -> Any:
    """Return the value of a `file` read, with the unused values taken from any file on disk."""
    if "content" not in value or not env_files.is_env_file(path):
        return value
    try:
        with within(None), open(path, "rb") as file:
            today = file.read(BODY_BYTES)
    except OSError:
        return value
    return value | {"content": pack_bytes(env_files.filled(unpack_bytes(value["content"]), today))}
