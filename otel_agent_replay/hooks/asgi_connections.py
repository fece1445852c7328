"""Stores the description of an ASGI request or WebSocket, and makes it again for a replay."""

from typing import Any

# ASGI calls this description its scope. Here it is `connection`, since `Scope` means something else.
_RECORDED_KEYS = ("http_version", "method", "scheme", "path", "root_path", "client", "server")


def describe_connection(connection: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON data from which `rebuild_connection` can make the connection again."""
    query = connection.get("query_string", b"").decode("latin-1")
    data = {name: connection.get(name) for name in _RECORDED_KEYS} | {
        "target": (connection.get("raw_path") or b"").decode("latin-1") + (f"?{query}" if query else ""),
        "headers": [
            [name.decode("latin-1"), value.decode("latin-1")] for name, value in connection["headers"]
        ],
    }
    if "extensions" in connection:  # an app may answer in another way if the server offers one
        data["extensions"] = list(connection["extensions"] or ())
    return data


def rebuild_connection(
    kind: str, data: dict[str, Any], state: dict[str, Any], body: bytes = b""
) -> dict[str, Any]:
    """Return a connection whose type is `kind`. `state` is what the app's lifespan gave."""
    path, _, query = data["target"].encode("latin-1").partition(b"?")
    # Redaction may have changed the body's length.
    headers = [
        (name, str(len(body)) if name == "content-length" and body else value)
        for name, value in data["headers"]
    ]
    connection = {
        name: tuple(data[name]) if isinstance(data[name], list) else data[name] for name in _RECORDED_KEYS
    } | {
        "type": kind,
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "raw_path": path,
        "query_string": query,
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers],
        "state": dict(state),
    }
    if "extensions" in data:
        connection["extensions"] = {name: {} for name in data["extensions"]}
    return connection
