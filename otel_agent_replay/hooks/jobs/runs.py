"""The run of one job, whichever framework started it."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...config.limits import MIB
from ...wire.lossless_json import dumps, pack_bytes
from ...wire.values import NotRebuildableError
from ..containment import contained
from ..lanes import Lane, in_lane
from ..patches import hide_our_frames
from ..session import RunEntry, Scope, Session, within
from .values import encode


class JobRun:
    """A run that has begun. Its job's code goes `inside` it, in one piece or in several."""

    def __init__(
        self,
        host: Session,
        entry: RunEntry,
        *,
        opaque: Sequence[str] = (),
        labels: dict[str, Any] | None = None,
        failures_only: bool = False,
    ) -> None:
        """`opaque` names the classes of the arguments that could not be stored."""
        self.session = host.enter(entry, labels or {}, failures_only=failures_only)
        self._lane, self.data, self._started = Lane(), entry.data, _now()
        if opaque:
            self.session.gap(
                f"The job was given a {opaque[0]}, which cannot be recorded, so nothing can start it again. "
                "Pass plain data, such as an id or a path.",
                blocks_replay=True,
            )

    @contextmanager
    def inside(self) -> Iterator[None]:
        with within(Scope(self.session)), in_lane(self._lane):
            yield

    def end(self, error: BaseException | None, result: Any = None) -> None:
        """End the run. A replay compares the result, as it does a response, and prints it."""
        with contained(self.session, "ending a job"), within(None):
            self.data["seconds"] = round(_now() - self._started, 3)
            body = text_of(result).encode(errors="replace")[:MIB].decode(errors="ignore")
            if body and not self.session.is_live:
                print("".join(map(_printable, body)), flush=True)
            self.session.end(error, {"body": pack_bytes(body.encode())} if body else None)


def _now() -> float:
    with within(None):
        return time.monotonic()


def text_of(result: Any) -> str:
    """Return a result as text: a string as it is, and any other value but None as tagged JSON."""
    return "" if result is None else result if type(result) is str else dumps(encode(result))


def _printable(character: str) -> str:
    return character if character.isprintable() or character in "\n\t" else ascii(character)[1:-1]


def decoded(entry: RunEntry, name: str) -> Any:
    """Return a member of a recorded entry's data as the value that it was."""
    assert entry.decoder is not None
    return entry.decoder.decode(entry.data[name])


@contextmanager
def replaying(entry: RunEntry) -> Iterator[None]:
    """Print what a replayed job raises, as its framework would have logged it, and go on to the next."""
    try:
        yield
    except NotRebuildableError as error:
        print(f"agent-replay: an argument of {entry.name} cannot be rebuilt: {error}", file=sys.stderr)
    except Exception as error:
        hide_our_frames(error)
        traceback.print_exception(error)


@contextmanager
def time_limit(entry: RunEntry, seconds: float | None, error: BaseException) -> Iterator[None]:
    """Raise `error` in a replayed job after `seconds`, as its worker did if the recording took that long."""
    # A worker starts its timer a little before the job.
    was_reached = seconds and 0 < seconds * 0.9 <= entry.data.get("seconds", 0)
    if not (seconds and was_reached and threading.current_thread() is threading.main_thread()):
        yield
        return

    def interrupt(*_: object) -> None:
        raise error

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
