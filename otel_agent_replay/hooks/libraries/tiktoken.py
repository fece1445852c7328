"""A hook for tiktoken, which downloads the vocabulary of an encoding when that is first used."""

import zlib
from typing import Any

from .. import downloads
from ..patches import argument, patch


def _read_file_cached(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    url = argument(args, kwargs, 0, "blobpath")
    if not isinstance(url, str) or "://" not in url:
        return wrapped(*args, **kwargs)
    if (record := downloads.replayed(url)) and "content" in record:
        return zlib.decompress(record["content"]) if record.get("compressed") else record["content"]

    def describe(content: bytes) -> downloads.Record:
        # A vocabulary whose hash is in the code is a published one. It holds no secret, but has lines that
        # redaction would take for one.
        if argument(args, kwargs, 1, "expected_hash"):
            return {"content": zlib.compress(content, 1), "compressed": True}
        return {"content": content}

    return downloads.fetch(url, lambda: wrapped(*args, **kwargs), describe)


def install(module: Any) -> None:
    patch(module, "read_file_cached", _read_file_cached)
