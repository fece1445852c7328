"""Hooks for random numbers, UUIDs and temporary names.

Each draw is recorded, and not just the seed, so that skipping a tool in a replay does not shift later draws.
"""

import os
import random
import sys
import tempfile
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ...config.limits import RANDOM_BYTES
from ...model.effect import ReadKind
from .. import callers
from ..patches import Wrapper, argument, on_import, patch
from ..session import MISSING, current, within
from . import read, read_here

_urandom = os.urandom  # bound before the hook replaces it
# The UUIDs that these packages make identify their own telemetry, and are not recorded.
_TELEMETRY_PACKAGES = ("opentelemetry", "sentry_sdk", "langsmith")
# These are bound once, because looking up an enum member would slow every draw.
_RANDOM, _UUID = ReadKind.RANDOM, ReadKind.UUID


def _random_float(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = MISSING if args or kwargs else read_here(_RANDOM, wrapped)
    return wrapped(*args, **kwargs) if value is MISSING else value


def _sized_draw_wrapper(
    unit: str, to_text: Callable[[Any], str], from_text: Callable[[str], Any], *, max_size: int
) -> Wrapper:
    """Return a wrapper for a function that draws a given number of bits or bytes."""

    @lru_cache(maxsize=1024)
    def kind_of(size: int) -> ReadKind:
        return ReadKind(f"{unit} {size}")

    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(args[0]) is int and 0 < args[0] <= max_size:
            value = read_here(kind_of(args[0]), lambda: to_text(wrapped(*args)))
            if value is not MISSING:
                return from_text(value)
        return wrapped(*args, **kwargs)

    return wrapper


def _seed(wrapped: Any, generator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the seed of a `Random` of the agent's own that would seed itself from the system."""
    if argument(args, kwargs, 0, "a") is None:
        seed = read_here(ReadKind.SEED, lambda: _urandom(32).hex())
        if seed is not MISSING:
            return wrapped(int(seed, 16))
    return wrapped(*args, **kwargs)


def _uuid(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a UUID. Those of libraries count too, since frameworks put them in messages as tool call ids."""
    scope, frame = current(), callers.caller()
    if scope is None or frame is None or callers.module_of(frame).startswith(_TELEMETRY_PACKAGES):
        return wrapped(*args, **kwargs)
    # SDKs such as OpenAI's make one in this method for every request, and it only ever goes in a header.
    if frame.f_code.co_name == "_idempotency_key":
        return wrapped(*args, **kwargs)
    value = read_here(_UUID, lambda: wrapped(*args, **kwargs).hex)
    if value is MISSING:
        key = f"{callers.module_of(frame)}.{frame.f_code.co_name}"
        value = read(scope, ReadKind.LIBRARY_UUID, key, lambda: wrapped(*args, **kwargs).hex)
    return uuid.UUID(value)


def _temporary_name(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = read_here(ReadKind.TEMPORARY_NAME, wrapped)
    with within(None):
        # A recorded name must not lead elsewhere.
        return wrapped() if value is MISSING else os.path.basename(value)


def _seed_numpy(numpy_random: Any) -> None:
    """Seed NumPy's global generator with a recorded value, since it draws in C, out of the hooks' sight."""
    if scope := current():
        numpy_random.seed(read(scope, ReadKind.SEED, "numpy", lambda: list(_urandom(32))))


def _install_uuid7(module: Any) -> None:
    if hasattr(module, "uuid7"):
        patch(module, "uuid7", _uuid)


def install() -> None:
    # The functions of `random` are bound methods of this private instance. `choice`, `randint` and the rest
    # get their randomness from its `random` and `getrandbits`.
    shared = vars(random)["_inst"]
    random_bits = _sized_draw_wrapper("bits", hex, lambda text: int(text, 16), max_size=RANDOM_BYTES * 8)
    random_bytes = _sized_draw_wrapper("bytes", bytes.hex, bytes.fromhex, max_size=RANDOM_BYTES)
    for owner in shared, random:
        patch(owner, "random", _random_float)
        patch(owner, "getrandbits", random_bits)
    patch(os, "urandom", random_bytes)
    patch(random, "_urandom", random_bytes)  # its own reference, used by `SystemRandom` and `secrets`
    patch(random.Random, "seed", _seed)
    for name in "uuid1", "uuid4", "uuid6", "uuid7":
        if hasattr(uuid, name):
            patch(uuid, name, _uuid)
    for module in "uuid_utils.compat", "pydantic_ai._uuid":  # LangChain's and Pydantic AI's ids
        on_import(module, _install_uuid7)
    # Every name that `tempfile` makes comes from this private iterator.
    patch(vars(tempfile)["_RandomNameSequence"], "__next__", _temporary_name)
    if "numpy.random" not in sys.modules:  # or the agent may have seeded it already
        on_import("numpy.random", _seed_numpy)
