"""A digest of a proxied agent's code. It tells a failure that was worked on from one that went away."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ...config.limits import MIB
from . import ENDINGS

_NOT_THE_AGENTS = ("node_modules", "vendor", "target", "build", "obj", "venv", "__pycache__")
_MOST_NAMES, _MOST_BYTES = 3000, 64 * MIB


def fingerprint(command: list[str]) -> str:
    """Of the programs that the command names, and the source files nearest to the current folder."""
    named = [word for word in command if word.endswith(ENDINGS) or os.access(word, os.X_OK)]
    nearby = [path for path in islice(_paths(), _MOST_NAMES) if path.endswith(ENDINGS)]
    digest, left = hashlib.sha256(), _MOST_BYTES
    for path in filter(os.path.isfile, dict.fromkeys(map(os.path.realpath, [*named, *nearby]))):
        with suppress(OSError), open(path, "rb") as file:
            content = file.read(left)
            digest.update(content)
            left -= len(content)
    return digest.hexdigest()


def _paths() -> Iterator[str]:
    folders = ["."]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not entry.name.startswith(".") and entry.name not in _NOT_THE_AGENTS:
                    folders += [entry.path] * entry.is_dir(follow_symlinks=False)
                    yield entry.path
