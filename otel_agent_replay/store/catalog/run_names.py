"""Finds the run that a user means."""

import re

from ...errors import AgentReplayError
from ...model.run import moment, replay_id
from .catalog import Catalog, CatalogEntry

_ID = re.compile(r"(rpl_)?[0-9a-f]{1,32}|rpl_")
_CANDIDATES_SHOWN = 10


def is_name(text: str) -> bool:
    """Whether this has the form of a stored run's name."""
    name = text.strip().lower()
    return name == "last" or bool(_ID.fullmatch(name))


def find(catalog: Catalog, text: str) -> CatalogEntry | None:
    """The one run with this name, if there is one. Several are an error that lists them."""
    name = text.strip().lower()
    if name == "last":
        return catalog.newest()
    if (exact := catalog.entry(name)) and exact.is_run:
        # Where the app's own trace was recorded too, the recording has more to give.
        fuller = [entry for entry in catalog.named(name) if entry.trusted and not entry.origin]
        return fuller[0] if len(fuller) == 1 and not exact.trusted else exact
    found = catalog.named(name) or catalog.named("rpl_" + name)
    # A replay may report the same ids for the app's own traces as the run that it replays.
    recorded = [
        entry
        for entry in found
        if not entry.origin or entry.trace_id.startswith(name) or replay_id(entry.trace_id).startswith(name)
    ]
    found = recorded or found
    if len(found) > 1:
        raise AgentReplayError(_ambiguous(text, found))
    return found[0] if found else None


def _ambiguous(name: str, found: list[CatalogEntry]) -> str:
    lines = [f"{name!r} fits {len(found):,} runs. Give one of their ids:"]
    for entry in found[:_CANDIDATES_SHOWN]:
        started = moment(entry.started_ns).astimezone()
        lines.append(f"  {replay_id(entry.trace_id)}  {entry.trace_id}  {started:%Y-%m-%d %H:%M:%S}")
    if len(found) > _CANDIDATES_SHOWN:
        lines.append(f"  and {len(found) - _CANDIDATES_SHOWN:,} older ones")
    return "\n".join(lines)
