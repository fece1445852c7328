"""Stores each text and message of a page once, so that steps can refer to it by index."""

from typing import Any, NamedTuple

from ...model.message import Message, Part, PartType
from ...model.terms import Term
from ...view.content import as_text, parts_of
from ...wire.lossy_json import json_text


class PassageType(Term):
    """How the viewer shows a text."""

    PROSE = "prose"
    REASONING = "reasoning"
    CODE = "code"
    JSON = "json"
    PATCH = "patch"


class Passage(NamedTuple):
    """A titled text on the page. The viewer reads it as an array."""

    type: PassageType
    title: str
    text: int  # an index into the pool's texts


class ContentPool:
    """The distinct texts and messages of one page."""

    def __init__(self) -> None:
        self.messages: list[tuple[str, list[Passage]]] = []
        self._texts: dict[str, int] = {}
        # By `id()`, which is safe because the run keeps every message alive.
        self._message_indexes: dict[int, int] = {}
        self._tool_names: dict[str, str] = {}  # the tool's name, by call id

    @property
    def texts(self) -> list[str]:
        return list(self._texts)

    def text(self, text: str) -> int:
        """Add a text if it is new, and return its index."""
        return self._texts.setdefault(text.replace("\r\n", "\n"), len(self._texts))

    def passage(self, shown_as: PassageType, title: str, text: str) -> Passage:
        return Passage(shown_as, title, self.text(text))

    def value(self, title: str, value: Any) -> Passage:
        """Return a passage that shows a string as code, and any other value as JSON."""
        shown_as = PassageType.CODE if isinstance(value, str) else PassageType.JSON
        return self.passage(shown_as, title, as_text(value))

    def message(self, message: Any) -> int:
        """Add a message if it is new, and return its index. A malformed trace can put any value here."""
        if (index := self._message_indexes.get(id(message))) is None:
            index = self._message_indexes[id(message)] = len(self.messages)
            role = message.get("role") if isinstance(message, dict) else None
            self.messages.append((str(role or "unknown"), self.parts(message)))
        return index

    def parts(self, message: Message) -> list[Passage]:
        return [self._part(part) for part in parts_of(message)]

    def _part(self, part: Part) -> Passage:
        match part.get("type"):
            case PartType.TEXT:
                return self.passage(PassageType.PROSE, "", as_text(part.get("content")))
            case PartType.REASONING:
                return self.passage(
                    PassageType.REASONING, "Reasoning", as_text(part.get("content") or "(not disclosed)")
                )
            case PartType.TOOL_CALL:
                if part.get("id"):
                    self._tool_names[str(part["id"])] = str(part.get("name"))
                return self.value(f"→ {part.get('name')}", part.get("arguments"))
            case PartType.TOOL_RESPONSE:
                tool = self._tool_names.get(str(part.get("id")), part.get("id") or "result")
                return self.value(f"← {tool}", part.get("response"))
            case other:
                return self.passage(PassageType.JSON, str(other), json_text(part))
