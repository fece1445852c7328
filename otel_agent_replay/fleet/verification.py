"""Runs `verify` on many runs across a fleet, on workers that are checked to have the same code."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from .. import config
from ..admin import alerts
from ..backend.catch_up import catch_up, current_store
from ..diagnose.excerpt import outgoing_redactor
from ..errors import AgentReplayError
from ..store.audit.user_actions import actor
from ..store.catalog.catalog import CatalogEntry
from ..store.store import Store
from ..verify.gate import CheckedRun
from ..verify.options import LiveOptions, VerifyOptions
from .client import Fleet
from .project import ProjectFingerprint, describe_project, digest_of, locate_project
from .run_sources import find_entry, source_digester, source_mismatch_message
from .worker import without_secrets

_MAX_RUNS_PER_PART = 16
_PARTS_PER_SLOT = 3
_HOUR_NS = 3600 * 10**9

Part = dict[str, str]
"""The runs in one part: each run's name, with the digest of its own source files."""


@dataclass(slots=True)
class VerifyRequest:
    """What a worker needs to verify any part of the job."""

    project: ProjectFingerprint
    options: VerifyOptions
    actor: str


def check_options(options: VerifyOptions) -> None:
    """Reject options that are unsafe to repeat, cannot be shared between workers, or hold a secret."""
    if options.live.max_cost:
        raise _not_on_fleet("--max-cost", "The workers of `verify` cannot share one budget")
    if options.update:
        raise _not_on_fleet("--update", "It would change the workers' files, and not yours")
    check_live_options(options.live, options.command, {"The patch": options.patch or ""})


def _not_on_fleet(flag: str, reason: str) -> AgentReplayError:
    return AgentReplayError(f"{flag} cannot be used with --scheduler. {reason}. Leave one of them out.")


def check_live_options(live: LiveOptions, command: list[str], texts: dict[str, str]) -> None:
    """Reject a tool that runs for real, and a secret in anything to be sent. `texts` are by their labels."""
    if live.allowed:
        raise _not_on_fleet("--allow-tool", "A lost worker's runs are repeated, side effects included")
    for label, text in (
        *((f"--env {name}", json.dumps({name: value})) for name, value in live.variables.items()),
        *((f"--stub-tool {name}", json.dumps(value)) for name, value in live.stubs.items()),
        ("The command", " ".join(command)),
        *texts.items(),
    ):
        if without_secrets(text) != text:
            raise AgentReplayError(
                f"{label} seems to hold a secret, and secrets are never sent through a scheduler. "
                "Take it out: workers use their own variables and keys."
            )


def verify_on_fleet(
    fleet: Fleet, names: list[str], options: VerifyOptions, outputs: list[str]
) -> Iterator[tuple[int, CheckedRun]]:
    """Verify runs on the fleet, and yield each one's index and result, as `verify_all` does.

    `outputs` are the files that this command writes, which are left out when projects are compared.
    """
    folder = options.folder
    fresh = [os.path.relpath(os.path.join(folder, path), folder) for path in options.fresh]
    options = replace(options, fresh=fresh)
    with current_store(config.home(), create=True) as store:
        entries = [find_entry(store, name) for name in names]
        # Send trace ids and relative paths: on a worker, `last` or an absolute path could mean another run.
        portable_names = [
            _portable_name(name, entry, folder) for name, entry in zip(names, entries, strict=True)
        ]
        extra_paths = [
            *options.fresh,
            *(name for name in portable_names if os.path.isfile(os.path.join(folder, name))),
        ]
        project = describe_project(
            folder, outputs, runs_in_folder=bool(options.command), base=options.base, extra_paths=extra_paths
        )
        project.digest = digest_of(listing := project.listing(folder))
        source_digest = source_digester(store, project, folder)
        indexes_by_name: dict[str, list[int]] = {}
        for index in sorted(range(len(names)), key=lambda index: _storage_order(entries[index])):
            indexes_by_name.setdefault(portable_names[index], []).append(index)
        ordered = list(indexes_by_name)
        part_size = max(1, min(_MAX_RUNS_PER_PART, len(ordered) // (max(fleet.slots(), 1) * _PARTS_PER_SLOT)))
        parts = [
            {name: source_digest(name) for name in ordered[index : index + part_size]}
            for index in range(0, len(ordered), part_size)
        ]
        task = partial(verify_part, VerifyRequest(project, options, actor()))
        for number, results in fleet.map(
            store, task, parts, "Verifying", partial(locate_project, project, listing)
        ):
            for name in parts[number]:
                checked = (
                    results[name] if isinstance(results, dict) else CheckedRun(name, problem=str(results))
                )
                for index in indexes_by_name[name]:
                    # An offer is accepted by its run's name, and by then `last` could mean another run.
                    is_pinned = checked.offer and entries[index]
                    yield index, replace(checked, name=name if is_pinned else names[index])


def verify_part(request: VerifyRequest, store: Store, part: Part) -> dict[str, CheckedRun]:
    """Verify one part on a worker.

    The code is compared both before and after, because a checkout can change at any time.
    """
    folder = locate_project(request.project)
    source_digest = source_digester(store, request.project, folder)
    matching = [name for name, expected in part.items() if source_digest(name) == expected]
    results = (
        dict(zip(matching, _verify_in_subprocess(request, folder, matching), strict=True)) if matching else {}
    )
    catch_up(store)  # stores the attempts, which are still in this machine's spool
    alerts.send_waiting()
    source_digest = source_digester(store, request.project, locate_project(request.project))
    for name, expected in part.items():
        if (actual := source_digest(name)) != expected or name not in results:
            results[name] = CheckedRun(name, problem=source_mismatch_message(expected, actual))
    for checked in results.values():
        checked.output = checked.output and outgoing_redactor().text(checked.output)
    return results


def _verify_in_subprocess(request: VerifyRequest, folder: str, names: list[str]) -> list[CheckedRun]:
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


def _portable_name(name: str, entry: CatalogEntry | None, folder: str) -> str:
    if entry:
        return entry.trace_id
    return os.path.relpath(name, folder) if os.path.isfile(name) else name


def _storage_order(entry: CatalogEntry | None) -> tuple[int, str]:
    """Return a sort key that groups the runs of one segment, and often of one row group."""
    return (entry.started_ns // _HOUR_NS, entry.trace_id) if entry else (0, "")
