"""`verify` over many runs, on workers that are shown to have the same code."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from .. import config
from ..admin import alerts
from ..attempts.target import find
from ..backend.catch_up import catch_up, current_store
from ..edits.sources import sources
from ..errors import AgentReplayError
from ..store.audit.user_actions import actor
from ..store.catalog import run_names as stored_names
from ..store.catalog.catalog import CatalogEntry
from ..store.store import Store
from ..verify.gate import CheckedRun
from ..verify.options import VerifyOptions
from .client import Fleet
from .jobs import digest
from .project import ProjectFingerprint, digest_of, hash_of, locate, packages
from .worker import without_secrets

_PART_RUNS = 16
_PARTS_PER_SLOT = 3
_HOUR_NS = 3600 * 10**9

Part = dict[str, str]
"""The name of each run, and what its verdict rests on beside the project."""


@dataclass(slots=True)
class VerifyRequest:
    project: ProjectFingerprint
    options: VerifyOptions
    actor: str


def check(options: VerifyOptions) -> None:
    """Refuses what cannot be repeated or shared, and secrets."""
    live = options.live
    for flag, given, why in (
        ("--allow-tool", live.allowed, "A lost worker's runs are repeated, and their side effects would be"),
        ("--max-cost", live.max_cost, "Workers cannot share one budget"),
        ("--update", options.update, "It would change the workers' files, and not yours"),
    ):
        if given:
            raise AgentReplayError(f"{flag} does not go with --scheduler. {why}. Leave one of them out.")
    for what, text in (
        *((f"--env {name}", json.dumps({name: value})) for name, value in live.variables.items()),
        *((f"--stub-tool {name}", json.dumps(value)) for name, value in live.stubs.items()),
        ("The command", " ".join(options.command)),
        ("The patch", options.patch or ""),
    ):
        if without_secrets(text) != text:
            raise AgentReplayError(
                f"{what} seems to hold a secret, and none is sent through a scheduler. "
                "Take it out: workers use their own variables and keys."
            )


def verify_on(
    fleet: Fleet, names: list[str], options: VerifyOptions, outputs: list[str]
) -> Iterator[tuple[int, CheckedRun]]:
    """As `verify_all`. `outputs` are the files that this command writes."""
    here = options.folder
    fresh = [os.path.relpath(os.path.join(here, path), here) for path in options.fresh]
    options = replace(options, fresh=fresh)
    with current_store(config.home(), create=True) as store:
        entries = [_entry(store, name) for name in names]
        # `last` must not come to mean another run, nor a path another machine's file.
        sent = [
            entry.trace_id if entry else os.path.relpath(name, here) if os.path.isfile(name) else name
            for name, entry in zip(names, entries, strict=True)
        ]
        named = [*options.fresh, *(name for name in sent if os.path.isfile(os.path.join(here, name)))]
        outputs = [*outputs, "/dev/fd/1", "/dev/fd/2"]
        written = [os.path.relpath(os.path.realpath(path), here) for path in outputs]
        project = ProjectFingerprint(here, bool(options.command), options.base, named, written, packages())
        project.digest = digest_of(listing := project.listing(here))
        ground = _grounds(store, project, here)
        places: dict[str, list[int]] = {}
        for at in sorted(range(len(names)), key=lambda at: _order(entries[at])):
            places.setdefault(sent[at], []).append(at)
        ordered = list(places)
        stride = max(1, min(_PART_RUNS, len(ordered) // (max(fleet.slots(), 1) * _PARTS_PER_SLOT)))
        parts = [
            {name: ground(name) for name in ordered[at : at + stride]}
            for at in range(0, len(ordered), stride)
        ]
        task = partial(verify_part, VerifyRequest(project, options, actor()))
        for number, results in fleet.map(store, task, parts, "Verifying", partial(locate, project, listing)):
            for name in parts[number]:
                checked = (
                    results[name] if isinstance(results, dict) else CheckedRun(name, problem=str(results))
                )
                yield from ((at, replace(checked, name=names[at])) for at in places[name])


def verify_part(request: VerifyRequest, store: Store, part: Part) -> dict[str, CheckedRun]:
    """On a worker. The code is compared before and after, since a checkout may change at any time."""
    folder = locate(request.project)
    ground = _grounds(store, request.project, folder)
    fitting = [name for name, expected in part.items() if ground(name) == expected]
    results = dict(zip(fitting, _in_a_process(request, folder, fitting), strict=True)) if fitting else {}
    catch_up(store)  # the attempts are in this machine's spool
    alerts.send_waiting()
    ground = _grounds(store, request.project, locate(request.project))
    for name, expected in part.items():
        if (found := ground(name)) != expected or name not in results:
            results[name] = CheckedRun(name, problem=_other_ground(expected, found))
    for checked in results.values():
        checked.output = checked.output and without_secrets(checked.output)
    return results


def _in_a_process(request: VerifyRequest, folder: str, names: list[str]) -> list[CheckedRun]:
    """Verify in a process group that ends with this worker, so that a lost worker leaves no agent running."""
    # The name of a bundle file is a path from the project's folder.
    names = [path if os.path.isfile(path := os.path.join(folder, name)) else name for name in names]
    command = [sys.executable, "-P", "-m", f"{__package__}.verifier"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        assert process.stdin and process.stdout
        pickle.dump((names, replace(request.options, folder=folder), request.actor), process.stdin)
        process.stdin.flush()  # it stays open: the process ends when it closes
        answer = process.stdout.read()
        if process.wait():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise AgentReplayError("The process that was verifying it died. The worker's log has more.")
    results: list[CheckedRun] = pickle.loads(answer)
    return results


def _entry(store: Store, name: str) -> CatalogEntry | None:
    with suppress(AgentReplayError):  # it is said again with the results
        return stored_names.find(store.catalog, name) if stored_names.is_name(name) else None
    return None


def _order(entry: CatalogEntry | None) -> tuple[int, str]:
    """Neighbours lie in the same segment, and often in one row group."""
    return (entry.started_ns // _HOUR_NS, entry.trace_id) if entry else (0, "")


def _grounds(store: Store, project: ProjectFingerprint, here: str) -> Callable[[str], str]:
    """A run that this machine recorded names its own folder and source files. For any other, it is empty."""
    tree = cache(lambda root: digest_of(project.tree(root, here)))

    def ground(name: str) -> str:
        if not ((entry := _entry(store, name)) and store.catalog.trusts(entry)):
            return ""
        try:
            target = find(name)
        except AgentReplayError:
            return ""
        if not target.loaded.trusted:
            return ""
        root = here if project.is_run_in else target.folder(here)
        hashes = [(source.path, hash_of(source.today_path)) for source in sources(target.host, root)]
        return digest([hashes, project.is_run_in or tree(root)])

    return ground


def _other_ground(expected: str, found: str) -> str:
    if expected and found:
        return "The worker's copy of its code differs from this one, or has changed meanwhile. Try again."
    return (
        f"It was recorded on {'this' if expected else 'another'} machine, and only there can its old code "
        "be run. Verify it there, without --scheduler or with workers that have the same AGENT_REPLAY_HOME."
    )
