"""What can go wrong in a store, and how users hear of it."""

from ..errors import AgentReplayError


class Conflict(Exception):
    """Another process changed what this work was based on. The work starts again."""


class Unavailable(AgentReplayError):
    """The catalog cannot be used just now: its disk is full or read-only, or it stayed locked."""


class Unreachable(Unavailable):
    """A shared store's service does not answer. That says nothing of what it holds."""


class CatalogLost(AgentReplayError):
    def __init__(self, path: str, how: str) -> None:
        super().__init__(
            f"The store's catalog, {path}, is {how}. "
            "`agent-replay compact --rebuild` makes a new one from the stored spans."
        )


class DamagedSegment(AgentReplayError):
    def __init__(self, path: str, table: str, cause: str) -> None:
        advice = "`agent-replay compact --rebuild` derives it again from the stored spans."
        if table == "spans":
            advice = (
                "Restore it from a backup. Or give up the runs in it: "
                "move it out of the store, then run `agent-replay compact --rebuild`."
            )
        super().__init__(f"{path} cannot be read ({cause}). {advice}")
        self.path, self.table = path, table


class TooNew(AgentReplayError):
    def __init__(self, path: str, version: int) -> None:
        super().__init__(
            f"{path} was written by a newer release (format {version}). Upgrade otel-agent-replay to read it."
        )
