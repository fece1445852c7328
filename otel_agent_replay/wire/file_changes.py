"""What a run did to files, as `agent_replay.files` holds it."""

from typing import NotRequired, TypedDict

from ..model.terms import OpenTerm


class FileVerb(OpenTerm):
    """What became of a file, by whatever means."""

    WRITE = "write"
    APPEND = "append"
    DELETE = "delete"
    MOVE = "move"  # from a file that the run did not write
    COPY = "copy"  # likewise


class FileChange(TypedDict):
    """One file. The size and the digests are of what was written, less its secrets and the project's folder.

    They are left out if that content is too large, or could not be read back.
    """

    path: str  # relative to the project's folder, if it lies inside
    verb: FileVerb
    source: NotRequired[str]  # of a move or a copy
    size: NotRequired[int]
    digest: NotRequired[str]
    any_order: NotRequired[str]  # the same for its lines in any order
    text: NotRequired[str]  # its start, which only a replay keeps
    tools: NotRequired[list[str]]  # those within which it was changed


UNLISTED = "*"
"""The path that stands for all the files past `WRITTEN_FILES`."""
