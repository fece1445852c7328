"""Works out which traces must be erased together, and which must stay because another run needs them."""

from collections.abc import Callable, Collection, Iterable
from functools import cache

from ...model.effect import EntryKind
from ...model.run import replay_id
from ...wire import attributes as names
from ...wire import experiments
from ...wire.attributes import DataKind
from ...wire.effects import json_attribute, of_kind
from ...wire.parts import joined
from ..catalog.catalog import CatalogEntry
from ..store import Store


class ErasureGroups:
    """The dependencies between a store's traces, for planning one erasure.

    It caches what it reads, so it is only valid while the erasure lock keeps writers out.
    """

    def __init__(self, store: Store, held: Iterable[str]) -> None:
        self._store, self._catalog = store, store.catalog
        self.entry = cache(store.catalog.entry)
        self.hosted_by = cache(store.catalog.hosted_by)
        self._own_traces = cache(self._read_own_traces)
        self._borrowers = cache(lambda trace_id: store.catalog.borrowers_from(replay_id(trace_id)))
        self._is_block = cache(self._read_is_block)
        self._pairs_by_sample = cache(self._read_pairs_by_sample)
        self.held: dict[str, str] = {}
        """Maps each trace that a hold protects to the run that the hold is on."""
        for run in map(self.run_of, held):
            self.held |= dict.fromkeys([run, *_ids(self._catalog.stitched_to(run))], run)
            self.held |= dict.fromkeys(_ids(self.hosted_by(run)), run)

    def run_of(self, trace_id: str) -> str:
        """Return the leading trace of the run that a trace is stitched to, or else the trace itself."""
        entry = self.entry(trace_id)
        return (entry and entry.run) or trace_id

    def family(self, trace_ids: Iterable[str]) -> set[str]:
        """Return these traces and all that repeat their content, such as replays and stitched traces."""
        return _reachable(trace_ids, self._dependents)

    def held_family(self) -> set[str]:
        """Return the traces that holds keep from expiring. Borrowing from a held run protects nothing."""
        return _reachable(self.held, self._own_traces)

    def erasable(self, expired: set[str], pinned: Collection[str]) -> set[str]:
        """Return the families of the expired traces, leaving out any that a remaining run needs.

        A family that includes a `pinned` trace is left out too.
        """
        erased_along_with: dict[str, list[str]] = {}
        for trace_id in self.family(expired):
            for other in self._dependents(trace_id):
                erased_along_with.setdefault(other, []).append(trace_id)
        needed = set(pinned)
        while True:
            blocked = _reachable(needed, lambda trace_id: erased_along_with.get(trace_id, ()))
            to_erase = self.family(expired - blocked)
            if not (also_needed := self.required_for_replay(to_erase, lambda _: True) - needed):
                return to_erase
            needed |= also_needed

    def required_for_replay(self, to_erase: set[str], matters: Callable[[str], bool]) -> set[str]:
        """Return the traces among `to_erase` that a remaining hosted run needs for its replay.

        Only the remaining runs for which `matters` is true are considered.
        """
        required = set()
        for host in self.hosts_of(to_erase) | to_erase:
            hosted = self.hosted_by(host)
            staying = [
                index
                for index, trace_id in enumerate(_ids(hosted))
                if trace_id not in to_erase and matters(trace_id)
            ]
            if not staying:
                continue
            required.add(host)
            # A replay can only reach a `with capture()` block by running the blocks before it. Reading
            # every run of a server would cost too much, so only the first, the last and the held runs
            # are checked for being blocks.
            sampled = [
                index
                for index in staying
                if index in (staying[0], staying[-1]) or hosted[index].trace_id in self.held
            ]
            for index in reversed(sampled):
                earlier = to_erase.intersection(_ids(hosted[:index]))
                if earlier and self._is_block(hosted[index].trace_id):
                    required |= earlier
                    break
        return required & to_erase

    def hosts_of(self, trace_ids: Iterable[str]) -> set[str]:
        """Return the traces of the processes that served these runs."""
        return {entry.host for entry in map(self.entry, trace_ids) if entry and entry.host}

    def _dependents(self, trace_id: str) -> list[str]:
        """Return the traces that must be erased with this one, without following them further."""
        return self._own_traces(trace_id) + _ids(each for each in self._borrowers(trace_id) if each.origin)

    def _read_own_traces(self, trace_id: str) -> list[str]:
        """Return the dependents that are part of this trace's run, or were made from it."""
        dependents = _ids([*self._catalog.stitched_to(trace_id), *self._catalog.derived_from(trace_id)])
        entry = self.entry(trace_id)
        if entry and entry.run:
            dependents.append(entry.run)
        if entry and entry.origin:  # a replay's host process and the runs in it are erased together
            dependents += _ids(self.hosted_by(trace_id))
            dependents += self._pairs_by_sample(entry.origin).get(trace_id, [])
            host = self.entry(entry.host) if entry.host else None
            if (
                host
                and (host.origin or not host.is_run)
                and all(run.origin for run in self.hosted_by(host.trace_id))
            ):
                dependents.append(host.trace_id)
        return dependents

    def _read_pairs_by_sample(self, origin: str) -> dict[str, list[str]]:
        """Return, for each sample of a run, the traces of the experiments' pairs that quote it."""
        derived = _ids(self._catalog.derived_from(origin))
        pairs: dict[str, list[str]] = {}
        for trace_id, stored in self._store.read(filter(experiments.is_pair, derived)).items():
            for sample in experiments.samples_in(stored.spans):
                pairs.setdefault(sample, []).append(trace_id)
        return pairs

    def _read_is_block(self, trace_id: str) -> bool:
        """True if the run was recorded by `capture()` used as a context manager."""
        roots = of_kind(joined(self._store.read([trace_id])[trace_id].spans), DataKind.RUN)
        try:
            return bool(json_attribute(roots[0], names.ENTRY, {}).get("kind") == EntryKind.BLOCK)
        except (ValueError, LookupError, AttributeError, RecursionError):
            return False


def _ids(entries: Iterable[CatalogEntry]) -> list[str]:
    return [entry.trace_id for entry in entries]


def _reachable(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Return everything that can be reached from `start` in a graph, including `start`."""
    queue = list(start)
    visited = set(queue)
    for node in queue:  # which grows during the loop
        new = set(neighbours(node)) - visited
        queue += new
        visited |= new
    return visited
