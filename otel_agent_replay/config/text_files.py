"""Detects the encoding of a text file that a user has saved."""

import codecs


def encoding_of(start: bytes) -> str:
    """Return the codec for a file that starts with these bytes. The codec drops any byte order mark.

    Windows PowerShell's `>` writes UTF-16 with a mark. Everything else is taken to be UTF-8.
    """
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
