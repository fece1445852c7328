"""The errors that callers of a backend can tell apart."""

from ..errors import AgentReplayError


class NoSuchRun(AgentReplayError):
    """No stored run has the given name."""


class ProtectedRun(AgentReplayError):
    """The run exists but cannot be erased at present, for example because it is held."""


class UnfinishedErasure(AgentReplayError):
    """The erased runs have left the catalog, but some of their bytes are still on disk."""
