"""Extracts a run's browser actions, in one vocabulary whichever tool made them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...model.kinds import Kind
from ...model.message import PartType
from ...model.run import Run, Step
from ...model.terms import Term
from ...redact import has_placeholder
from ...view.content import objects_in
from .mcp_results import error_of, never_ran, object_of, result_text

Json = dict[str, Any]


class BrowserVerb(Term):
    """What a browser action does."""

    OPEN = "open"
    BACK = "back"
    FORWARD = "forward"
    RELOAD = "reload"
    CLICK = "click"
    HOVER = "hover"
    FILL = "fill"
    FORM = "form"  # fills several fields
    SELECT = "select"
    PRESS = "press"
    DRAG = "drag"
    SCROLL = "scroll"
    UPLOAD = "upload"
    DIALOG = "dialog"
    WAIT = "wait"
    RESIZE = "resize"
    TAB = "tab"
    SCRIPT = "script"
    VERIFY = "verify"
    LOOK = "look"  # reads the page without changing it
    OTHER = "other"


# The tool names of each verb, as used by:
# Playwright MCP, Chrome DevTools MCP, Puppeteer's, browser-use, and Anthropic's, OpenAI's and Google's own.
_TOOL_NAMES = {
    "open": "navigate navigate_page go_to_url goto open_url visit_url open_tab new_tab new_page tab_new",
    "back": "navigate_back go_back back history_back",
    "forward": "navigate_forward go_forward forward",
    "reload": "reload refresh",
    "click": "click left_click right_click middle_click double_click triple_click click_at click_element "
    "click_element_by_index mouse_click_xy",
    "hover": "hover hover_at mouse_move mouse_move_xy move",
    "fill": "type fill input input_text type_text type_text_at form_input",
    "form": "fill_form",
    "select": "select select_option select_dropdown select_dropdown_option",
    "press": "press_key key keypress send_keys key_combination press",
    "drag": "drag left_click_drag mouse_drag_xy drag_and_drop drag_drop",
    "scroll": "scroll scroll_up scroll_down scroll_to scroll_at scroll_document scroll_to_text mouse_wheel",
    "upload": "file_upload upload_file",
    "dialog": "handle_dialog",
    "wait": "wait wait_for wait_5_seconds",
    "resize": "resize resize_page resize_window",
    "tab": "tabs switch_tab close_tab select_page close_page tab_select tab_close",
    "script": "evaluate evaluate_script run_code run_code_unsafe javascript_exec javascript_tool execute_js",
    "verify": "verify_text_visible verify_element_visible verify_list_visible verify_value",
    "look": "snapshot take_snapshot screenshot take_screenshot read_page get_page_text get_visible_text "
    "get_visible_html get_state extract extract_content extract_structured_data find zoom cursor_position "
    "console_messages list_console_messages read_console network_requests network_request read_network "
    "list_network_requests list_pages list_tabs tab_list generate_locator install close open_web_browser",
}
_VERBS = {name: BrowserVerb(verb) for verb, names in _TOOL_NAMES.items() for name in names.split()}
# Only browser tools have these names. A general one, such as `type` or `find`, counts only in a run that also
# has one of these.
_UNMISTAKABLE_NAME = re.compile(
    r"navigate_page|take_snapshot|go_to_url|click_element\w*|input_text|left_click|click_at|type_text_at"
    r"|open_web_browser|read_page|get_page_text|form_input"
)
_BROWSER_USE_KEYS = frozenset({"next_goal", "memory", "current_state"})  # members of browser-use's answers
_PREFIX = re.compile(r"(?:\w{0,40}_)??(?:browser|playwright|puppeteer)_(\w+)")
_BROWSER = re.compile(r"(?i)browser|playwright|puppeteer|chrome|computer")
_REFERENCE = re.compile(r"(?:f\d+)?e\d+|ref_\d+|\d+_\d+")
_SECRET_FIELD = re.compile(r"(?i)pass(?:word|code|phrase|wd)|secret|\b(?:pin|otp|cvv|cvc|token)\b|api.?key")
_NODE = re.compile(
    r"""^ *(?:- '?|uid=(\w+) )(\w+)(?: "((?:[^"\\\n]|\\.){0,300})")?([^\n]{0,600})""", re.MULTILINE
)


@dataclass(slots=True)
class BrowserAction:
    """One thing that the agent did in a browser."""

    step: int
    tool: str  # without its prefixes
    verb: BrowserVerb
    given: Json
    result: str = ""
    error: str | None = None
    ran: bool = True  # False if it was denied or cancelled
    known: bool = True  # whether the trace holds its arguments
    element: tuple[str, str] | None = None  # the element's role and name in the latest page snapshot

    def first(self, *keys: str) -> Any:
        """Return the first of these arguments that has a value, or None."""
        return next((self.given[key] for key in keys if self.given.get(key) not in (None, "")), None)

    @property
    def reference(self) -> str | None:
        """The element's id in a page snapshot, which meant something only in the recorded session."""
        found = self.first("ref", "uid", "target")
        return found if isinstance(found, str) and _REFERENCE.fullmatch(found) else None

    @property
    def locator(self) -> str | None:
        """The locator that Playwright MCP reports having used, if the call involved one element."""
        found = re.findall(r"^await page\.((?:getBy|locator\().{0,400})\.[a-z]\w+\(", self.result, re.M)
        return (
            found[0]
            if len(found) == 1 and self.verb in (BrowserVerb.CLICK, BrowserVerb.HOVER, BrowserVerb.SELECT)
            else None
        )

    @property
    def typed(self) -> Any:
        """The text or value that was entered."""
        return self.first("text", "value")


def snapshot_nodes(result: str) -> Iterator[tuple[str | None, str, str, str]]:
    """Yield the reference, role, name and text of each element in an accessibility snapshot."""
    for uid, role, name, rest in _NODE.findall(result):
        reference = re.search(r"\[ref=(\w+)\]", rest)
        text = rest.partition("]: ")[2].strip('"')
        if uid or reference:
            yield uid or (reference and reference[1]), role, name.replace('\\"', '"'), text


def actions_of(run: Run) -> list[BrowserAction]:
    """Return the run's browser actions in order, with a form split into its fields."""
    found = list(_candidates(run))
    names = {action.tool for action, _ in found}
    is_browser = any(map(_UNMISTAKABLE_NAME.fullmatch, names)) or (
        "navigate" in names and not names.isdisjoint(("click", "input", "fill", "screenshot"))
    )
    actions: list[BrowserAction] = []
    elements: dict[str | None, tuple[str, str]] = {}
    for candidate, is_sure in found:
        if not (is_sure or (is_browser and candidate.verb != BrowserVerb.OTHER)):
            continue
        for action in _split_form(candidate):
            action.element = elements.get(action.reference)
            actions.append(action)
        seen = snapshot_nodes(candidate.result)
        elements |= {reference: (role, name) for reference, role, name, _ in seen if name}
    return actions


def passwords(actions: list[BrowserAction]) -> list[str]:
    """Return what was typed into fields whose names show that they are secret."""
    found = (
        str(action.typed)
        for action in actions
        if action.verb == BrowserVerb.FILL
        and type(action.typed) in (str, int)
        and action.first("type") not in ("checkbox", "radio")
        and _SECRET_FIELD.search(
            f"{action.element} {action.first('element', 'name', 'selector', 'xpath', 'target')}"
        )
    )
    return list(dict.fromkeys(each for each in found if each.strip() and not has_placeholder(each)))


def _candidates(run: Run) -> Iterator[tuple[BrowserAction, bool]]:
    """Yield each call that may be a browser action, and whether its name alone proves that it is."""
    answered = {step.call_id for step in run.steps if step.kind == Kind.TOOL} - {None}
    mcp_calls = {
        call["step"]: call for server in run.mcp_servers for call in server["calls"] if "name" in call
    }
    has_steps = any(
        step.kind == Kind.TOOL and _parse_tool_call(step.name, step.input)[2] for step in run.steps
    )
    for step in run.steps:
        if step.kind == Kind.TOOL:
            call = mcp_calls.get(step.step, {"name": step.name, "input": step.input})
            action, is_sure = _action(step.step, call["name"], call["input"])
            action.result, action.error = result_text(step.output), error_of(step)
            action.ran = not never_ran(step)
            yield action, is_sure
        elif step.kind == Kind.MODEL and not has_steps:
            yield from _actions_in_answer(step, answered)


def _actions_in_answer(step: Step, answered: set[str | None]) -> Iterator[tuple[BrowserAction, bool]]:
    """Yield the actions in a model's answer. Computer use and browser-use run these without a tool step."""
    for part in (part for message in objects_in(step.output) for part in objects_in(message.get("parts"))):
        given = object_of(part.get("arguments", part.get("content")))
        if part.get("type") == "computer_call":
            for each in objects_in(part.get("actions") or [part.get("action")]):
                yield _action(step.step, f"browser_{each.get('type')}", each)
        elif given and isinstance(given.get("action"), list):
            for each in objects_in(given["action"]):
                for name, arguments in each.items():
                    if arguments is not None and name != "done":
                        is_sure = name in _VERBS and not _BROWSER_USE_KEYS.isdisjoint(given)
                        yield _action(step.step, name, arguments)[0], is_sure
        elif (
            part.get("type") in (PartType.TOOL_CALL, "mcp_call", "mcp_tool_use")
            and str(part.get("id")) not in answered
        ):
            yield _action(step.step, str(part.get("name")), part.get("arguments", part.get("input")))


def _parse_tool_call(name: str, arguments: Any) -> tuple[str, Json | None, bool]:
    """Return the tool's name without prefixes, its arguments, and whether it is surely a browser tool."""
    given = object_of(arguments)
    server, _, tool = name[:200].rpartition("__")
    tool = tool.lower().replace("-", "_")
    if tool in ("computer", "browser", "browser_use", "computer_use"):
        asked = (given or {}).get("action")
        if isinstance(asked, dict):
            return str(asked.get("type")), asked, True
        return str(asked or tool), given, True
    if prefixed := _PREFIX.fullmatch(tool):
        return prefixed[1], given, True
    return tool, given, bool(_BROWSER.search(server))


def _action(step: int, name: str, arguments: Any) -> tuple[BrowserAction, bool]:
    tool, given, is_sure = _parse_tool_call(name, arguments)
    action = BrowserAction(
        step, tool, _VERBS.get(tool, BrowserVerb.OTHER), given or {}, known=given is not None
    )
    if isinstance(target := action.given.get("target"), dict):
        action.given = action.given | target | {"target": None}
    way = action.first("url", "type")
    if action.verb == BrowserVerb.OPEN and way in ("back", "forward", "reload"):
        action.verb = BrowserVerb(way)
    return action, is_sure


def _split_form(action: BrowserAction) -> list[BrowserAction]:
    """Split a form into one action for each field. The last one gets the form's result."""
    fields = objects_in(action.first("fields", "elements")) if action.verb == BrowserVerb.FORM else []
    each = [
        BrowserAction(action.step, action.tool, BrowserVerb.FILL, field, ran=action.ran) for field in fields
    ]
    if each:
        each[-1].result, each[-1].error = action.result, action.error
    return each or [action]
