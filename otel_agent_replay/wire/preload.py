"""Adds our hooks to NODE_OPTIONS, and removes them again."""

import os
import re

from ..installation import FOLDER

_OURS = re.compile(r'--require "(?:[^"\\]|\\.)*/(?:otel_agent_replay/node|js/src/core)/preload\.js" ?')


def with_preload(options: str) -> str:
    """Return NODE_OPTIONS with our hooks first, before any modules that the user's options load."""
    folders = os.path.join(FOLDER, "node"), os.path.join(os.path.dirname(FOLDER), "js", "src", "core")
    for folder in folders:  # in a wheel, then in a checkout
        if os.path.isfile(path := os.path.join(folder, "preload.js")):
            quoted = path.replace("\\", "\\\\").replace('"', '\\"')
            return f'--require "{quoted}" {_OURS.sub("", options)}'.rstrip()
    return options


def leave_node_unhooked() -> None:
    """Remove our hooks from NODE_OPTIONS in this process.

    A Node process that a Python agent starts, such as an MCP server, is recorded as one step, like any other
    program.
    """
    if options := _OURS.sub("", os.environ.pop("NODE_OPTIONS", "")):
        os.environ["NODE_OPTIONS"] = options
