"""What a run's page offers to copy. The command in a trace is anybody's text, and is quoted as such."""

import shlex

from otel_agent_replay.model.run import Run
from otel_agent_replay.view.start_command import EXAMPLE, pasteable


def commands(run: Run) -> dict[str, object]:
    """`tail` starts the agent, and is only an example unless it `is_recorded`."""
    if run.status == "running" or run.fidelity == "view-only":
        return {"can_replay": False, "gaps": run.gaps}
    words = pasteable(run.command or [])
    return {"can_replay": True, "tail": shlex.join(words or EXAMPLE), "is_recorded": bool(words)}
