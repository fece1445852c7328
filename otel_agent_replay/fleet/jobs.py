"""What a worker must have in common with the command that starts a job, and what passes between them.

No setting and no key passes. With an encrypted store, the rest is sealed under that store's key.
"""

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any, TypedDict

from .. import config
from ..classify import Thresholds, plugins
from ..errors import AgentReplayError
from ..ingest.prices import parse_user_prices
from ..store.store import Store
from ..version import __version__
from ..wire import files, store_key


class FleetJob(TypedDict):
    """Plain data, so that any release can read its `version`."""

    version: str
    name: str
    rules: dict[str, str]


@contextmanager
def announced(store: Store) -> Iterator[FleetJob]:
    """Holds a lock of the job's name. A worker that finds it taken has this very store, and no copy."""
    name = f"fleet-{os.urandom(8).hex()}"
    try:
        with store.locked(name):
            yield FleetJob(version=__version__, name=name, rules=_rules())
    finally:
        files.remove(store.layout.lock(name))


@contextmanager
def joined(job: FleetJob) -> Iterator[Store]:
    """A worker's own store, if that worker would get the same results."""
    if job["version"] != __version__:
        raise AgentReplayError(other_release(__version__, job))
    if config.server():
        raise AgentReplayError(f"It reads from a collector. Start it without {config.server.origin}.")
    with Store(config.home()) as store:
        if not (store.writable and _is_running(store, job)):
            raise AgentReplayError(
                f"It has another store, {store.layout.root}, or no longer sees this job there. Start it with "
                "this command's AGENT_REPLAY_STORE and AGENT_REPLAY_CATALOG, or else its AGENT_REPLAY_HOME."
            )
        if other := [name for name, rule in _rules().items() if job["rules"].get(name) != rule]:
            raise AgentReplayError(
                f"It differs from this command in {other[0]}. Make them the same, and restart the worker."
            )
        yield store


def other_release(version: str, job: FleetJob) -> str:
    """Return why a worker is refused that has this version, and not the command's code."""
    build = "another build of " if version == job["version"] else ""
    return (
        f"It has {build}otel-agent-replay {version}, and this command has {job['version']}. "
        "Install the same release on both, and restart the worker."
    )


def packed(job: FleetJob, value: object) -> bytes:
    return store_key.encrypt_file(config.home(), job["name"], pickle.dumps(value))


def unpacked(job: FleetJob, data: bytes) -> Any:
    return pickle.loads(store_key.decrypt_file(config.home(), job["name"], data))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _is_running(store: Store, job: FleetJob) -> bool:
    with store.locked(job["name"], shared=True, wait=False) as is_free:
        if is_free:
            files.remove(store.layout.lock(job["name"]))
        return not is_free


def _rules() -> dict[str, str]:
    """Whatever costs, labels and verdicts depend on, beside the spans."""
    rules = {
        config.prices.variable: sorted(parse_user_prices(config.prices()).items()),
        config.thresholds.variable: Thresholds.configured(),
        config.own_packages.variable: sorted(config.own_packages()),
        "its release of genai-prices": metadata.version("genai-prices"),
        "its installed detectors": plugins.releases(),
    }
    return {name: digest(value) for name, value in rules.items()}
