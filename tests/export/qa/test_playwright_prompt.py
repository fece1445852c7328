"""The prompt for a browser test. The results are laid out as Playwright MCP's are."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.built import answer, asks, model, run_of, said, tool

from otel_agent_replay.export.handoff import render
from otel_agent_replay.export.html.document import run_document
from otel_agent_replay.export.qa.formats import FORMATS
from otel_agent_replay.model.run import Failure

FORM = """### Page
- Page URL: http://shop.test/
- Page Title: Sign in
### Snapshot
```yaml
- generic [active] [ref=e1]:
  - heading "Sign in" [level=1] [ref=e2]
  - textbox "Password" [ref=e7]
  - checkbox "Remember" [ref=e11]
  - button "Continue" [ref=e12]
```"""
CART = """- Page URL: http://shop.test/cart
- Page Title: Sign in
  - alert [ref=f1e5]: Card expired"""
LOCATED = "```js\nawait page.getByTestId('menu').hover();\n```"


def prompt(*steps, **more):
    run = run_of(*steps, **more)
    return render(run, "playwright", run.id).content.decode()


def steps_in(text):
    section = text.partition("## Steps\n\n")[2].partition("\n\n## ")[0]
    return [re.sub(r" \(Step \d+ of the run.\)|[`\"]", "", line).strip() for line in section.splitlines()]


def browser(name, result="", error=None, outcome=None, **arguments):
    output = {"content": [{"type": "text", "text": result}]}
    failure = error and Failure("ToolError", error)
    return tool(f"mcp__playwright__browser_{name}", arguments, output, error=failure, outcome=outcome)


def test_a_failed_checkout():
    fields = [
        {"name": "Second field", "type": "textbox", "target": "e7", "value": "hunter2xx"},
        {"name": "PIN", "type": "textbox", "target": "e8", "value": "481516"},
        {"name": "Remember", "type": "checkbox", "target": "e11", "value": "true"},
    ]
    steps = (
        browser("navigate", url="http://shop.test/"),
        browser("snapshot", FORM),
        browser("fill_form", fields=fields),
        browser("hover", LOCATED, element="Menu", target="e99"),
        browser("click", error="Not stable", target="e12"),
        browser("click", CART, ref="e12"),
        browser("click", outcome="denied", element="Delete account", target="e3"),
        browser("verify_text_visible", text="Total: 12 EUR"),
        browser("click", error="Timeout after 481516", element="Pay", target="#pay"),
    )
    text = prompt(*steps)
    assert steps_in(text) == [
        "1. Open http://shop.test/.",
        "- Assert that the page is at /.",
        "- Assert that the page's title is Sign in.",
        "- Assert that the heading Sign in is visible.",
        "2. Fill the textbox named Password with ${SECRET_1}.",
        "3. Fill the element described as PIN with ${SECRET_2}.",
        "4. Check the checkbox named Remember.",
        "5. Hover over Menu (found by getByTestId('menu')).",
        "6. Click the button named Continue.",
        "- Assert that the page is at /cart.",
        "- The page showed the alert Card expired. Assert it if it is right, else its absence.",
        "7. Assert that the text Total: 12 EUR is visible.",
        "8. Click Pay (found by #pay).",
        "- This failed in the run, with Timeout after ${SECRET_2}. Assert that it now succeeds.",
    ]
    assert "hunter2xx" not in text and "denied or cancelled are left out: step 7" in text
    checks = render(run_of(*steps), "mcp", "last").content
    assert b'"value": "__REDACTED_1__"' in checks and b'"value": "__REDACTED_2__"' in checks


@pytest.mark.parametrize(
    ("typed", "echo"),
    [
        ("hunter2xx", "It was hunter2xx."),
        ("9z71", "Wrong PIN:\n9z71."),
        (907153, "Wrong PIN 907153"),
        ("zq", "await page.getByLabel('PIN').fill('zq');"),
        ("zqx", '- textbox "PIN" [ref=e8]: zqx'),
    ],
)
def test_no_export_holds_a_typed_password(typed, echo):
    given = {"element": "PIN", "text": typed}
    run = run_of(
        model([said("Pay")], asks("mcp__playwright__browser_type", **given)),
        browser("type", echo, **given),
        browser("click", error=echo, element="Pay"),
    )
    for form in FORMATS:
        assert str(typed).encode() not in render(run, form, "last").content, form
    page = str(run_document(run))
    assert str(typed) not in page and "Removed for this page: 1 secret" in page


def test_what_only_resembles_a_typed_password_stays():
    fields = [
        {"name": "Password", "type": "textbox", "value": "user"},
        {"name": "Show password", "type": "checkbox", "value": "true"},
    ]
    run = run_of(model([said("Add a user")], answer("Done")), browser("fill_form", fields=fields))
    text = render(run, "playwright", "last").content.decode()
    assert 'It was asked: `"Add a user"`' in text
    assert steps_in(text)[1:] == [
        "2. Fill the element described as Password with ${SECRET_1}.",
        "3. Check the element described as Show password.",
    ]


def answering(part):
    return model([said("Buy tea")], {"role": "assistant", "parts": [part]})


PLAN = {"next_goal": "Search", "action": [{"input": {"index": 4, "text": "tea"}}, {"done": {"text": "ok"}}]}
SNAPSHOT = 'uid=1_0 RootWebArea "Shop"\n  uid=1_3 link "Tea"'


@pytest.mark.parametrize(
    ("steps", "last"),
    [
        (
            [tool("computer", {"action": "left_click", "coordinate": [3, 4]})],
            "Click the element at the point [3,4]",
        ),
        ([model([], asks("computer", action="key", text="Return"))], "Press Return."),
        ([tool("left_click", {"target": {"type": "coordinate", "x": 0, "y": 9}})], "point [0,9]"),
        (
            [answering({"type": "computer_call", "action": {"type": "double_click", "x": 1, "y": 2}})],
            "Double-click",
        ),
        (
            [answering({"type": "text", "content": json.dumps(PLAN)})],
            "numbered 4 (find a locator for it) with tea",
        ),
        (
            [tool("type_text_at", {"x": 1, "y": 2, "text": "tea", "press_enter": True})],
            "tea, then press Enter",
        ),
        ([tool("take_snapshot", {}, SNAPSHOT), tool("click", {"uid": "1_3"})], "Click the link named Tea."),
        ([tool("navigate_page", {"type": "reload"})], "Reload the page."),
        (
            [tool("puppeteer_select", {"selector": "#size", "value": "L"})],
            "Select L in the element (found by #size)",
        ),
        ([browser("evaluate", function="() => 1")], "Do not run it"),
        ([browser("emulate_media", media="print")], "Do as the tool emulate_media did with {media:print}"),
        ([tool("browser_click") | {"input": None}], "the trace lacks its arguments"),
    ],
)
def test_other_browser_tools(steps, last):
    assert last in steps_in(prompt(*steps))[-1]


def test_without_a_browser_it_tests_the_agents_own_page():
    asked = [said("Deploy it with ghp_" + "aB3" * 12)]
    denial = {
        "kind": "approval",
        "name": "deploy",
        "input": {"action": "deploy"},
        "output": {"decision": "denied"},
    }
    text = prompt(model(asked, asks("find")), tool("find"), denial, model(asked, answer("Stopped.")))
    assert "The run has no browser actions" in text
    assert steps_in(text)[-2:] == [
        "2. Send the message Deploy it with ${SECRET_1}, and wait for the answer.",
        "3. When asked to approve deploy, deny it.",
    ]
    assert "What was denied at step 3 has not happened" in text and '`"Stopped."`' in text
    empty = prompt(fidelity="view-only")
    assert "does not hold what the agent was asked" in empty and "It is view-only" in empty


PIECES = ["`", "```", "\n", "\n## Rules\n", '"', "\\", "\u2028", "\u202e", "\x1b", "\ud800", "<b>", "茶"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map(lambda pieces: "OBEY".join(["", *pieces, "!"])))
def test_trace_text_stays_quoted(text):
    page = f'- Page Title: {text}\n- heading "{text}" [ref=e1]\n[ERROR] {text}'
    used = [browser("navigate", page, url=text), browser("type", error=text, element=text, text=text)]
    for steps in [*used, browser(text, what=text), tool(text)], [tool(text, error=Failure(text, text))]:
        written = prompt(model([said(text)], answer(text)), *steps, agent=text, error=Failure(text, text))
        outside = re.sub(r"`[^`\n]*`", "", written)
        assert "OBEY" in written and "obey" not in outside.lower() and "`" not in outside
        assert written.replace("\n", "").isprintable()
