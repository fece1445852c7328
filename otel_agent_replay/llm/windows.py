"""Looks up the size of a model's context window."""

import warnings
from contextlib import suppress

_DEFAULT_WINDOW = 4096
"""For unlisted models. Local servers default to about this, and some silently drop what exceeds it."""


def context_window_of(model: str) -> int:
    """Return the model's context window in tokens, from the list that genai-prices ships."""
    from genai_prices import Usage, calc_price

    vendor, _, name = model.rpartition("/")
    for provider in dict.fromkeys([vendor or None, None]):
        with suppress(LookupError, ValueError), warnings.catch_warnings(action="ignore"):
            listed = calc_price(Usage(input_tokens=1), name, provider_id=provider).model
            return listed.context_window or _DEFAULT_WINDOW
    return _DEFAULT_WINDOW
