"""Other people's spans lose their secrets before they reach the disk."""

import json

import duckdb
import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from support.agents import ASK
from support.exports import PROTOBUF
from support.project import API_KEY, http
from support.traces import CAPTURES, captured, conversation, said, span

from otel_agent_replay import open_store
from otel_agent_replay.backend.redaction import scrub_request, scrub_spans
from otel_agent_replay.config import personal
from otel_agent_replay.model.span import Event
from otel_agent_replay.redact import Redactor
from otel_agent_replay.redact.scrubber import Scrubber
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

PASSWORD, EMAIL = "tr0ub4dor-and-3", "ada@example.org"
TALK = [said("user", f"I am {EMAIL}, my key is {API_KEY}"), said("assistant", "Noted")]


def leaky():
    root = span(f"GET /?api_key={API_KEY}", 0, 9, {"db.password": PASSWORD}, error=("E", f"bad {PASSWORD}"))
    root.attributes |= {"http.request.header.authorization": [f"Bearer {API_KEY}"], "n": {"deep": [API_KEY]}}
    root.events.append(
        Event("note", root.start_ns, {"text": json.dumps({"arguments": json.dumps([PASSWORD])})})
    )
    root.resource = {"process.command_line": f"agent --token {API_KEY}"}
    return [root, *conversation(TALK, parent=root)]


def everything_in(home):
    tables = [str(duckdb.read_parquet(str(path)).fetchall()).encode() for path in home.rglob("*.parquet")]
    return b"".join([*tables, *(path.read_bytes() for path in home.rglob("*") if path.is_file())])


def test_both_forms_of_a_span_lose_the_same_secrets_once():
    spans = leaky()
    message = TracesData.FromString(otlp_protobuf.encode(spans))
    assert scrub_request(Scrubber([], b"salt"), message)
    encoded = message.SerializeToString()
    assert API_KEY.encode() not in encoded and PASSWORD.encode() not in encoded and EMAIL.encode() in encoded
    assert otlp_protobuf.decode(encoded) == otlp_protobuf.decode(
        otlp_protobuf.encode(scrub_spans(Scrubber([], b"salt"), spans))
    )
    assert not scrub_request(Scrubber([], b"salt"), message)


def test_a_placeholder_depends_on_the_secret_and_the_salt_alone():
    def redacted(salt, *texts):
        return Scrubber([], salt).texts([("", text) for text in texts])[0][-1]

    assert (
        redacted(b"a", API_KEY) == redacted(b"a", "sk-ant-" + "x1" * 12, API_KEY) != redacted(b"b", API_KEY)
    )


def test_real_tracing_is_left_as_it_is():
    scrubber = Scrubber(personal.patterns("all"), b"salt")
    for case in sorted(path.name for path in CAPTURES.iterdir() if (path / "expected.json").exists()):
        spans = captured(case)
        before = otlp_protobuf.encode(spans)
        assert otlp_protobuf.encode(scrub_spans(scrubber, spans)) == before, case


@pytest.mark.parametrize(
    ("text", "is_personal"),
    [
        *((text, True) for text in ("a.b+c@mail.example.co.uk", "josé@bücher.example", "+44 20 7946 0958")),
        *(
            (text, True)
            for text in ("(415) 555-0132", "415-555-0132", "4111 1111 1111 1111", "378282246310005")
        ),
        *((text, True) for text in ("078-05-1120", "GB82 WEST 1234 5698 7654 32", "DE89370400440532013000")),
        *(
            (text, False)
            for text in ("@decorator", "lodash@4.17.21", "2026-12-25", "4111 1111 1111 1112", "+15")
        ),
        *(
            (text, False)
            for text in ("1766665000123456", "GB00 WEST 1234 5698 7654 32", "0.4111111111111111")
        ),
    ],
)
def test_personal_data_is_told_from_other_numbers(text, is_personal):
    redacted = Redactor(personal.patterns("all")).text(f"See {text}.")
    assert (redacted.startswith("See __REDACTED_") and redacted.endswith("1__.")) == is_personal
    assert is_personal or redacted == f"See {text}."


def test_a_collector_stores_no_secret_and_the_run_still_stitches_and_replays(project):
    first, second = conversation([*TALK, said("user", "Thanks"), said("assistant", "Bye")], start=100)
    logs = LogsData()
    record = logs.resource_logs.add().scope_logs.add().log_records.add(trace_id=b"t" * 16)
    record.body.string_value = f"password={PASSWORD}"
    (project.dir / "chat.json").write_text(
        json.dumps([{"role": role, "content": EMAIL} for role in ("user", "assistant")])
    )
    spans = leaky()
    with project.collector(env={"AGENT_REPLAY_REDACT_PERSONAL": "email"}) as collector:
        for sent in [second], spans, [first]:
            assert http(f"{collector.url}/v1/traces", otlp_protobuf.encode(sent), PROTOBUF)[0] == 200
        assert http(f"{collector.url}/v1/logs", logs.SerializeToString(), PROTOBUF)[0] == 200
        waiting = project.stored_bytes()
        [imported] = project.json("import", "chat.json", env={"AGENT_REPLAY_SERVER": collector.url})
    stored = waiting + everything_in(project.home)
    assert [secret for secret in (API_KEY, PASSWORD, EMAIL) if secret.encode() in stored] == []
    stitched = open_store(project.home).run(first.trace_id)
    assert (stitched["model_calls"], stitched["redactions"]) == (2, ["OpenAI key", "email address"])
    assert imported["redactions"] == ["email address"]

    (project.dir / "trace.pb").write_bytes(otlp_protobuf.encode(alone := conversation(TALK, start=9000)))
    [run] = project.json("import", "trace.pb")
    assert API_KEY.encode() not in everything_in(project.home) and run["trace_id"] == alone[0].trace_id
    project.write("agent.py", ASK, f"print(ask('I am {EMAIL}, my key is {API_KEY}'))")
    assert project.offline("replay", run["id"], "--", "python", "agent.py").stdout == "Noted\n"
    project.edit("agent.py", "my key", "your key")
    assert project.diverges(run, "--", "python", "agent.py")["step"] == 1


@pytest.mark.parametrize(
    "after", [{"api_key": PASSWORD}, {"user": API_KEY}, {"extra": json.dumps({"password": PASSWORD})}]
)
def test_a_secret_after_the_last_message_is_found(after):
    scrubber, body = Scrubber([], b"salt"), {"messages": [{"role": "user", "content": "Hello"}] * 2}
    assert scrubber.texts([("input.value", json.dumps(body | {"model": "m"}))]) is None
    [text], _ = scrubber.texts([("input.value", json.dumps(body | after).replace("sk-", "\\u0073k-"))])
    assert (
        PASSWORD not in text and API_KEY[3:] not in text and json.loads(text).keys() == (body | after).keys()
    )
