"""Guards the calls of a gRPC release that lacks the internals which the recording hooks rely on."""

from typing import Any

from ..unrecorded_calls import refuse_in_replay

# A generated stub's methods are instances of these classes, one for each kind of streaming. The
# synchronous module has them under names that start with an underscore.
_CALLABLES = [f"{kind}MultiCallable" for kind in ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")]


def install_sync(channel: Any) -> None:
    for name in _CALLABLES:
        owner = getattr(channel, f"_{name}", None)
        refuse_in_replay(owner, "__call__", f"grpc.{name}")
        for method in "with_call", "future":
            refuse_in_replay(owner, method, f"grpc.{name}.{method}")


def install_async(channel: Any) -> None:
    for name in _CALLABLES:
        refuse_in_replay(getattr(channel, name, None), "__call__", f"grpc.{name}")
