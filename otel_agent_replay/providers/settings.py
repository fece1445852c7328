"""A request's sampling settings, whatever its protocol calls them."""

from typing import Any

from .loose_json import as_object

# The name under `gen_ai.request.` -> its names on the wire.
_SPELLINGS = {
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
_NESTED = ("generationConfig", "generation_config", "inferenceConfig", "options")


def sampling(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are set, under the names of the GenAI conventions."""
    for name in _NESTED:
        settings = as_object(settings.get(name)) | settings
    return {
        name: settings[key]
        for name, spellings in _SPELLINGS.items()
        for key in reversed(spellings)
        if settings.get(key) is not None
    }
