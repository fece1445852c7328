"""Hooks for Datadog's tracer, which sends from native code.

Its uploads are not steps: a recording lets them pass, and a replay drops them. It has no public switch that
leaves tracing on and sending off, so each hook is on a private method that would reach the network.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from ..patches import patch
from ..session import replay_session, within


class _Exporter:
    """Stands for the native exporter of traces, which polls the Datadog agent as soon as it is made."""

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: "{}" if name == "send" else None


def _accepted() -> Any:
    return SimpleNamespace(status=200, reason="OK", read=lambda: b"{}", headers={}, getheader={}.get)


# By module: the class, its method, and what makes the result that a replay gets in place of calling it.
_SENDERS: dict[str, tuple[str, str, Callable[[], Any]]] = {
    "ddtrace.internal.writer.writer": ("NativeWriter", "_create_exporter", _Exporter),
    "ddtrace.internal.telemetry.writer": ("TelemetryWriter", "enable", bool),
    "ddtrace.internal.remoteconfig.client": ("RemoteConfigClient", "request", lambda: True),
    "ddtrace.internal.http": ("NativeHTTPConnection", "getresponse", _accepted),
    "ddtrace.profiling.scheduler": ("Scheduler", "flush", lambda: None),
    "ddtrace.vendor.dogstatsd.base": ("DogStatsd", "_send_to_server", lambda: None),
}


def _send(
    stand_in: Callable[[], Any], wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if replay_session():
        return stand_in()
    with within(None):
        return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    name, method, stand_in = _SENDERS[module.__name__]
    if hasattr(cls := getattr(module, name, None), method):  # older releases send in Python
        patch(cls, method, partial(_send, stand_in))


def _no_repository() -> Any:
    return "", "not a git repository", 0.0, 128  # the output, the errors, the duration and the exit code


def install_git(module: Any) -> None:
    """Hide what the tracer asks git for its tags. Under `ddtrace-run` it asks before the hooks start."""
    if hasattr(module, "_git_subprocess_cmd_with_details"):
        patch(module, "_git_subprocess_cmd_with_details", partial(_send, _no_repository))
