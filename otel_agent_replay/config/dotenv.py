"""Reads one variable from a `.env` file, without loading the file into the environment."""

import codecs
import os
import re

from .text_files import decode_text


def from_dotenv(name: str, folder: str = ".") -> str | None:
    """Return the variable's value in the folder's `.env`, or None if it is not set or cannot be read.

    The file is the agent's own, so only that value must be UTF-8.
    """
    path = os.path.join(folder, ".env")
    try:
        with open(path, "rb") as file:
            lines = file.read().removeprefix(codecs.BOM_UTF8).splitlines()
    except OSError:
        return None
    assignment = re.compile(
        rb"""\s*(?:export\s+)?%b\s*=(?!\s+#)\s*["']?([^\s"']+)""" % re.escape(os.fsencode(name))
    )
    for number, line in enumerate(lines, 1):
        if found := assignment.match(line):
            return decode_text(found[1], path, first_line=number)
    return None
