"""Decodes base64 as it is found in other people's data. It lies here since every layer above needs it."""

from binascii import a2b_base64


def decode_base64(text: str) -> bytes:
    """Decode the standard or the URL-safe alphabet, with or without padding. Raises `ValueError`."""
    return a2b_base64(text.replace("-", "+").replace("_", "/") + "==")
