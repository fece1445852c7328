"""Random numbers, uuids and temporary names. Draws are recorded, so a skipped tool shifts nothing."""

import os
import random
import sys
import tempfile
import uuid
from typing import Any

from ...config.limits import RANDOM_BYTES
from .. import callers
from ..patches import Wrapper, argument, on_import, patch
from ..session import MISSING, current, within
from . import read, read_here

_urandom = os.urandom
_OWN_IDS = ("opentelemetry", "otel_agent_replay", "sentry_sdk", "langsmith")


def _float(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = MISSING if args or kwargs else read_here("random", wrapped)
    return wrapped(*args, **kwargs) if value is MISSING else value


def _sized(name: str, to_text: Any, from_text: Any, most: int) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(args[0]) is int and 0 < args[0] <= most:
            value = read_here(f"{name} {args[0]}", lambda: to_text(wrapped(*args)))
            if value is not MISSING:
                return from_text(value)
        return wrapped(*args, **kwargs)

    return wrapper


def _seed(wrapped: Any, generator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A generator of the agent's own that seeds itself from the system."""
    if argument(args, kwargs, 0, "a") is None:
        seed = read_here("seed", lambda: _urandom(32).hex())
        if seed is not MISSING:
            return wrapped(int(seed, 16))
    return wrapped(*args, **kwargs)


def _uuid(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Libraries' uuids are kept too: frameworks put them into messages as tool-call ids."""
    scope, frame = current(), callers.caller()
    if scope is None or frame is None or callers.module_of(frame).startswith(_OWN_IDS):
        return wrapped(*args, **kwargs)
    if frame.f_code.co_name == "_idempotency_key":  # one for every SDK call, and only ever a header
        return wrapped(*args, **kwargs)
    value = read_here("uuid", lambda: wrapped(*args, **kwargs).hex)
    if value is MISSING:
        key = f"{callers.module_of(frame)}.{frame.f_code.co_name}"
        value = read(scope, "library uuid", key, lambda: wrapped(*args, **kwargs).hex)
    return uuid.UUID(value)


def _temporary_name(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = read_here("temporary name", wrapped)
    with within(None):
        return wrapped() if value is MISSING else os.path.basename(value)


def _seed_numpy(numpy_random: Any) -> None:
    if scope := current():
        numpy_random.seed(read(scope, "seed", "numpy", lambda: list(_urandom(32))))


def _install_uuid7(module: Any) -> None:
    if hasattr(module, "uuid7"):
        patch(module, "uuid7", _uuid)


def install() -> None:
    shared = vars(random)["_inst"]
    bits = _sized("bits", hex, lambda text: int(text, 16), RANDOM_BYTES * 8)
    system = _sized("bytes", bytes.hex, bytes.fromhex, RANDOM_BYTES)
    for owner in shared, random:
        patch(owner, "random", _float)
        patch(owner, "getrandbits", bits)
    patch(os, "urandom", system)
    patch(random, "_urandom", system)
    patch(random.Random, "seed", _seed)
    for name in "uuid1", "uuid4", "uuid6", "uuid7":
        if hasattr(uuid, name):
            patch(uuid, name, _uuid)
    for module in "uuid_utils.compat", "pydantic_ai._uuid":  # LangChain's and Pydantic AI's ids
        on_import(module, _install_uuid7)
    patch(vars(tempfile)["_RandomNameSequence"], "__next__", _temporary_name)
    if "numpy.random" not in sys.modules:  # or the agent may have seeded it already
        on_import("numpy.random", _seed_numpy)
