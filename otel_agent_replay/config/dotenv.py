"""Reads one variable from the `.env` file of the current folder, without loading the file."""

import re
from contextlib import suppress


def from_dotenv(name: str) -> str | None:
    with suppress(OSError), open(".env", encoding="utf-8-sig", errors="replace") as file:
        found = re.search(
            rf"""^(?:export )?{re.escape(name)} ?= ?["']?([^\s"']+)""", file.read(), re.MULTILINE
        )
        return found[1] if found else None
    return None
