"""Finds an agent's earlier good runs, which show how its model used to behave."""

import os
from contextlib import suppress

from ..backend.loader import load_run
from ..backend.selection import open_backend
from ..errors import AgentReplayError
from ..model.run import Run, Status

_MAX_CALLS = 200  # longer sessions have too little in common to be worth reading
_IS_GOOD = f"status = '{Status.OK}' AND signature IS NULL AND model_calls BETWEEN 1 AND {_MAX_CALLS}"
_MIN_RUNS = 10
_MAX_CACHED_RUNS = 200


class RunHistory:
    """Lists each agent's good runs once, and caches the runs that it loads."""

    def __init__(self, at_least: int) -> None:
        self._limit = max(at_least, _MIN_RUNS)
        self._listed_by_agent: dict[str, list[Run]] = {}
        self._loaded: dict[str, Run] = {}

    def before(self, run: Run, name: str) -> list[Run]:
        """Return the good runs of the same agent that started before `run`, newest first.

        `name` is what the user called the run.
        """
        if not 1 <= run.model_calls <= _MAX_CALLS:
            return []
        backend = open_backend()
        if not backend.has_history(for_file=os.path.isfile(name)):
            return []
        if run.agent not in self._listed_by_agent:
            from ..store.query.search import Conditions

            conditions = Conditions(agent=run.agent, where=_IS_GOOD, limit=5000)
            self._listed_by_agent[run.agent] = backend.list_runs(conditions)
        earlier = [
            each.trace_id
            for each in self._listed_by_agent[run.agent]
            if each.started_at < run.started_at and each.trace_id != run.trace_id
        ][: self._limit]
        if len(self._loaded) > _MAX_CACHED_RUNS:
            self._loaded.clear()
        for trace_id in earlier:
            with suppress(AgentReplayError):  # it was deleted after it was listed
                self._loaded[trace_id] = self._loaded.get(trace_id) or load_run(trace_id)
        return [self._loaded[key] for key in earlier if key in self._loaded]
