"""Finds the installed package that the recorded command starts, which counts as the user's own code."""

import os
import re
import sys
import sysconfig

from ..wire.own_errors import suppress_own


def own_entry_point(argv: list[str]) -> list[str]:
    """Return the package that this command starts, as a list of one, if it is the user's own.

    A package from an index, such as pytest or uvicorn, is not the user's own, and the list is then empty.
    """
    package = argv[2].partition(".")[0] if argv[1:2] == ["-m"] and argv[2:] else ""
    if argv[1:] and os.path.dirname(argv[1]) == sysconfig.get_path("scripts"):
        # A console script starts with `from package.module import main`.
        with suppress_own(OSError, ValueError), open(argv[1], encoding="utf-8") as script:
            found = re.search(r"^from (\w+)", script.read(2000), re.MULTILINE)
            package = found[1] if found else ""
    if not package or package in (*sys.stdlib_module_names, "otel_agent_replay"):
        return []
    for folder in sys.path:
        if os.path.isdir(os.path.join(folder, package)):
            distributions = [entry for entry in os.listdir(folder) if entry.endswith(".dist-info")]
            matching = [entry for entry in distributions if entry.lower().startswith(package.lower())]
            # Installers write `direct_url.json` only for a package from a path or a URL (PEP 610).
            is_local = any(
                os.path.exists(os.path.join(folder, entry, "direct_url.json")) for entry in matching
            )
            return [package] if is_local or not distributions else []
    return []
