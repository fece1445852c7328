"""What the launcher tells a replaying process, through a private scratch folder."""

import os
import pickle
from dataclasses import dataclass, field
from typing import IO, Any

from ..installation import MODULE_NAME
from ..model.span import Span
from .policy import AttemptRules


@dataclass(slots=True)
class Consent:
    """Whether the user has agreed to something. The copies of a plan share it, so it is asked once."""

    agreed: bool = False


@dataclass(slots=True)
class Plan:
    """Everything that the processes of one attempt need to know."""

    host: list[Span]  # the trace of the process
    hosted: list[list[Span]]  # its requests or jobs that are to be replayed, in order
    target: str  # the trace whose verdict is wanted
    steps: dict[str, int]  # an effect's span -> the number of its step
    replay_ids: dict[str, str]  # a recorded trace -> the trace of its replay
    trusted: bool  # False for a trace that anyone may have written
    recorded_root: str  # the project's folder when it was recorded
    temporary_folder: str
    first_placeholder: int  # the first placeholder number that the recording has not used
    signal: int | None = None  # the signal that interrupted the recording
    run_tools: list[str] = field(default_factory=list)  # from `--run-tool`
    changed: list[str] = field(default_factory=list)  # definitions that differ from the recorded source
    break_at: int | None = None  # the step at which to open the debugger
    post_mortem: bool = False  # open the debugger at a crash or a divergence
    policy: AttemptRules | None = None  # None for a plain replay
    rebuilt: bool = False  # `host` is a script that was made from other tracing
    # In a rebuilt run: for each tool, which of the values that its traced result could stand for to try.
    readings: dict[str, int] = field(default_factory=dict)
    unconfined: Consent = field(default_factory=Consent)  # to run native code that the kernel does not hold

    @property
    def lets_tools_run(self) -> bool:
        """True if a tool may run for real. The kernel's backstops cannot be lifted, so are left out."""
        return bool(self.policy and self.policy.allowed)

    @property
    def is_for_host(self) -> bool:
        """True if the verdict is wanted for the whole process, and not for one of its requests or jobs."""
        return self.target == self.host[0].trace_id

    def save(self, scratch: str) -> None:
        """Write the plan to the scratch folder, and make the folders that a replay uses there."""
        for folder in "claims", "files", "gone", "linked", "owned", "private", "served", "tmp":
            os.mkdir(os.path.join(scratch, folder))
        with open(os.path.join(scratch, "plan"), "wb") as file:
            pickle.dump(self, file)

    @staticmethod
    def load(scratch: str) -> "Plan":
        with open(os.path.join(scratch, "plan"), "rb") as file:
            plan: Plan = load_pickle(file)
        return plan


def load_pickle(file: IO[bytes]) -> Any:
    """Read what the launcher or a replayed process has just pickled in their private scratch folder."""
    return _Unpickler(file).load()


class _Unpickler(pickle.Unpickler):
    """Finds our classes although the two processes may have imported this package under different names."""

    def find_class(self, module: str, name: str) -> Any:
        package, dot, rest = module.partition(".")
        is_ours = package.lstrip("_") == MODULE_NAME.lstrip("_")
        return super().find_class(MODULE_NAME + dot + rest if is_ours else module, name)
