"""Describes what the agent did while a process ran, so that a stand-in can keep the same pace."""

import marshal
from dataclasses import dataclass, field
from typing import Any

from ...wire.lossless_json import unpack_bytes

PIPES = ("stdin", "stdout", "stderr")
GRACE_SECONDS = 5.0
"""How long a replay waits, beyond the recorded time, for something that an edited agent may never do."""


@dataclass(slots=True)
class ProcessPace:
    """What the agent did while a process ran. The field names are stored in the outcome, under `pace`."""

    # The bytes that had passed through each of `PIPES` whenever new input followed output, and at the end.
    turns: list[list[int]] = field(default_factory=list)
    awaits_end: bool = False  # its stdin was closed before it was seen to end
    polls: int = 0  # how many polls found it running
    ended_in_poll: bool = False  # a poll, and not a wait, found that it had ended
    timeouts: int = 0
    signals: int = 0
    seconds: float = 0.0

    @staticmethod
    def from_outcome(value: dict[str, Any] | None) -> "ProcessPace":
        """Return the pace that is stored in an outcome's value."""
        return ProcessPace(**(value or {}).get("pace", {}))

    @property
    def is_held(self) -> bool:
        """True if the stand-in must keep running until the agent has timed out on it or signalled it."""
        return bool(self.timeouts or self.signals)


def script(value: dict[str, Any], *, has_stdin_pipe: bool) -> bytes:
    """Return the instructions from which `stand_in` plays a recorded process.

    `has_stdin_pipe` means stdin is a pipe.
    """
    pace, data = ProcessPace.from_outcome(value), [unpack_bytes(value.get(name, {})) for name in PIPES]
    sizes = list(map(len, data))
    # If redaction changed the sizes, the recorded turns do not apply, and all output is available at once.
    is_redacted = pace.turns[-1:] != [sizes]
    turns = [[0, *sizes[1:]], sizes] if is_redacted else [[0, 0, 0], *pace.turns]
    exit_code = int(value.get("exit_code") or 0)
    return marshal.dumps(
        [
            data[1:],
            turns,
            has_stdin_pipe,
            pace.awaits_end,
            pace.is_held,
            pace.seconds + GRACE_SECONDS,
            exit_code,
        ]
    )
