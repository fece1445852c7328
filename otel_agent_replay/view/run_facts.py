"""The labelled facts about a run that `show`, the player and the HTML page all list."""

from ..model.run import Run, replay_id
from . import gist
from .text import dollars


def run_facts(run: Run, *, with_cost: bool = True) -> dict[str, str | None]:
    """Return where a run belongs and what it used. The viewer must leave out empty values, and escape all."""
    return {
        "Replay of": run.origin and replay_id(run.origin),
        "Host": run.host and replay_id(run.host),
        "Session": run.session_id,
        "User": run.user_id,
        "Release": run.release,
        "Environment": run.environment,
        "Prompt": run.prompt_version,
        "Commit": run.git_commit,
        "Calls": f"{run.model_calls:,} to models, {run.tool_calls:,} to tools",
        "Tokens": gist.tokens(run),
        "Cost": gist.cost(run) if with_cost else None,
        "Budget": None if run.budget_usd is None else dollars(run.budget_usd),
        "Context": gist.context(run),
    }
