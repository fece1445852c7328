"""Turns a browser action into an instruction, and its result into assertions.

Text from the trace appears only through a `Quoter`.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...config.limits import PROMPT_VALUE_CHARACTERS
from ...redact.placeholders import PLACEHOLDER
from ...wire.lossy_json import json_text
from .playwright_actions import BrowserAction, BrowserVerb, snapshot_nodes

_FIXED_INSTRUCTIONS = {
    BrowserVerb.BACK: "Go back.",
    BrowserVerb.FORWARD: "Go forward.",
    BrowserVerb.RELOAD: "Reload the page.",
}
_GENERIC_VERBS = {BrowserVerb.SCROLL: "Scroll", BrowserVerb.DRAG: "Drag", BrowserVerb.TAB: "Change tabs"}
_CLICKS = {
    "right": "Right-click",
    "middle": "Middle-click",
    "double": "Double-click",
    "triple": "Triple-click",
}
_COMMON_ROLES = (
    "button",
    "link",
    "textbox",
    "searchbox",
    "checkbox",
    "radio",
    "combobox",
    "option",
    "tab",
    "menuitem",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")


class Quoter:
    """Quotes a value as one line of JSON in a code span, which nothing in the value can close."""

    def __init__(self) -> None:
        self.variables: dict[str, None] = {}  # the environment variables that stand for secrets, in order

    def __call__(self, value: Any, limit: int = PROMPT_VALUE_CHARACTERS) -> str:
        text = json_text(_COLOUR.sub("", value) if isinstance(value, str) else value)
        kept = PLACEHOLDER.sub(lambda found: self._variable(f"SECRET_{found[1]}"), text[:limit])
        kept = "".join(char if char.isprintable() and char != "`" else _escaped(char) for char in kept)
        return f"`{kept}`" + (f" (cut short, from {len(text):,} characters)" if len(text) > limit else "")

    def _variable(self, name: str) -> str:
        self.variables[name] = None
        return f"${{{name}}}"


def _escaped(character: str) -> str:
    return "\\u0060" if character == "`" else json.dumps(character)[1:-1]


def instruction(action: BrowserAction, quote: Quoter) -> str:
    """Return the sentence that tells the test's author to perform an action."""
    first, target = action.first, _target(action, quote)
    if not action.known and action.verb not in _FIXED_INSTRUCTIONS:
        return f"The agent called {quote(action.tool)}, but the trace lacks its arguments. Ask for them."
    match action.verb:
        case BrowserVerb.BACK | BrowserVerb.FORWARD | BrowserVerb.RELOAD:
            return _FIXED_INSTRUCTIONS[action.verb]
        case BrowserVerb.OPEN if url := first("url"):
            in_tab = first("new_tab") or action.tool in ("open_tab", "new_tab", "new_page", "tab_new")
            return f"Open {quote(url)}{' in a new tab' if in_tab else ''}."
        case BrowserVerb.CLICK if target:
            twice = first("doubleClick", "dblClick") or first("clickCount") == 2
            way = "double" if twice else str(first("button") or action.tool.partition("_")[0])
            held = f", holding {quote(keys)}" if (keys := first("modifiers", "keys")) else ""
            return f"{_CLICKS.get(way, 'Click')} {target}{held}."
        case BrowserVerb.HOVER if target:
            return f"Hover over {target}."
        case BrowserVerb.FILL if first("type") in ("checkbox", "radio") or isinstance(action.typed, bool):
            return (
                f"{'Check' if action.typed in (True, 'true') else 'Uncheck'} {target or 'the focused box'}."
            )
        case BrowserVerb.FILL if first("type") == "combobox" and target:
            return f"Select {quote(action.typed)} in {target}."
        case BrowserVerb.FILL:
            then = ", then press Enter" if first("submit", "press_enter") else ""
            typed = quote("" if action.typed is None else action.typed)
            return (
                f"Fill {target} with {typed}{then}."
                if target
                else f"Type {typed} into the focused field{then}."
            )
        case BrowserVerb.SELECT if target:
            return f"Select {quote(first('values', 'value', 'text', 'option'))} in {target}."
        case BrowserVerb.PRESS if keys := first("key", "keys", "text"):
            return f"Press {quote(keys)}" + (f", {quote(first('repeat'))} times." if first("repeat") else ".")
        case BrowserVerb.DRAG if first("startElement") and first("endElement"):
            return f"Drag {quote(first('startElement'))} onto {quote(first('endElement'))}."
        case BrowserVerb.UPLOAD if paths := first("paths", "filePath", "path"):
            return f"Upload a test file in place of {quote(paths)}{f', through {target}' if target else ''}."
        case BrowserVerb.DIALOG:
            answer = f", answering {quote(text)}" if (text := first("promptText")) else ""
            way = "Accept" if first("accept") or first("action") == "accept" else "Dismiss"
            return f"{way} the dialog{answer}. Set its handler before the step that opens it."
        case BrowserVerb.WAIT if text := first("text"):
            return f"Assert that the text {quote(text)} appears."
        case BrowserVerb.WAIT if text := first("textGone"):
            return f"Assert that the text {quote(text)} disappears."
        case BrowserVerb.WAIT:
            return "The agent paused here. Wait for what the next step needs, not for a time."
        case BrowserVerb.RESIZE:
            return f"Set the viewport to {quote(first('width'))} by {quote(first('height'))}."
        case BrowserVerb.VERIFY:
            return _verification(action, target, quote)
        case BrowserVerb.SCRIPT:
            code = quote(first("function", "code", "script", "text"))
            return f"The agent ran the script {code}. Do not run it: get its effect with locators, or ask."
    verb = _GENERIC_VERBS.get(action.verb, "Do")
    return f"{verb} as the tool {quote(action.tool)} did with {quote(action.given)}."


def _verification(action: BrowserAction, target: str | None, quote: Quoter) -> str:
    first = action.first
    if action.tool == "verify_text_visible":
        return f"Assert that the text {quote(first('text'))} is visible."
    if action.tool == "verify_element_visible":
        return f"Assert that the {quote(first('role'))} named {quote(first('accessibleName'))} is visible."
    if action.tool == "verify_value":
        return f"Assert that {target or 'the field'} has the value {quote(first('value'))}."
    return f"Assert that {target or 'the list'} shows {quote(first('items'))}."


def _target(action: BrowserAction, quote: Quoter) -> str | None:
    """Describe the action's element in the most durable way that the run offers, or return None."""
    first = action.first
    described = first("element", "name")
    if action.element:
        role, name = action.element
        return f"the {role if role in _COMMON_ROLES else quote(role)} named {quote(name)}"
    selector = first("selector", "xpath") or (None if action.reference else first("target", "ref"))
    if found := action.locator or selector:
        return f"{quote(described) if described else 'the element'} (found by {quote(found)})"
    if described:
        return f"the element described as {quote(described)}"
    point = first("coordinate") or [first("x", "coordinate_x"), first("y", "coordinate_y")]
    if point != [None, None]:
        return f"the element at the point {quote(point)} (find a locator for it)"
    number = first("index", "uid", "ref", "target")
    return (
        None
        if number is None
        else f"the element that the tool numbered {quote(number)} (find a locator for it)"
    )


class BrowserPage:
    """Tracks what the results have shown of the page, so that only a change is asserted."""

    def __init__(self, quote: Quoter) -> None:
        self._quote = quote
        self._facts: dict[str, str] = {}
        self._shown: set[tuple[str, str]] = set()

    def checks(self, result: str) -> Iterator[str]:
        """Yield assertions about the URL, title, headings and alerts that are new in this result."""
        quote = self._quote
        for fact in "URL", "Title":
            found = re.search(rf"^- Page {fact}: (.+)", result, re.M)
            if found and self._facts.get(fact) != found[1]:
                self._facts[fact] = found[1]
                if fact == "Title":
                    yield f"Assert that the page's title is {quote(found[1])}."
                else:
                    path = re.sub(r"^https?://[^/]*", "", found[1]).rstrip("?#")
                    yield f"Assert that the page is at {quote(path or '/')}."
        if not (seen := list(snapshot_nodes(result))):
            return
        shown = [
            (role, name or text) for _, role, name, text in seen if role in ("heading", "alert", "status")
        ]
        for role, text in [each for each in dict.fromkeys(shown) if each[1] and each not in self._shown][:4]:
            if role == "heading":
                yield f"Assert that the heading {quote(text)} is visible."
            else:
                yield f"The page showed the {role} {quote(text)}. Assert it if it is right, else its absence."
        self._shown = set(shown)

    def console_errors(self, result: str) -> Iterator[str]:
        """Yield an assertion for each of the first console errors in this result."""
        for line in list(dict.fromkeys(re.findall(r"^(?:- )?\[ERROR\] (.+)", result, re.M)))[:3]:
            yield f"The console had the error {self._quote(line, 300)}. Assert that it is gone."
