"""Measures what a request can be billed for, in any protocol."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from ...model.terms import Term
from ..loose_json import JsonObject, as_count, as_list, as_object, as_text
from ..settings import sampling_settings
from .resources import OWN_DATA_FIELDS, hosted_tools

# Providers add instructions of their own to a request that has tools.
_TOOL_PROMPT_TOKENS = 1000
_STANDARD_TIERS = ("auto", "default", "flex", "standard", "standard_only")


class MediaKind(Term):
    """What an attachment is, as far as its price goes."""

    IMAGE = "image"
    AUDIO = "audio"
    FILE = "file"  # a document or a video, whose size in bytes says little about its tokens


_BLOCK_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), MediaKind.IMAGE),
    "image_generation_call": MediaKind.IMAGE,
    **dict.fromkeys(("audio", "audio_url", "input_audio"), MediaKind.AUDIO),
    **dict.fromkeys(("document", "document_url", "file", "input_file"), MediaKind.FILE),
    **dict.fromkeys(("video", "video_url", "input_video"), MediaKind.FILE),
}
_GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")


@dataclass(slots=True)
class RequestSize:
    """The parts of a request that decide its cost."""

    max_output: int | None  # tokens in each answer, if the request limits them
    answers: int
    text_tokens: int = 0  # at most: no token is shorter than a byte
    media: list[tuple[MediaKind, bytes]] = field(default_factory=list)  # each with a digest that names it
    caches_for_an_hour: bool = False
    unbounded: str | None = None  # a part of the request that is billed beyond the model's price per token


def measure(request: JsonObject) -> RequestSize:
    config = as_object(request.get("generationConfig") or request.get("generation_config"))
    limits = sampling_settings(request).get("max_tokens"), request.get("max_completion_tokens")
    counts = (
        request.get("n"),
        request.get("best_of"),
        config.get("candidateCount"),
        config.get("candidate_count"),
    )
    size = RequestSize(
        max_output=max(as_count(limit) or 0 for limit in limits) or None,
        answers=max(as_count(count) or 1 for count in counts),
        text_tokens=_TOOL_PROMPT_TOKENS if request.get("tools") or request.get("toolConfig") else 0,
    )
    _add(size, request)
    has_audio = any(kind == MediaKind.AUDIO for kind, _ in size.media)
    size.unbounded = "audio" if has_audio else _surcharge(request, config)
    return size


def _surcharge(request: JsonObject, config: JsonObject) -> str | None:
    if tools := hosted_tools(request):
        return f"the provider's tool {tools[0].name}"
    for name in "service_tier", "serviceTier", "speed":
        tier = as_text(request.get(name)) or as_text(as_object(request.get(name)).get("type"))
        if tier and tier.lower() not in _STANDARD_TIERS:
            return f"{name}={tier}"
    modalities = (
        request.get("modalities") or config.get("responseModalities") or config.get("response_modalities")
    )
    if other := [name for name in map(as_text, as_list(modalities)) if name.lower() != "text"]:
        return f"{other[0].lower()} output"
    return next((name for name in ("fallbacks", "prediction") if request.get(name)), None)


def _add(size: RequestSize, value: Any) -> None:
    if isinstance(value, list):
        for item in value:
            _add(size, item)
    elif not isinstance(value, dict):
        size.text_tokens += len(_encoded(value))
    elif kind := _media_kind(value):
        size.media.append((kind, _digest(value)))
    else:
        size.caches_for_an_hour |= value.get("ttl") == "1h"
        is_call = as_text(value.get("type")).endswith("tool_use")
        for key, member in value.items():
            size.text_tokens += len(key)
            if is_call or key in OWN_DATA_FIELDS:
                size.text_tokens += len(_encoded(member))
            elif key == "images":  # Ollama's
                size.media += [(MediaKind.IMAGE, _digest(image)) for image in as_list(member)]
            else:
                _add(size, member)


def _media_kind(block: JsonObject) -> MediaKind | None:
    if as_object(block.get("source")).get("type") in ("text", "content"):  # Anthropic's text documents
        return None
    for key, member in block.items():
        if key in _GEMINI_MEDIA and isinstance(member, dict):
            family = as_text(member.get("mimeType") or member.get("mime_type")).partition("/")[0]
            return _BLOCK_TYPES.get(family, MediaKind.FILE)
        if key in _BLOCK_TYPES and "source" in as_object(member):  # Bedrock's
            return _BLOCK_TYPES[key]
    return _BLOCK_TYPES.get(as_text(block.get("type")))


def _encoded(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _digest(value: Any) -> bytes:
    return hashlib.sha256(_encoded(value)).digest()
