"""Where no mount can make /dev/shm private, lets a replay change only the names that it has made there.

Landlock cannot tell those from the others, and semaphores need the folder.
"""

import os
import shutil
from contextlib import suppress

FOLDER = "/dev/shm"


def admit(scratch: str, path: str) -> bool:
    """True if a real path lies under a name in /dev/shm that is new, or is the replay's own."""
    if not path.startswith(f"{FOLDER}/"):
        return False
    name = path.removeprefix(f"{FOLDER}/").partition("/")[0]
    marker = os.path.join(_markers(scratch), name)
    if not os.path.lexists(os.path.join(FOLDER, name)):
        os.makedirs(marker, exist_ok=True)
    return os.path.isdir(marker)


def remove_own(scratch: str) -> None:
    """Remove what a finished replay has left in /dev/shm."""
    with suppress(OSError):
        for name in os.listdir(_markers(scratch)):
            try:
                os.unlink(path := os.path.join(FOLDER, name))
            except OSError:
                shutil.rmtree(path, ignore_errors=True)


def _markers(scratch: str) -> str:
    return os.path.join(scratch, "shared-memory")
