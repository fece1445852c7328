"""The environment variable by which a launcher, or a hooked process, tells its children about their run."""

import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from ..config.node import HandedConfig, handed_config
from ..installation import FOLDER

VARIABLE = "AGENT_REPLAY_SESSION"
BOOT_FOLDER = os.path.join(FOLDER, "boot")
"""Goes first on the agent's PYTHONPATH, so that its `sitecustomize` starts the hooks."""


class Handover(NamedTuple):
    """What a child process needs in order to join a run. It is never stored, so it has no format version."""

    home: str  # the store's folder
    trace_id: str
    parent: str  # the id of the span that a new interpreter's span goes under
    root: str  # the folder that the run's paths are relative to
    agent: str  # the agent's name
    failures_only: bool = False
    launcher: int = 0  # the launcher's process id
    pid: int = 0  # if `parent` is an interpreter's span, that interpreter's process id
    grandparent: str = ""  # the parent of `parent`, for an interpreter that replaces itself through exec
    scratch: str = ""  # in a replay, the folder that holds the plan
    recorded: Sequence[str] = ()  # in a replay, the span ids of the recorded interpreters that this may be
    config: HandedConfig | None = None  # for Node; the launcher adds it in `variables`
    wrapt: str = ""  # the file of the launcher's wrapt package, which it adds in the same way
    prefix: str = ""  # `sys.prefix` of the nearest hooked Python above the child, if there is one

    def variables(self) -> dict[str, str]:
        """Return the environment variables that pass this hand-over to a child."""
        fields = self._asdict()
        if self.launcher and self.config is None:
            fields["config"] = handed_config()
        if self.launcher and not self.wrapt:
            fields["wrapt"] = wrapt_file()
        return {VARIABLE: json.dumps(fields)}

    @classmethod
    def received(cls) -> "Handover | None":
        """Return the hand-over in this process's environment, if there is one."""
        text = os.environ.get(VARIABLE)
        return cls(**json.loads(text)) if text else None


def wrapt_file() -> str:
    """Return the file that `import wrapt` would load in this process, or "" if there is none."""
    spec = find_spec("wrapt")
    return (spec.origin or "") if spec else ""
