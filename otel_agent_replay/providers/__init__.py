"""Parses the HTTP protocols of model providers into OpenTelemetry GenAI messages."""

from .protocol import ModelReply, ModelRequest, WireProtocol
from .registry import by_name, detect, provider_name

__all__ = ["ModelReply", "ModelRequest", "WireProtocol", "by_name", "detect", "provider_name"]
