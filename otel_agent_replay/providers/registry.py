"""Identifies the protocol of a request, and the provider that it goes to."""

from typing import Any

from .anthropic_messages import AnthropicMessages
from .bedrock_converse import BedrockConverse
from .gemini import Gemini
from .gemini_interactions import GeminiInteractions
from .ollama_chat import OllamaChat
from .openai_chat import OpenAIChat
from .openai_responses import OpenAIResponses
from .protocol import WireProtocol

_VENDORS: dict[WireProtocol, str] = {
    OpenAIChat(): "openai",
    OpenAIResponses(): "openai",
    AnthropicMessages(): "anthropic",
    Gemini(): "gcp.gemini",
    GeminiInteractions(): "gcp.gemini",
    BedrockConverse(): "aws.bedrock",
    OllamaChat(): "ollama",
}
_BY_NAME = {protocol.name: protocol for protocol in _VENDORS}
_DOMAINS = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "cerebras.ai": "cerebras",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "groq.com": "groq",
    "huggingface.co": "huggingface",
    "mistral.ai": "mistral_ai",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "together.ai": "together",
    "together.xyz": "together",
    "x.ai": "x_ai",
}


def detect(path: str, body: Any) -> WireProtocol | None:
    """Return the protocol of a POST with this URL path and parsed body, or None if it is not a model call."""
    if isinstance(body, dict):
        for protocol in _VENDORS:
            if protocol.recognises(path, body):
                return protocol
    return None


def by_name(name: str) -> WireProtocol | None:
    return _BY_NAME.get(name)


def is_provider(host: str) -> bool:
    """True if this is a vendor's own API host, on which no customer can run a server."""
    return host in ("generativelanguage.googleapis.com", "openrouter.ai") or (
        host.startswith("api.") and host[4:] in _DOMAINS
    )


def provider_name(protocol: WireProtocol, host: str) -> str:
    """Return `gen_ai.provider.name`: the owner of a well-known host, or else the protocol's vendor."""
    host = host.lower().partition(":")[0].rstrip(".")
    if host.endswith(".googleapis.com") and "aiplatform." in host:
        return "gcp.vertex_ai"
    if host.endswith((".amazonaws.com", ".api.aws")) and "bedrock" in host:
        return "aws.bedrock"
    while host:
        if host in _DOMAINS:
            return _DOMAINS[host]
        host = host.partition(".")[2]
    return _VENDORS[_BY_NAME[protocol.name]]
