"""Hooks for random numbers, UUIDs and temporary names.

Each draw is recorded, and not just the seed, so that skipping a tool in a replay does not shift later draws.
"""

import os
import posix
import random
import sys
import tempfile
import uuid
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ...config.limits import RANDOM_BYTES
from ...model.effect import ReadKind
from .. import callers
from ..builtin_hooks import BuiltinHook
from ..patches import argument, on_import, patch, wrap_function
from ..session import MISSING, Scope, current, within
from . import mocks, read, read_here, reader_key, result_hook, settle

_urandom = posix.urandom  # the function behind `os.urandom`, which may be hooked or mocked
# The UUIDs that these packages make identify their own telemetry, and are not recorded.
_TELEMETRY_PACKAGES = ("opentelemetry", "sentry_sdk", "langsmith")
# The results of these are recorded whole. Each draws in native code, or keeps its last timestamp, which an
# earlier request may have left.
_UUID_MAKERS = {
    "langgraph.checkpoint.base.id": ("uuid6",),
    "pydantic_ai._uuid": ("uuid7",),
    "uuid6": ("uuid6", "uuid7", "uuid8"),
    "uuid_utils.compat": ("uuid7",),  # LangChain's ids
}
# These are bound once, because looking up an enum member would slow every draw.
_RANDOM, _UUID = ReadKind.RANDOM, ReadKind.UUID


def _on_float(scope: Scope, key: str, value: float, _: object) -> Any:
    return settle(scope, _RANDOM, key, value)


def _on_sized_draw(
    unit: str, to_text: Callable[[Any], str], from_text: Callable[[str], Any], *, max_size: int
) -> Any:
    """Return what handles the result of a function that draws a given number of bits or bytes."""

    @lru_cache(maxsize=1024)
    def kind_of(size: int) -> ReadKind:
        return ReadKind(f"{unit} {size}")

    def on_result(scope: Scope, key: str, value: Any, args: tuple[Any, ...]) -> Any:
        if args and type(args[0]) is int and 0 < args[0] <= max_size:
            return from_text(settle(scope, kind_of(args[0]), key, to_text(value)))
        return value

    return on_result


def _draw_hook(on_result: Any, original: Any) -> Any:
    return BuiltinHook.of(original, result_hook(original, on_result))


def _shadow_method(generator: random.Random, name: str, on_result: Any) -> None:
    """Hook a method of one generator. A mock of that method in its class still takes precedence."""
    cls = type(generator)
    members, hook = vars(cls), result_hook(getattr(super(cls, generator), name), on_result)

    def method(*args: Any) -> Any:
        if name not in members:  # `Random` inherits it from a class in C
            return hook(*args)
        mock = members[name]
        return (mock.__get__(generator, cls) if hasattr(type(mock), "__get__") else mock)(*args)

    vars(generator).setdefault(name, method)


def _seed(wrapped: Any, generator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record the seed of a `Random` that would seed itself from the system."""
    if argument(args, kwargs, 0, "a") is None:
        seed = read_here(ReadKind.SEED, lambda: _urandom(32).hex(), libraries_too=True)
        if seed is not MISSING:
            return wrapped(int(seed, 16))
    return wrapped(*args, **kwargs)


def _uuid(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a UUID. Those of libraries count too, since frameworks put them in messages as tool call ids."""
    scope, frame = current(), callers.caller()
    if scope is None or not scope.session.takes_reads or frame is None:
        return wrapped(*args, **kwargs)
    module, function = callers.module_of(frame), frame.f_code.co_name
    # SDKs such as OpenAI's make one in this method for every request, and it only ever goes in a header.
    if module.startswith(_TELEMETRY_PACKAGES) or function == "_idempotency_key":
        return wrapped(*args, **kwargs)
    with within(None):  # a replay makes one too, since a mock of `os.urandom` may count its calls
        fresh = wrapped(*args, **kwargs)
    if not isinstance(digits := getattr(fresh, "hex", None), str):  # the class is mocked
        return fresh
    if (key := reader_key(scope)) is not None:
        value = settle(scope, _UUID, key, digits)
    else:
        value = settle(scope, ReadKind.LIBRARY_UUID, f"{module}.{function}", digits)
    return fresh if value == digits else type(fresh)(value)


def _object_id(wrapped: Any, made: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Record a new MongoDB id as a whole, since it holds a counter that earlier requests have advanced."""
    scope = current()
    if scope is None or not scope.session.takes_reads or argument(args, kwargs, 0, "oid") is not None:
        wrapped(*args, **kwargs)
        return
    with within(None):
        wrapped(*args, **kwargs)
    wrapped(settle(scope, ReadKind.LIBRARY_UUID, "bson.ObjectId", str(made)))


def _temporary_name(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    value = read_here(ReadKind.TEMPORARY_NAME, wrapped)
    with within(None):
        # A recorded name must not lead elsewhere.
        return wrapped() if value is MISSING else os.path.basename(value)


def _seed_numpy(numpy_random: Any) -> None:
    """Seed NumPy's global generator with a recorded value, since it draws in C, out of the hooks' sight."""
    if scope := current():
        numpy_random.seed(read(scope, ReadKind.SEED, "numpy", lambda: list(_urandom(32))))


def _install_uuids(names: tuple[str, ...], module: Any) -> None:
    for name in names:
        if hasattr(module, name):
            patch(module, name, _uuid)


def install() -> None:
    # The functions of `random` are bound methods of this private instance. `choice`, `randint` and the rest
    # get their randomness from its `random` and `getrandbits`.
    shared = vars(random)["_inst"]
    on_bits = _on_sized_draw("bits", hex, partial(int, base=16), max_size=RANDOM_BYTES * 8)
    on_bytes = _on_sized_draw("bytes", bytes.hex, bytes.fromhex, max_size=RANDOM_BYTES)
    for name, on_result in ("random", _on_float), ("getrandbits", on_bits):
        _shadow_method(shared, name, on_result)
        mocks.hook(random, name, partial(_draw_hook, on_result), home=shared)
    mocks.hook(os, "urandom", partial(_draw_hook, on_bytes), home=posix)
    # Its own reference, used by `SystemRandom` and `secrets`.
    mocks.hook(random, "_urandom", partial(_draw_hook, on_bytes), home=posix)
    patch(random.Random, "seed", _seed)
    for name in "uuid1", "uuid4", "uuid6", "uuid7":
        if hasattr(uuid, name):
            mocks.hook(uuid, name, partial(wrap_function, wrapper=_uuid))
    for module, names in _UUID_MAKERS.items():
        on_import(module, partial(_install_uuids, names))
    on_import("bson.objectid", lambda module: patch(module.ObjectId, "__init__", _object_id))
    # Every name that `tempfile` makes comes from this private iterator.
    patch(vars(tempfile)["_RandomNameSequence"], "__next__", _temporary_name)
    if "numpy.random" not in sys.modules:  # or the agent may have seeded it already
        on_import("numpy.random", _seed_numpy)
