"""The errors that callers of a backend can tell apart."""

from contextvars import ContextVar

from ..errors import AgentReplayError

command_needs_admin = ContextVar("command_needs_admin", default=False)
"""Whether the running command writes to a collector too, so that a refused read advises an `admin` token."""


class NoSuchRun(AgentReplayError):
    """No stored run has the given name."""

    @classmethod
    def named(cls, name: str, where: str) -> "NoSuchRun":
        """Return the error for a name that was looked up `where`, such as "on the collector"."""
        if name.strip().lower() == "last":
            return cls(f"There is no run {where} yet. Record one: agent-replay run agent.py")
        return cls(f"There is no run {name[:200]!r} {where}. `agent-replay ls --all` lists the runs.")


class ProtectedRun(AgentReplayError):
    """The run exists but cannot be erased at present, for example because it is held."""


class UnfinishedErasure(AgentReplayError):
    """The erased runs have left the catalog, but some of their bytes are still on disk."""
