"""The command that starts an agent, where it is offered for pasting. In a trace it is anybody's text."""

import os
import re

EXAMPLE = ["python", "agent.py"]

_PYTHON = re.compile(r"python[0-9.]*")
_NODE_SCRIPT = re.compile(r"[^-].*\.[cm]?[jt]sx?")


def pasteable(command: list[str]) -> list[str]:
    """Only a script or a module, with no option of its interpreter, and nothing that acts as it is pasted."""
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
