"""Pairs of name and value, numbers, XML and Basic credentials, in Python and in the collector's scrubber."""

import base64
import json

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_agent_replay.backend.redaction import scrub_request
from otel_agent_replay.redact import TYPED, Bindings, Redactor, is_secret_label
from otel_agent_replay.redact.scrubber import Scrubber

SECRET = "Tr0ub4dor"
PAIRS = [
    {"name": "password", "value": SECRET},
    {"Value": SECRET, "Name": "DB_PASSWORD"},
    {"element": "Password textbox", "ref": "e5", "text": SECRET},
    {"selector": 'input[name="password"]', "value": SECRET},
    {"text": SECRET, "selector": "#loginPassword"},
    {"label": "One-time code", "text": SECRET},
    {"type": "password", "value": SECRET},
    {"fields": [{"name": "Email", "value": "bo"}, {"name": "Confirm password", "value": SECRET}]},
    {"headers": [["accept", "json"], ["X-Api-Key", SECRET]]},
    {"headers": [{"name": "Authorization", "value": f"Token {SECRET}"}]},
]
ORDINARY = [
    {"name": "max_tokens", "value": 4096},
    {"max_tokens": 4096, "token": 50256, "pin": 13, "password_min_length": 12, "secrets": 120},
    {"element": "Search box", "text": "reset password"},
    {"element": "Password hint", "text": "first pet"},
    {"selector": "#password-form input[name=email]", "value": "bo@example.com"},
    {"name": "Show password", "type": "checkbox", "value": "true"},
    {"name": "reset-password", "text": "Open the settings first."},
    {"name": "next_page_token", "value": "a1b2c3d4e5"},
    {"type": "token", "text": "Hello there"},
    {"required": ["password", "address1"]},
    "<Key>photos/1.jpg</Key><NextToken>a1b2c3d4</NextToken><token>word</token>",
    '<label name="password">Password</label> Basic training, basic authentication',
]


def streamed(value):
    text = json.dumps(value)
    deltas = ({"delta": {"partial_json": text[at : at + 3]}} for at in range(0, len(text), 3))
    return "".join(f"data: {json.dumps(delta)}\n\n" for delta in deltas)


def joined(stream):
    return "".join(json.loads(event[6:])["delta"]["partial_json"] for event in stream.split("\n\n")[:-1])


@pytest.mark.parametrize("pair", PAIRS)
def test_a_pair_loses_its_value_in_every_form(pair):
    expected = json.loads(json.dumps(pair).replace(SECRET, "__REDACTED_1__"))
    assert Redactor().value(pair) == expected
    assert json.loads(joined(Redactor().text(streamed(pair)))) == expected
    for form in json.dumps, repr, lambda value: json.dumps({"arguments": json.dumps(value)}):
        assert Redactor().text(form(pair)) == form(expected)
        assert SECRET not in Scrubber([], b"salt").texts([("input.value", form(pair))]).texts[0]
    assert Redactor().source(f"given = {pair!r}") == f"given = {expected!r}"


@pytest.mark.parametrize("value", ORDINARY)
def test_what_is_no_secret_stays(value):
    assert Redactor().value(value) == value
    assert Redactor().text(json.dumps(value)) == json.dumps(value)


@pytest.mark.parametrize(
    "text",
    [
        "<a><SecretAccessKey>%s</SecretAccessKey></a>",
        '<wsse:Password Type="text">%s</wsse:Password>',
        "<password><![CDATA[%s]]></password>",
        "<Name>db_password</Name>\n<Value>%s</Value>",
        '<property name="api.key">%s</property>',
        '<add key="ApiKey" value="%s"/>',
        '<user id="7" password="%s"/>',
        "<Id>7</Id><SessionToken>%s",
        "curl -s -u bo:%s https://example.com",
        "Sign in as bo with password %s.",
        'page.fill("#password", "%s")',
    ],
)
def test_markup_and_commands(text):
    assert Redactor().text(text % SECRET) == text % "__REDACTED_1__"


def test_basic_credentials_go_wherever_they_appear():
    token = base64.b64encode(f"bo:{SECRET}".encode()).decode()
    clean = Redactor().value([SECRET, token, f"sent Basic {token}"])
    assert clean == ["__REDACTED_1__", "__REDACTED_2__", "sent Basic __REDACTED_2__"]
    for user in "a", "ab", "abc":
        redactor = Redactor()
        redactor.learn_environment({"PASSWORD": SECRET})
        assert (
            redactor.text(f"is {base64.b64encode(f'{user}:{SECRET}'.encode()).decode()}.")
            == "is __REDACTED_1__."
        )


def test_a_number_stays_a_number_and_matches_the_real_one():
    redactor, given = (
        Redactor(),
        {"pin": 4821, "code": 4821, "note": "pin 4821, order 148215", "input_tokens": 4821},
    )
    clean = redactor.value(given)
    number = clean["pin"]
    assert clean == given | {"pin": number, "code": number, "note": f"pin {number}, order 148215"} != given
    assert redactor.value(clean) is clean
    assert json.loads(joined(Redactor().text(streamed(given)))) == clean
    bindings = Bindings()
    assert bindings.matches(str(number), "4821") and not bindings.matches(str(number), "4822")
    assert bindings.restore_number(number) == 4821


def test_a_field_is_known_by_its_reference_in_the_latest_snapshot():
    redactor, typing = Redactor(), {"ref": "e5", "text": "abc1"}
    redactor.value('- textbox "Password" [ref=e5]')
    assert "abc1" not in redactor.text(json.dumps(typing))
    redactor.value('- textbox "Search" [active] [ref=e5]')
    assert redactor.value(typing | {"text": "tea"})["text"] == "tea"


def test_a_short_typed_secret_goes_only_as_a_word():
    redactor = Redactor()
    redactor.learn_header(TYPED, "url")
    assert redactor.value({"url": "url, curl"}) == {"url": "__REDACTED_1__, curl"}
    assert redactor.source("url = 1") == "url = 1"


def test_a_stream_that_stops_inside_a_known_secret_loses_its_start():
    redactor = Redactor()
    redactor.learn_environment({"PASSWORD": SECRET * 3})
    cut = "".join(streamed(SECRET * 3).splitlines(keepends=True)[:10])
    assert joined(redactor.text(cut)) == '"__REDACTED_1__'


def test_prompts():
    asks = ["Password: ", "Enter your PIN (4 digits):", "Password for bo: ", "GitHub token: ", "API key> "]
    others = ["Name: ", "Shipping address: ", "Password length: ", "Max tokens: ", "Next page token: "]
    assert list(filter(is_secret_label, asks + others)) == asks


def test_attributes_of_every_type_are_redacted():
    message = TracesData()
    attributes = message.resource_spans.add().scope_spans.add().spans.add().attributes
    attributes.add(key="tool.element").value.string_value = "Password"
    attributes.add(key="tool.text").value.string_value = SECRET
    attributes.add(key="user.pin").value.int_value = 4821
    attributes.add(key="body").value.bytes_value = b"\xff password=hunter22"
    form = attributes.add(key="form").value.array_value.values
    for name, value in ("city", "Lyon"), ("password", "swordfish"):
        members = form.add().kvlist_value.values
        members.add(key="value").value.string_value = value
        members.add(key="name").value.string_value = name
    assert scrub_request(Scrubber([], b"salt"), message)
    assert [each for each in (SECRET, "hunter22", "swordfish", "Lyon") if each in str(message)] == ["Lyon"]
    assert attributes[2].value.int_value > 4821 and attributes[3].value.bytes_value.startswith(b"\xff ")
