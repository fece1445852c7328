"""Tells an agent's own process from a wrapper: a command, such as a shell script, that no hooks guard."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import dropwhile

from .processes import ProcessLaunch
from .runtimes import located

_INTERPRETER = re.compile(r"python[\d.]*\w?|node|nodejs|tsx|ts-node")
_PYTHON_SCRIPT = re.compile(rb"#!(\S*/|\S*/env +)python[\d.]*\w?\s")
# Python and Node programs that start others. sitecustomize.py and preload.js keep the hooks out of them.
_LAUNCHER = re.compile(
    r"(^|/)(conda|hatch|mamba|nox|pdm|pip3?|pipenv|pipx|poetry|tox|(npm|npx|pnpm|yarn)(-cli|-[\d.]+)?(\.c?js)?)$"
    r"|node_modules/"
)


def is_wrapper(launch: ProcessLaunch) -> bool:
    """False for Python, Node and a Python script such as `uvicorn`, also after `env NAME=VALUE`."""
    words = launch.command
    if os.path.basename(words[0]) == "env":
        words = list(dropwhile(lambda word: re.match(r"\w+=", word), words[1:])) or words
    program, *arguments = words
    if _INTERPRETER.fullmatch(os.path.basename(program)):
        return bool(_LAUNCHER.search(next((word for word in arguments if not word.startswith("-")), "")))
    path = os.path.join(launch.folder, located(program, launch.folder, launch.environment))
    with suppress(OSError), open(path, "rb") as file:
        return bool(_LAUNCHER.search(program)) or not _PYTHON_SCRIPT.match(file.read(1024))
    return True


def launcher_variables(scratch: str) -> dict[str, str]:
    """Return the settings with which `uv run` starts a program without the network, or a write of its own."""
    return {"UV_NO_SYNC": "1", "UV_OFFLINE": "1", "UV_CACHE_DIR": _uv_cache(scratch)}


def cache_copies(scratch: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return where to mount a copy of each real cache. uv's holds the packages of `uv run --with`."""
    caches = environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return {environment.get("UV_CACHE_DIR") or os.path.join(caches, "uv"): _uv_cache(scratch)}


def _uv_cache(scratch: str) -> str:
    return os.path.join(scratch, "uv")
