"""The errors that a store raises, with the messages that users see."""

from ..errors import AgentReplayError


class Conflict(Exception):
    """Another process changed the data that this work was based on, so the work must be retried."""


class Unavailable(AgentReplayError):
    """The store cannot be used at the moment, for example because its disk is full or it is locked."""


class Unreachable(Unavailable):
    """A shared store's bucket or database does not answer. This does not mean that data is missing."""


class CatalogLost(AgentReplayError):
    """The catalog is missing or damaged, and must be rebuilt from the segments."""

    def __init__(self, path: str, condition: str) -> None:
        super().__init__(
            f"The store's catalog, {path}, is {condition}. "
            "`agent-replay compact --rebuild` makes a new one from the stored spans."
        )


class DamagedSegment(AgentReplayError):
    """One of a segment's Parquet files cannot be read."""

    def __init__(self, path: str, table: str, cause: str) -> None:
        advice = "`agent-replay compact --rebuild` derives it again from the stored spans."
        if table == "spans":
            advice = (
                "Restore it from a backup. Or, if you can do without its runs, "
                "move it out of the store, then run `agent-replay compact --rebuild`."
            )
        super().__init__(f"{path} cannot be read ({cause}). {advice}")
        self.path, self.table = path, table


class TooNew(AgentReplayError):
    """A file or catalog has a newer format than this release can read."""

    def __init__(self, path: str, version: int) -> None:
        super().__init__(
            f"{path} was written by a newer release (format {version}). Upgrade otel-agent-replay to read it."
        )
        self.path = path


class EncryptionMismatch(AgentReplayError):
    """An inbox file is encrypted and its store is not, or the reverse. The file itself may be intact."""

    def __init__(self, path: str, *, is_encrypted: bool) -> None:
        states = (
            "is encrypted, but the store is not" if is_encrypted else "is not encrypted, but the store is"
        )
        super().__init__(f"{path} {states}. Move it to the inbox of the store that it was written for.")
