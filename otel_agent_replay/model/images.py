"""Finds the raster images that a text holds as base64.

An image is known by its first bytes, so it is found in any provider's message shape, in a tool's result and
in a data URL alike. The type that a trace claims for it is not trusted.
"""

import base64
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from ..base64_text import decode_base64

# How each format's signature begins in base64.
_MIME_TYPES = {
    "iVBO": "image/png",
    "/9j/": "image/jpeg",
    "_9j_": "image/jpeg",
    "R0lG": "image/gif",
    "UklG": "image/webp",
}
_SIGNATURES = "iVBORw0KGg", "/9j/", "_9j_", "R0lGOD", "UklGR"
_IMAGE = re.compile(
    r"""
    (?:data:[\w.+/-]{0,40};base64, | (?<![\w+/-]) | (?<=\\n))
    (?=iVBORw0KGg | (?:/9j/|_9j_)[2-7] | R0lGOD[dl] | UklGR[\w+/-]{6}XRUJQ)
    (?P<data>
        (?: (?:[\w+/-]{76}|[\w+/-]{64}|[\w+/-]{60}) (?:\r?\n|(?:\\r)?\\n) )++
        (?:[\w+/-]{4})*+ (?:[\w+/-]{2,3}={1,2})?
        | [\w+/-]{32,}+ ={0,2}
    )
    """,
    re.VERBOSE | re.ASCII,
)
_NOT_BASE64 = re.compile(r"\\[rn]|[\r\n=]")
_TRAILER_BYTES = 64  # some encoders pad a file after its end marker


class Image(NamedTuple):
    mime_type: str
    content: bytes

    @property
    def digest(self) -> str:
        """A short fingerprint, which tells two images apart in text."""
        return hashlib.sha256(self.content).hexdigest()[:12]

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{base64.b64encode(self.content).decode()}"

    @property
    def is_whole(self) -> bool:
        """False if the file lacks its end, as when a tracing SDK cut the value short."""
        match self.mime_type:
            case "image/png":
                return b"IEND" in self.content[-_TRAILER_BYTES:]
            case "image/jpeg":  # cameras append data of any length
                return b"\xff\xd9" in self.content
            case "image/gif":
                return self.content.rstrip(b"\0").endswith(b";")
            case _:
                return len(self.content) >= int.from_bytes(self.content[4:8], "little") + 8


def may_hold_image(text: str) -> bool:
    """A quick test that rules out most texts."""
    return any(signature in text for signature in _SIGNATURES)


def images_in(text: str) -> list[Image]:
    return [_decoded(found["data"]) for found in _IMAGE.finditer(text)] if may_hold_image(text) else []


def replace_images(text: str, replacement: Callable[[Image, str], str]) -> str:
    """Replace each image in a text. `replacement` is given the image and its spelling in the text."""
    if not may_hold_image(text):
        return text
    return _IMAGE.sub(lambda found: replacement(_decoded(found["data"]), found[0]), text)


def _decoded(spelling: str) -> Image:
    digits = _NOT_BASE64.sub("", spelling)
    digits = digits[:-1] if len(digits) % 4 == 1 else digits  # one digit alone holds no byte
    return Image(_MIME_TYPES[digits[:4]], decode_base64(digits))
