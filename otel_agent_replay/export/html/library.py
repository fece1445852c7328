"""Each text and message of a page, held once and named by its place."""

from typing import Any

from ...model.message import Message
from ...view.content import as_text, parts_of
from ...wire.strict_json import json_text

Part = tuple[str, str, int]
"""Its type, a title, and its text."""


class Library:
    def __init__(self) -> None:
        self.messages: list[tuple[str, list[Part]]] = []
        self._texts: dict[str, int] = {}
        self._places: dict[int, int] = {}  # by a message's identity: the run keeps them all alive
        self._tools: dict[str, str] = {}  # the name that each call's id stands for

    @property
    def texts(self) -> list[str]:
        return list(self._texts)

    def text(self, text: str) -> int:
        return self._texts.setdefault(text.replace("\r\n", "\n"), len(self._texts))

    def value(self, title: str, value: Any) -> Part:
        return "code" if isinstance(value, str) else "json", title, self.text(as_text(value))

    def message(self, message: Any) -> int:
        """A forged trace can put anything where a message belongs."""
        if (place := self._places.get(id(message))) is None:
            place = self._places[id(message)] = len(self.messages)
            role = message.get("role") if isinstance(message, dict) else None
            self.messages.append((str(role or "unknown"), self.parts(message)))
        return place

    def parts(self, message: Message) -> list[Part]:
        return [self._part(part) for part in parts_of(message)]

    def _part(self, part: dict[str, Any]) -> Part:
        match part.get("type"):
            case "text":
                return "prose", "", self.text(as_text(part.get("content")))
            case "reasoning":
                return "reasoning", "Reasoning", self.text(as_text(part.get("content") or "(not disclosed)"))
            case "tool_call":
                if part.get("id"):
                    self._tools[str(part["id"])] = str(part.get("name"))
                return self.value(f"→ {part.get('name')}", part.get("arguments"))
            case "tool_call_response":
                tool = self._tools.get(str(part.get("id")), part.get("id") or "result")
                return self.value(f"← {tool}", part.get("response"))
            case other:
                return "json", str(other), self.text(json_text(part))
