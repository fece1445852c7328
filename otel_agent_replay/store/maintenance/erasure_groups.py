"""Works out which traces go together when one is erased, and which must stay for another's sake."""

from collections.abc import Callable, Collection, Iterable
from functools import cache

from ...wire import attributes as names
from ...wire.effects import json_attribute, of_kind
from ...wire.parts import joined
from ..catalog.catalog import CatalogEntry
from ..store import Store


class ErasureGroups:
    """It remembers what it reads, so it is of use only while nobody can write traces."""

    def __init__(self, store: Store, held: Iterable[str]) -> None:
        self._store, self._catalog = store, store.catalog
        self.entry = cache(store.catalog.entry)
        self.hosted_by = cache(store.catalog.hosted_by)
        self._takes = cache(self._goes_with)
        self._is_block = cache(self._read_is_block)
        self.held: dict[str, str] = {}
        """Each trace that a hold keeps, with the run that is held."""
        for run in map(self.run_of, held):
            self.held |= dict.fromkeys([run, *_ids(self._catalog.stitched_to(run))], run)
            self.held |= dict.fromkeys(_ids(self.hosted_by(run)), run)

    def run_of(self, trace_id: str) -> str:
        entry = self.entry(trace_id)
        return (entry and entry.run) or trace_id

    def family(self, trace_ids: Iterable[str]) -> set[str]:
        """These traces, with all that repeat their content."""
        return _reach(trace_ids, self._takes)

    def erasable(self, expired: set[str], pinned: Collection[str]) -> set[str]:
        """The families of those traces that nothing which stays has need of."""
        taken_by: dict[str, list[str]] = {}
        for key in self.family(expired):
            for other in self._takes(key):
                taken_by.setdefault(other, []).append(key)
        needed = set(pinned)
        while True:
            going = self.family(expired - _reach(needed, lambda key: taken_by.get(key, ())))
            if not (more := self.needed(going, lambda _: True) - needed):
                return going
            needed |= more

    def needed(self, going: set[str], counts: Callable[[str], bool]) -> set[str]:
        """Those of `going` without which a hosted run that stays, and `counts`, could not be replayed."""
        found = set()
        for host in self.hosts_of(going) | going:
            hosted = self.hosted_by(host)
            if not (
                staying := [at for at, key in enumerate(_ids(hosted)) if key not in going and counts(key)]
            ):
                continue
            found.add(host)
            # A block is reached only through those before it. To read every run of a server would cost
            # too much, so the first, the last and those that are held stand for all.
            asked = [
                at for at in staying if at in (staying[0], staying[-1]) or hosted[at].trace_id in self.held
            ]
            for at in reversed(asked):
                earlier = going.intersection(_ids(hosted[:at]))
                if earlier and self._is_block(hosted[at].trace_id):
                    found |= earlier
                    break
        return found & going

    def hosts_of(self, trace_ids: Iterable[str]) -> set[str]:
        return {entry.host for entry in map(self.entry, trace_ids) if entry and entry.host}

    def _goes_with(self, trace_id: str) -> list[str]:
        found = _ids([*self._catalog.stitched_to(trace_id), *self._catalog.derived_from(trace_id)])
        entry = self.entry(trace_id)
        if entry and entry.run:
            found.append(entry.run)
        if entry and entry.origin:  # the process of a replay goes as a whole
            found += _ids(self.hosted_by(trace_id))
            if entry.host and (host := self.entry(entry.host)) and (host.origin or not host.is_run):
                found += [host.trace_id] if all(each.origin for each in self.hosted_by(entry.host)) else []
        return found

    def _read_is_block(self, trace_id: str) -> bool:
        roots = of_kind(joined(self._store.read([trace_id])[trace_id].spans), "run")
        try:
            return bool(json_attribute(roots[0], names.ENTRY, {}).get("kind") == "block")
        except (ValueError, LookupError, AttributeError, RecursionError):
            return False


def _ids(entries: Iterable[CatalogEntry]) -> list[str]:
    return [entry.trace_id for entry in entries]


def _reach(start: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    waiting = list(start)
    found = set(waiting)
    for key in waiting:
        waiting += (new := set(neighbours(key)) - found)
        found |= new
    return found
