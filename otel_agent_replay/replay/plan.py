"""What the launcher tells a replaying process, through a private scratch folder."""

import os
import pickle
from dataclasses import dataclass, field

from ..model.span import Span
from .policy import AttemptRules


@dataclass(slots=True)
class Plan:
    host: list[Span]  # the trace of the process
    hosted: list[list[Span]]  # its requests or jobs that are to be replayed, in order
    target: str  # the trace whose verdict is wanted
    steps: dict[str, int]  # an effect's span -> the number of its step
    replay_ids: dict[str, str]  # a recorded trace -> the trace of its replay
    trusted: bool
    recorded_root: str
    temporary_folder: str
    first_placeholder: int
    signal: int | None = None  # that interrupted the recording
    run_tools: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # definitions that differ from the recorded source
    break_at: int | None = None
    post_mortem: bool = False
    policy: AttemptRules | None = None  # of `verify` or `fork`
    rebuilt: bool = False  # `host` is a script that was made from other tracing
    readings: dict[str, int] = field(default_factory=dict)  # a tool -> which reading of its results to try

    def save(self, scratch: str) -> None:
        for folder in "claims", "files", "gone", "owned", "served":
            os.mkdir(os.path.join(scratch, folder))
        with open(os.path.join(scratch, "plan"), "wb") as file:
            pickle.dump(self, file)

    @staticmethod
    def load(scratch: str) -> "Plan":
        with open(os.path.join(scratch, "plan"), "rb") as file:
            plan: Plan = pickle.load(file)  # our own launcher has just written it
        return plan
