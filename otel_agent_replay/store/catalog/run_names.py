"""Resolves the name that a user gives for a run: an id, a prefix of one, an alias, or `last`."""

import re

from ...errors import AgentReplayError
from ...model.run import moment, replay_id
from .catalog import Catalog, CatalogEntry

_ID = re.compile(r"(rpl_)?[0-9a-f]{1,32}|rpl_")
_CANDIDATES_SHOWN = 10


def is_name(text: str) -> bool:
    """True if the text has the form of a stored run's name."""
    name = text.strip().lower()
    return name == "last" or bool(_ID.fullmatch(name))


def find(catalog: Catalog, text: str) -> CatalogEntry | None:
    """Return the run with this name, or None. If several match, raise an error that lists them."""
    name = text.strip().lower()
    if name == "last":
        return catalog.newest()
    if (exact := catalog.entry(name)) and exact.is_run:
        # If the app's own trace was also recorded by our hooks, prefer that recording, which holds more.
        recordings = [entry for entry in catalog.named(name) if entry.trusted and not entry.origin]
        return recordings[0] if len(recordings) == 1 and not exact.trusted else exact
    matches = catalog.named(name) or catalog.named("rpl_" + name)
    # A replay can have the same aliases as the run that it replays, so it only counts if its own id
    # matches.
    preferred = [
        entry
        for entry in matches
        if not entry.origin or entry.trace_id.startswith(name) or replay_id(entry.trace_id).startswith(name)
    ]
    matches = preferred or matches
    if len(matches) > 1:
        raise AgentReplayError(_ambiguity_message(text, matches))
    return matches[0] if matches else None


def _ambiguity_message(name: str, matches: list[CatalogEntry]) -> str:
    lines = [f"{name!r} fits {len(matches):,} runs. Give one of their ids:"]
    for entry in matches[:_CANDIDATES_SHOWN]:
        started = moment(entry.started_ns).astimezone()
        lines.append(f"  {replay_id(entry.trace_id)}  {entry.trace_id}  {started:%Y-%m-%d %H:%M:%S}")
    if len(matches) > _CANDIDATES_SHOWN:
        lines.append(f"  and {len(matches) - _CANDIDATES_SHOWN:,} older ones")
    return "\n".join(lines)
