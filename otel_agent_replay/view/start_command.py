"""Decides whether a recorded start command is safe to offer for pasting into a shell.

The command comes from a trace, which anyone may have written.
"""

import os
import re

EXAMPLE = ["python", "agent.py"]

_PYTHON = re.compile(r"python[0-9.]*")
_NODE_SCRIPT = re.compile(r"[^-].*\.[cm]?[jt]sx?")


def pasteable(command: list[str]) -> list[str]:
    """Return the command in a form that is safe to paste, or an empty list if there is none.

    It must run a Python or Node script or module, pass no option to the interpreter, and hold no control
    character that a terminal would act on.
    """
    # In fish, a backslash escapes the quote that would end the word.
    if not command or not all(word.isprintable() and "\\" not in word for word in command):
        return []
    if command[0].endswith(".py"):
        command = ["python", *command]
    program, rest = os.path.basename(command[0]), command[1:]
    match [program, *rest]:
        case [_, first, *_] if _PYTHON.fullmatch(program):
            return ["python", *rest] if first == "-m" or (first.endswith(".py") and first[0] != "-") else []
        case ["node" | "tsx", script, *_] | ["npx", "tsx", script, *_] if _NODE_SCRIPT.fullmatch(script):
            return [program, *rest]
        case ["npm", "start"]:
            return [program, *rest]
    return []
