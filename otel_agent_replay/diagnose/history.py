"""Earlier good runs of an agent, which show how its model used to act."""

import os
from contextlib import suppress

from .. import config
from ..backend.loader import list_runs, load_run
from ..errors import AgentReplayError
from ..model.run import Run

_MOST_CALLS = 200  # longer sessions have too little in common to pay for reading them
_GOOD = f"status = 'ok' AND signature IS NULL AND model_calls BETWEEN 1 AND {_MOST_CALLS}"
_FEWEST, _REMEMBERED = 10, 200


class History:
    """The store is asked once for each agent, and its runs are remembered."""

    def __init__(self, at_least: int) -> None:
        self._most = max(at_least, _FEWEST)
        self._listed: dict[str, list[Run]] = {}
        self._read: dict[str, Run] = {}

    def before(self, run: Run, name: str) -> list[Run]:
        """Newest first."""
        if not 1 <= run.model_calls <= _MOST_CALLS:
            return []
        if config.server() and os.path.isfile(name):  # a collector is told nothing about a local file
            return []
        if not config.server() and not os.path.isdir(config.home()):
            return []
        if run.agent not in self._listed:
            from ..store.query.search import Conditions

            self._listed[run.agent] = list_runs(Conditions(agent=run.agent, where=_GOOD, limit=5000))
        earlier = [
            each.trace_id
            for each in self._listed[run.agent]
            if each.started_at < run.started_at and each.trace_id != run.trace_id
        ][: self._most]
        if len(self._read) > _REMEMBERED:
            self._read.clear()
        for trace_id in earlier:
            with suppress(AgentReplayError):  # deleted meanwhile
                self._read[trace_id] = self._read.get(trace_id) or load_run(trace_id)
        return [self._read[key] for key in earlier if key in self._read]
