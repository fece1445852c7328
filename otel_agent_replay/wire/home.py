"""The paths in AGENT_REPLAY_HOME that the recorder and the store both use."""

import os


def catalog_path(home: str) -> str:
    return os.path.join(home, "catalog.sqlite")


def lock_path(home: str, name: str) -> str:
    """Return the path of the lock file with this name."""
    return os.path.join(home, "locks", name)
