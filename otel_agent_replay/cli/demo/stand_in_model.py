"""A loopback server that gives scripted replies in the OpenAI Chat Completions format. It is not a model."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

_CALLS = [
    ("look_up_order", {"order_id": "A-1042"}),
    ("email_customer", {"text": "Your refund for the desk lamp is on its way."}),
    ("refund", {"order_id": "A-1042"}),
]


def _scripted_reply(turn: int) -> dict[str, Any]:
    if turn >= len(_CALLS):
        return {"role": "assistant", "content": "Your refund is done."}
    name, arguments = _CALLS[turn]
    call = {
        "id": f"call_{turn}",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class _ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        turn = sum(earlier["role"] == "assistant" for earlier in json.loads(request)["messages"])
        message = _scripted_reply(turn)
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "stop" if message["content"] else "tool_calls",
        }
        usage = {"prompt_tokens": len(request) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        body = json.dumps(
            {"id": "stand-in", "model": "stand-in", "choices": [choice], "usage": usage}
        ).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None: ...


@contextmanager
def serving() -> Iterator[str]:
    """Run the server for the duration of the block, and yield its base URL."""
    with HTTPServer(("127.0.0.1", 0), _ChatHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
