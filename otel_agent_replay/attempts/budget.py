"""The limit that `--max-cost` puts on live calls."""

from ..backend.workers import worker_context


class Budget:
    """The dollars that one command may spend. Its threads and worker processes share the total."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self._spent = None if limit is None else worker_context().Value("d", 0.0)

    def add(self, dollars: float, *, if_it_fits: bool = False) -> bool:
        """Count a cost. With `if_it_fits`, refuse one that would pass the limit, and return False."""
        if self._spent is None or self.limit is None:
            return True
        with self._spent.get_lock():
            if if_it_fits and self._spent.value + dollars > self.limit:
                return False
            self._spent.value += dollars
        return True
