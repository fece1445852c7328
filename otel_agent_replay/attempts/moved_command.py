"""Adapts a recorded command to a machine where the project and its packages are in other folders."""

import os
import shutil
from typing import Any

from ..errors import AgentReplayError
from ..installation import agent_python

_SCRIPT_FOLDERS = ("bin", "Scripts")


def installed_command(context: dict[str, Any]) -> str | None:
    """Return the name of the installed command, such as `uvicorn`, that a Python process was started by."""
    script = next(map(str, context.get("argv", ())[1:2]), "")
    folder, name = os.path.split(script)
    is_beside_python = folder == os.path.dirname(str(context.get("executable")))
    is_in_project = folder == os.path.join(str(context.get("root")), "bin")
    is_installed = is_beside_python or (os.path.basename(folder) in _SCRIPT_FOLDERS and not is_in_project)
    return name if os.path.isabs(script) and is_installed and not name.endswith(".py") else None


def locate(name: str, run_id: str) -> str:
    """Return the path of an installed command, preferably the one that belongs to the agent's Python."""
    if path := shutil.which(name, path=os.path.dirname(agent_python())) or shutil.which(name):
        return path
    raise AgentReplayError(
        f"{run_id} was started by {name}, which is not installed here. Install it, or add the command "
        "that starts the agent here, after --."
    )


def in_todays_project(words: list[str], recorded_root: str, folder: str) -> list[str]:
    """Return a command's words, with each path inside the recorded project's folder moved to `folder`."""
    if recorded_root in (folder, os.sep) or not os.path.isabs(recorded_root):
        return words

    def moved(word: str) -> str:
        option, equals, path = word.partition("=") if word.startswith("--") else ("", "", word)
        if path != recorded_root and not path.startswith(recorded_root + os.sep):
            return word
        return option + equals + folder + path.removeprefix(recorded_root)

    return list(map(moved, words))
