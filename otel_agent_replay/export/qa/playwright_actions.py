"""The browser actions of a run, in one vocabulary whichever tool made them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...model.run import Run, Step
from ...view.content import messages_in, parts_of
from .mcp_results import error_of, never_ran, object_of, result_text

Json = dict[str, Any]

# Playwright MCP, Chrome DevTools MCP, Puppeteer's, browser-use, and Anthropic's, OpenAI's and Google's own.
_NAMES = {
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
_VERBS = {name: verb for verb, names in _NAMES.items() for name in names.split()}
# Other names, such as `type` and `find`, count only beside one of these.
_TELLING = re.compile(
    r"navigate_page|take_snapshot|go_to_url|click_element\w*|input_text|left_click|click_at|type_text_at"
    r"|open_web_browser|read_page|get_page_text|form_input"
)
_PREFIX = re.compile(r"(?:\w{0,40}_)??(?:browser|playwright|puppeteer)_(\w+)")
_BROWSER = re.compile(r"(?i)browser|playwright|puppeteer|chrome|computer")
_REFERENCE = re.compile(r"(?:f\d+)?e\d+|ref_\d+|\d+_\d+")
_SECRET_FIELD = re.compile(r"(?i)pass(?:word|code|phrase|wd)|secret|\b(?:pin|otp|cvv|cvc|token)\b|api.?key")
_NODE = re.compile(
    r"""^ *(?:- '?|uid=(\w+) )(\w+)(?: "((?:[^"\\\n]|\\.){0,300})")?([^\n]{0,600})""", re.MULTILINE
)


@dataclass(slots=True)
class BrowserAction:
    step: int
    tool: str  # without its prefixes
    verb: str  # a key of _NAMES, or `other`
    given: Json
    result: str = ""
    error: str | None = None
    ran: bool = True
    known: bool = True  # whether the trace holds its arguments
    element: tuple[str, str] | None = None  # its role and name, in the last snapshot

    def first(self, *keys: str) -> Any:
        return next((self.given[key] for key in keys if self.given.get(key) not in (None, "")), None)

    @property
    def reference(self) -> str | None:
        """An id that meant something in the recorded session alone."""
        found = self.first("ref", "uid", "target")
        return found if isinstance(found, str) and _REFERENCE.fullmatch(found) else None

    @property
    def locator(self) -> str | None:
        """The one that Playwright MCP says that it used, if the call had one element."""
        found = re.findall(r"^await page\.((?:getBy|locator\().{0,400})\.[a-z]\w+\(", self.result, re.M)
        return found[0] if len(found) == 1 and self.verb in ("click", "hover", "select") else None

    @property
    def typed(self) -> Any:
        return self.first("text", "value")


def nodes(result: str) -> Iterator[tuple[str | None, str, str, str]]:
    """The reference, role, name and text of each element of an accessibility snapshot."""
    for uid, role, name, rest in _NODE.findall(result):
        reference = re.search(r"\[ref=(\w+)\]", rest)
        text = rest.partition("]: ")[2].strip('"')
        if uid or reference:
            yield uid or (reference and reference[1]), role, name.replace('\\"', '"'), text


def actions_of(run: Run) -> list[BrowserAction]:
    found = list(_candidates(run))
    names = {action.tool for action, _ in found}
    is_browser = any(map(_TELLING.fullmatch, names)) or (
        "navigate" in names and not names.isdisjoint(("click", "input", "fill", "screenshot"))
    )
    actions: list[BrowserAction] = []
    elements: dict[str | None, tuple[str, str]] = {}
    for whole, is_sure in found:
        if not (is_sure or (is_browser and whole.verb != "other")):
            continue
        for action in _fields(whole):
            action.element = elements.get(action.reference)
            actions.append(action)
        seen = nodes(whole.result)
        elements |= {reference: (role, name) for reference, role, name, _ in seen if name}
    return actions


def passwords(actions: list[BrowserAction]) -> list[str]:
    """What was typed into a field whose name says that it is secret."""
    found = (
        str(action.typed)
        for action in actions
        if action.verb == "fill"
        and type(action.typed) in (str, int)
        and action.first("type") not in ("checkbox", "radio")
        and _SECRET_FIELD.search(
            f"{action.element} {action.first('element', 'name', 'selector', 'xpath', 'target')}"
        )
    )
    return list(dict.fromkeys(each for each in found if each.strip() and "__REDACTED_" not in each))


def _candidates(run: Run) -> Iterator[tuple[BrowserAction, bool]]:
    """Each with whether its name alone shows that it is a browser's."""
    answered = {step.call_id for step in run.steps if step.kind == "tool"} - {None}
    inner = {c["step"]: c for server in run.mcp_servers for c in server["calls"] if "name" in c}
    has_steps = any(step.kind == "tool" and _named(step.name, step.input)[2] for step in run.steps)
    for step in run.steps:
        if step.kind == "tool":
            call = inner.get(step.step, {"name": step.name, "input": step.input})
            action, is_sure = _action(step.step, call["name"], call["input"])
            action.result, action.error, action.ran = (
                result_text(step.output),
                error_of(step),
                not never_ran(step),
            )
            yield action, is_sure
        elif step.kind == "model" and not has_steps:
            yield from _asked_for(step, answered)


def _asked_for(step: Step, answered: set[str | None]) -> Iterator[tuple[BrowserAction, bool]]:
    """Computer use and browser-use carry out a model's answer in code that is no tool."""
    for part in (part for message in messages_in(step.output) for part in parts_of(message)):
        given = object_of(part.get("arguments", part.get("content")))
        if part.get("type") == "computer_call":
            for each in messages_in(part.get("actions") or [part.get("action")]):
                yield _action(step.step, f"browser_{each.get('type')}", each)
        elif given and isinstance(given.get("action"), list):
            for each in messages_in(given["action"]):
                for name, arguments in each.items():
                    if arguments is not None and name != "done":
                        is_sure = name in _VERBS and not {"next_goal", "memory", "current_state"}.isdisjoint(
                            given
                        )
                        yield _action(step.step, name, arguments)[0], is_sure
        elif (
            part.get("type") in ("tool_call", "mcp_call", "mcp_tool_use")
            and str(part.get("id")) not in answered
        ):
            yield _action(step.step, str(part.get("name")), part.get("arguments", part.get("input")))


def _named(name: str, arguments: Any) -> tuple[str, Json | None, bool]:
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
    tool, given, is_sure = _named(name, arguments)
    action = BrowserAction(step, tool, _VERBS.get(tool, "other"), given or {}, known=given is not None)
    if isinstance(target := action.given.get("target"), dict):
        action.given = action.given | target | {"target": None}
    way = action.first("url", "type")
    if action.verb == "open" and way in ("back", "forward", "reload"):
        action.verb = way
    return action, is_sure


def _fields(action: BrowserAction) -> list[BrowserAction]:
    """A form as one action for each field. The last has the result."""
    fields = messages_in(action.first("fields", "elements")) if action.verb == "form" else []
    each = [BrowserAction(action.step, action.tool, "fill", field, ran=action.ran) for field in fields]
    if each:
        each[-1].result, each[-1].error = action.result, action.error
    return each or [action]
