"""Recognises uploads by other telemetry.

They are not steps: a recording lets them pass, a replay drops them.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .. import callers
from ..patches import on_import, patch
from ..session import replay_session, within

_USER_AGENTS = ("otel-otlp-exporter", "sentry.python", "logfire/")
_LANGSMITH_UPLOAD_PATH = re.compile(r"/runs(/multipart|/batch|/[0-9a-f-]{36})?$")
_EXPORTER_MODULES = (
    "opentelemetry.exporter",
    "sentry_sdk.transport",
    "posthog.request",
    "langsmith._internal",
)

ACCEPTED = {"status": 200, "reason": "OK", "version": "HTTP/1.1"}
"""The head of the response that a replay gives to an upload."""


def is_upload(method: str, url: str, headers: Mapping[str, str]) -> bool:
    """True if a request is a telemetry upload, by its sender's own headers.

    A path alone does not count, since the agent could be using the same one.
    """
    user_agent = headers.get("user-agent", "").lower()
    if user_agent.startswith("langsmith"):
        path = urlsplit(url).path
        return (method in ("POST", "PATCH") and bool(_LANGSMITH_UPLOAD_PATH.search(path))) or path.endswith(
            "/info"
        )
    if "x-langfuse-sdk-name" in headers or "x_langfuse_sdk_name" in headers:
        return urlsplit(url).path.endswith(("/ingestion", "/v1/traces"))
    if user_agent.startswith("posthog-python"):  # its feature flags are answers that the agent acts on
        return urlsplit(url).path.rstrip("/").endswith(("/batch", "/events"))
    return any(name in user_agent for name in _USER_AGENTS) or headers.get("openai-beta", "").startswith(
        "traces="
    )


def is_uploading() -> bool:
    """True if a telemetry exporter is on the stack.

    Use it for a connection whose request is not known yet.
    """
    return any(callers.module_of(frame).startswith(_EXPORTER_MODULES) for frame in callers.stack())


def _install_grpc(module: Any) -> None:
    """Hook the OTLP gRPC exporter, whose uploads pass through no HTTP hook."""

    def export(wrapped: Any, exporter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if replay_session():
            return exporter._result.SUCCESS  # the private `_result` is its signal's enum of export results
        with within(None):
            return wrapped(*args, **kwargs)

    patch(module.OTLPExporterMixin, "_export", export)


def install() -> None:
    on_import("opentelemetry.exporter.otlp.proto.grpc.exporter", _install_grpc)
