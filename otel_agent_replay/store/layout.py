"""Where each file of a store lies. `docs/store-format.md` specifies them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .. import config
from ..errors import AgentReplayError
from ..wire.home import catalog_path, lock_path
from .objects.local import Objects

Cluster = tuple[str, str]
"""The addresses of a shared store's bucket and catalog."""

EMPTY_SEGMENT = "empty"
"""Has no rows. It is there because DuckDB refuses a glob that matches nothing."""

TOKENS_FLAG, WEBHOOKS_FLAG = "tokens.required", "webhooks.active"
DURABLE_FLAGS = (TOKENS_FLAG, WEBHOOKS_FLAG)
"""The flags that must survive a lost catalog. A shared store's bucket has an empty object for each."""

_SUFFIX = ".parquet"
_placed: dict[str, Cluster | None] = {}


def new_segment_name() -> str:
    """Unique across machines, and sorts by age."""
    return f"{time.time_ns():016x}-{os.urandom(4).hex()}"


def cluster_of(home: str) -> Cluster | None:
    """The two settings speak of AGENT_REPLAY_HOME. Any other folder is an embedded store."""
    if home in _placed:
        return _placed[home]
    cluster = config.cluster()
    return cluster if cluster and os.path.realpath(home) == os.path.realpath(config.home()) else None


def is_placed(home: str) -> bool:
    return home in _placed


@contextmanager
def placing(home: str, cluster: Cluster | None) -> Iterator[None]:
    """For the block, this stands in for the two settings in one folder."""
    _placed[home] = cluster
    try:
        yield
    finally:
        del _placed[home]


class Layout:
    """What machines may share lies under `root`, and is reached through `objects`. The rest is in `home`."""

    def __init__(self, home: str, objects: Objects | None = None) -> None:
        self.home, self.cluster = home, cluster_of(home)
        self.root = self.cluster[0] if self.cluster else home
        self._objects = objects
        self.catalog = catalog_path(home)
        self.inbox = os.path.join(self.root, "inbox")
        # Trino and Hive can only make a table of a whole folder.
        self.manifest = os.path.join(self.root, "manifest" if self.cluster else "", "manifest.jsonl")
        self.webhooks_marker = os.path.join(home, WEBHOOKS_FLAG)
        self.views = os.path.join(home, "traces.duckdb")
        self.views_stamp = os.path.join(home, "traces.stamp")

    @property
    def objects(self) -> Objects:
        if self._objects is None:
            self._objects = _bucket() if self.cluster else Objects()
        return self._objects

    def lock(self, name: str) -> str:
        return lock_path(self.home, name)

    def folder(self, table: str) -> str:
        return os.path.join(self.root, "segments", table)

    def file(self, table: str, segment: str) -> str:
        return os.path.join(self.folder(table), segment + _SUFFIX)

    def segments_on_disk(self) -> list[str]:
        """Every segment that has spans, oldest first, whatever the catalog says of it."""
        found = self.objects.names(self.folder("spans"))
        names = {name.removesuffix(_SUFFIX) for name in found if name.endswith(_SUFFIX) and name[0] != "."}
        return sorted(names - {EMPTY_SEGMENT})


def _bucket() -> Objects:
    try:
        from .objects.bucket import Bucket
    except ModuleNotFoundError as error:
        raise AgentReplayError(
            f"A store on S3 needs {error.name}. Run: pip install 'otel-agent-replay[cluster]'"
        ) from None
    return Bucket()
