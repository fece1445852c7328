"""Passes the config file to the hooks in Node, which ship without packages and so have no TOML parser.

Most values travel in the hand-over, which is an environment variable. A value that may be secret must not,
because the agent and its children can read it there. Node gets those over a pipe, from a short-lived Python
process. The other half is `js/src/core/config/handed_config.js`.
"""

import json
import os
import sys
from typing import TypedDict

from ..errors import AgentReplayError
from ..installation import FOLDER
from . import key_file, settings

_PLAIN_KEYS = ("strict", "redact_personal", "redact_exempt", "key_file")
_SECRET_KEYS = ("key", "redact")  # a pattern may spell out the very secret that it removes
_IMPORT_ROOT = os.path.dirname(FOLDER)
_READER = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import print_values; print_values()"


class HandedConfig(TypedDict):
    """The part of the config file that Node needs to record."""

    file: str  # empty if there is no file, or nothing in it
    values: dict[str, object]
    withheld: list[str]  # the keys that are set in the file but left out of `values`
    reader: list[str]  # the command that runs `print_values`


def handed_config() -> HandedConfig:
    """Return what can safely go into the agent's environment."""
    file, values = _values_for_node()
    withheld = [key for key in _SECRET_KEYS if key in values]
    if "key_file" in values and not os.path.isfile(key_file.in_file()):
        withheld.append("key_file")  # it may be a key that was pasted in by mistake
    return {
        "file": file,
        "values": {key: value for key, value in values.items() if key not in withheld},
        "withheld": withheld,
        # -I and -S keep the agent's PYTHONPATH, and with it our own start-up hook, out of the reader.
        "reader": [sys.executable, "-I", "-S", "-c", _READER, _IMPORT_ROOT],
    }


def print_values() -> None:
    """Print the values that Node needs as JSON, secrets included, or exit with the mistake in the file."""
    try:
        file, values = _values_for_node()
    except AgentReplayError as error:
        sys.exit(str(error))
    print(json.dumps({"file": file, "values": values}))


def _values_for_node() -> tuple[str, dict[str, object]]:
    file, in_file = settings.config_file()
    values: dict[str, object] = {key: in_file[key] for key in _PLAIN_KEYS + _SECRET_KEYS if key in in_file}
    for key in values:
        settings.ALL[key].in_file()  # raises if the value is not valid
    if settings.ALL["server"].in_file():
        values["server"] = True  # the launcher does the sending, so Node needs no address
    return file if in_file else "", values
