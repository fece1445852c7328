"""Reads a request's sampling settings, whatever its protocol calls them."""

from typing import Any

from .loose_json import as_object

# For each name under `gen_ai.request.`, its names on the wire. If several are set, the first wins.
_WIRE_NAMES = {
    "temperature": ("temperature",),
    "top_p": ("top_p", "topP"),
    "top_k": ("top_k", "topK"),
    "max_tokens": (
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "maxOutputTokens",
        "maxTokens",
        "num_predict",
    ),
    "seed": ("seed",),
    "frequency_penalty": ("frequency_penalty", "frequencyPenalty"),
    "presence_penalty": ("presence_penalty", "presencePenalty"),
}
_SETTINGS_OBJECTS = ("generationConfig", "generation_config", "inferenceConfig", "options")


def sampling_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the sampling settings that are set, under their names in the GenAI conventions."""
    for name in _SETTINGS_OBJECTS:
        settings = as_object(settings.get(name)) | settings
    return {
        name: settings[key]
        for name, wire_names in _WIRE_NAMES.items()
        for key in reversed(wire_names)
        if settings.get(key) is not None
    }
