"""The commands that a run's page offers to copy. A trace's command is untrusted, so it is always quoted."""

import shlex

from otel_agent_replay.model.run import Fidelity, Run, Status
from otel_agent_replay.view.start_command import EXAMPLE, pasteable


def commands(run: Run) -> dict[str, object]:
    """Return what the page needs to build its replay commands.

    `tail` is the command that starts the agent. It is only an example unless `is_recorded` is true.
    """
    if run.status == Status.RUNNING or run.fidelity == Fidelity.VIEW_ONLY:
        return {"can_replay": False, "gaps": run.gaps}
    words = pasteable(run.command or [])
    return {"can_replay": True, "tail": shlex.join(words or EXAMPLE), "is_recorded": bool(words)}
