"""Reads one variable from a `.env` file, without loading the file into the environment."""

import os
import re


def from_dotenv(name: str, folder: str = ".") -> str | None:
    """Return the variable's value in the folder's `.env`, or None if it is not set or cannot be read."""
    try:
        with open(os.path.join(folder, ".env"), encoding="utf-8-sig", errors="replace") as file:
            text = file.read()
    except OSError:
        return None
    found = re.search(rf"""^(?:export )?{re.escape(name)} ?= ?["']?([^\s"']+)""", text, re.MULTILINE)
    return found[1] if found else None
