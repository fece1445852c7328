"""Stores objects of other libraries that tools often return or raise, and rebuilds them by constructor.

An HTTP request keeps only its method and URL, so that no auth header is ever written.
"""

import sys
from contextlib import suppress
from typing import Any

from ..lossless_json import pack_bytes, unpack_bytes

_HTTPX = ("httpx", "httpx2")
_SIMPLE_DTYPE_KINDS = "biufU"  # NumPy's codes for booleans, integers, unsigned integers, floats and text
_MAX_ARRAY_ELEMENTS = 1_000_000


def describe(value: Any) -> dict[str, Any] | None:
    """Return the tagged form of an object of a known library, or None for any other."""
    library, name = str(type(value).__module__).partition(".")[0], type(value).__name__
    if library in (*_HTTPX, "requests") and name in ("Request", "PreparedRequest"):
        return {"$": "request", "library": library, "method": value.method, "url": str(value.url)}
    if library in (*_HTTPX, "requests") and name == "Response":
        # The public properties would read an unread body, or raise. Both libraries keep a body that was
        # read in `_content`. httpx keeps the request in `_request`, and requests in `request`.
        fields = vars(value)
        content, request = fields.get("_content"), fields.get("_request", fields.get("request"))
        if isinstance(content, bytes) and request is not None:
            return {
                "$": "response",
                "library": library,
                "request": describe(request),
                "status": value.status_code,
                "reason": value.reason if library == "requests" else value.reason_phrase,
                "headers": dict(value.headers),
                "content": pack_bytes(content),
            }
    is_simple_array = (
        library == "numpy" and getattr(getattr(value, "dtype", None), "kind", "O") in _SIMPLE_DTYPE_KINDS
    )
    if is_simple_array and value.size <= _MAX_ARRAY_ELEMENTS:
        shape = list(value.shape) if name == "ndarray" else None  # None for a scalar
        return {"$": "array", "dtype": value.dtype.str, "shape": shape, "items": value.tolist()}
    if (library, name) == ("smolagents", "AgentText"):
        return {"$": "agent text", "value": str.__str__(value)[:]}
    if library in ("pydantic", "pydantic_core") and name.endswith("Url"):
        return {"$": "url", "library": library, "name": name, "value": str(value)}
    return None


def rebuild(data: dict[str, Any]) -> Any:
    """Rebuild what `describe` returned. Raises `KeyError` if its library is not imported."""
    if data["$"] == "agent text":
        return sys.modules["smolagents"].AgentText(data["value"])
    if data["$"] == "array":
        array = sys.modules["numpy"].array(data["items"], dtype=data["dtype"])
        return array[()] if data["shape"] is None else array.reshape(data["shape"])
    if data["library"] not in (*_HTTPX, "requests", "pydantic", "pydantic_core"):
        raise KeyError(data["library"])
    library = sys.modules[data["library"]]
    if data["$"] == "url":
        if not data["name"].endswith("Url"):
            raise KeyError(data["name"])
        return getattr(library, data["name"])(data["value"])
    if data["$"] == "request":
        request = library.Request(data["method"], data["url"])
        return request.prepare() if data["library"] == "requests" else request
    request, content = rebuild(data["request"]), unpack_bytes(data["content"])
    if data["library"] in _HTTPX:
        extensions = {"reason_phrase": data["reason"].encode()}
        response = library.Response(data["status"], content=content, request=request, extensions=extensions)
        # Given to the constructor, a `content-encoding` header would make it decompress the body again.
        response.headers = library.Headers(data["headers"])
        return response
    response = library.Response()
    response.status_code, response.reason, response.url = data["status"], data["reason"], request.url
    response.headers.update(data["headers"])
    response.encoding = library.utils.get_encoding_from_headers(response.headers)
    vars(response).update(request=request, _content=content, _content_consumed=True)
    return response


def validation_problems(error: Any) -> dict[str, Any] | None:
    """Return what a pydantic `ValidationError` holds, since its attributes do not. None for any other."""
    if not issubclass(type(error), getattr(sys.modules.get("pydantic_core"), "ValidationError", ())):
        return None
    return {"title": error.title, "errors": error.errors(include_url=False)}


def validation_error(cls: Any, problems: dict[str, Any]) -> Any:
    """Rebuild a pydantic `ValidationError` of this class from what `validation_problems` returned."""
    core = sys.modules["pydantic_core"]
    if not issubclass(cls, core.ValidationError):
        raise TypeError("not a validation error")

    def line_error(problem: dict[str, Any]) -> dict[str, Any]:
        with suppress(KeyError, TypeError):  # raised if it is not one of pydantic's own error types
            if core.PydanticKnownError(problem["type"], problem.get("ctx")).message() == problem["msg"]:
                return problem
        return problem | {
            "type": core.PydanticCustomError(problem["type"], problem["msg"], problem.get("ctx"))
        }

    return cls.from_exception_data(problems["title"], list(map(line_error, problems["errors"])))
