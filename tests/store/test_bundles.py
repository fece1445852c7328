"""Bundle files, `export` and `import`."""

import gzip
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_agent_replay import AgentReplayError
from otel_agent_replay.backend.loader import load
from otel_agent_replay.cli import main
from otel_agent_replay.config import limits
from otel_agent_replay.model.span import Event, Link, Span
from otel_agent_replay.wire import attributes as names
from otel_agent_replay.wire import bundle
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

PROTO = Path(__file__).parents[2] / "proto"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Call it to go on in another store."""
    return lambda: monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "elsewhere"))


@pytest.fixture
def exported(record, cli):
    run = record().chat("a", "b").tool("slow", finished=False).end("no")
    cli("export", run.id, "-o", "run.bundle")
    return run


def test_every_field_of_a_span_survives_otlp():
    values = {"s": "é\0", "i": -(2**63), "f": 0.5, "b": False, "l": [], "n": [1, None], "d": {"k": ["v"]}}
    full = Span("a" * 32, "b" * 16, "c" * 16, "n", 1, 2, "client", "error", "why", values)
    full.events, full.links = [Event("e", 3, values)], [Link("d" * 32, "e" * 16, values)]
    full.resource, full.scope_name, full.scope_version, full.dropped_attributes = values, "s", "1", 4
    spans = [full, Span("a" * 32, "c" * 16, None, "unfinished", 1), full]
    assert otlp_protobuf.decode(otlp_protobuf.encode(spans)) == spans


def test_a_bundle_is_read_without_importing_it(exported, cli, elsewhere):
    spans, shown = load(exported.id).spans, cli("show", exported.id, "--json")
    elsewhere()
    assert (load("run.bundle").spans, load("run.bundle").trusted) == (spans, False)
    assert cli("show", "run.bundle", "--json") == shown
    assert cli("ls", "--json") == "[]\n"


def test_importing_twice_changes_nothing(exported, cli, elsewhere, tmp_path):
    spans, listed = load(exported.id).spans, cli("ls", "--json")
    elsewhere()
    assert cli("import", "run.bundle", "--json") == listed
    files = sorted(tmp_path.glob("elsewhere/segments/*/*"))
    assert cli("import", "run.bundle", "run.bundle", "--json") == listed
    assert sorted(tmp_path.glob("elsewhere/segments/*/*")) == files
    assert (load(exported.id).spans, load(exported.id).trusted) == (spans, False)


@pytest.mark.parametrize("order", [("early", "late"), ("late", "early")])
def test_a_finished_span_replaces_an_unfinished_one(record, cli, elsewhere, order):
    run = record().tool("a")
    cli("export", run.id, "-o", "early.bundle")
    assert "still going on" in cli.stderr
    run.tool("b").end()
    cli("export", run.id, "-o", "late.bundle")
    listed = cli("ls", "--json")
    elsewhere()
    for name in order:
        cli("import", f"{name}.bundle")
    assert cli("ls", "--json") == listed


def test_an_import_neither_alters_nor_joins_a_trusted_run(record, cli):
    host = record(ago=9).end()
    run = record(host=host).end()
    before = load(run.id)
    altered = load(run.id).spans
    altered[0].attributes[names.COMMAND] = ["something", "else"]
    altered.append(Span(run.trace_id, "1" * 16, None, "extra", 1, 2))
    stranger = Span("f" * 32, "2" * 16, None, "run", 1, 2)
    stranger.attributes = {names.KIND: "run", names.HOST: host.trace_id}
    traces = {run.trace_id: altered, stranger.trace_id: [stranger]}
    Path("other.bundle").write_bytes(bundle.encode(bundle.Bundle(run.trace_id, traces)))
    cli("import", "other.bundle")
    assert load(run.id) == before and before.trusted
    assert load(run.id).hosted() == [before.spans]
    assert not load(stranger.trace_id).trusted


def test_what_goes_along_with_a_hosted_run(record, cli):
    host = record(ago=9).end()
    first, second, third = (record(host=host, ago=ago).end() for ago in (3, 2, 1))

    def packed(*arguments):
        cli("export", *arguments, "--format", "bundle", "-o", "out")
        return set(bundle.read("out").traces)

    assert packed(second.id) == {second.trace_id, host.trace_id}
    assert packed(host.id) == {run.trace_id for run in (host, first, second, third)}
    assert packed(second.id, "--with-earlier") == {run.trace_id for run in (host, first, second)}
    assert load("out").host == load(host.id).spans
    assert load("out").hosted() == load(second.id).hosted()[:2]


def test_a_folder_is_searched_for_bundles(record, cli, elsewhere):
    Path("reports/old").mkdir(parents=True)
    Path("reports/notes.txt").write_text("not a trace")
    assert "no bundle in reports" in cli("import", "reports", code=2)
    for path in "reports/a.bundle", "reports/old/renamed":
        cli("export", record().end().id, "--format", "bundle", "-o", path)
    elsewhere()
    assert len(json.loads(cli("import", "reports", "--json"))) == 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:5], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-6] + bytes([data[-6] ^ 1]) + data[-5:], "damaged"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: data.replace(b"\r\n", b"\n"), "copied as text"),
        (lambda data: b"# v2 git bundle\n", "not a bundle"),
        (lambda data: data[:11] + b"\3" + data[12:], "newer release"),
        (lambda data: data[:12] + gzip.compress(b"\xff\xff"), "damaged"),
        (lambda data: data[:12] + gzip.compress(b""), "damaged"),
        (lambda data: data[:12] + gzip.compress(bytes(2 * limits.MIB)), "inflates to more than 1 MiB"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_imported(exported, cli, elsewhere, monkeypatch, spoil, cause):
    monkeypatch.setattr(limits, "BUNDLE_BYTES", limits.MIB)
    Path("bad.bundle").write_bytes(spoil(Path("run.bundle").read_bytes()))
    elsewhere()
    for command in ["show"], ["import", "run.bundle"]:
        message = cli(*command, "bad.bundle", code=2)
        assert "bad.bundle" in message and cause in message
    assert cli("ls", "--json") == "[]\n"


def test_no_cut_or_flipped_bit_is_misread(exported):
    data, whole = Path("run.bundle").read_bytes(), bundle.read("run.bundle")
    for at in range(len(data)):
        for spoiled in data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]:
            Path("bad.bundle").write_bytes(spoiled)
            with suppress(AgentReplayError):
                assert bundle.read("bad.bundle") == whole  # gzip's header has bytes that mean nothing


@pytest.mark.parametrize("odd", [7, "text", [["nested"]], {"k": 1.5}, None])
def test_attributes_of_the_wrong_type_break_no_command(record, cli, elsewhere, monkeypatch, odd):
    more = {"gen_ai.response.model": "m", "gen_ai.usage.cache_read.input_tokens": 1, names.NAME: "m"}
    run = record(**{names.ORIGIN: "1" * 32, names.HOST: "2" * 32}).chat("a", "b").tool("t", error="no")
    run.span("model", more | {"gen_ai.response.finish_reasons": ["stop"]})
    spans = load(run.note({names.FAILURE: "wrong"}).end("no").id).spans
    elsewhere()
    monkeypatch.delenv("AGENT_REPLAY_STRICT")
    holders = [holder for span in spans for holder in (span, *span.events)]
    for number, (attributes, key) in enumerate(
        (each.attributes, key) for each in holders for key in each.attributes
    ):
        kept, attributes[key] = attributes[key], odd
        for span in spans:
            span.trace_id = f"{number + 1:032x}"
        path = Path(f"{number}.bundle")
        path.write_bytes(bundle.encode(bundle.Bundle(spans[0].trace_id, {spans[0].trace_id: spans})))
        attributes[key] = kept
        for flags in [], ["--json"], ["--step=1"], ["--step=2"], ["--step=3"]:
            assert main(["show", str(path), *flags]) in (0, 2)
    cli("import", ".")


def test_export_says_what_to_type(exported, cli):
    assert "export last --format otlp -o run.json" in cli("export", "last", "-o", "run.json", code=2)
    assert "--format bundle" in cli("export", "last", "--with-earlier", "-o", "run.html", code=2)
    assert "nowhere/a.bundle" in cli("export", "last", "-o", "nowhere/a.bundle", code=2)


def test_code_generated_from_the_schema_reads_a_bundle(exported, project, tmp_path):
    otlp_schema = descriptor_pb2.FileDescriptorSet()
    for module in common_pb2, resource_pb2, trace_pb2:
        module.DESCRIPTOR.CopyToProto(otlp_schema.file.add())
    (project.dir / "otlp.pb").write_bytes(otlp_schema.SerializeToString())
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "--descriptor_set_in=otlp.pb", f"-I{PROTO}"]
    project.shell(*protoc, "--python_out=.", "agent_replay/bundle/v1/bundle.proto")
    reader = """if True:
        import gzip, sys
        from agent_replay.bundle.v1.bundle_pb2 import Bundle
        read = Bundle.FromString(gzip.decompress(open(sys.argv[1], "rb").read()[12:]))
        spans = read.traces[0].resource_spans[0].scope_spans[0].spans
        print(read.trace_id.hex(), *(span.name for span in spans))"""
    printed = project.shell(sys.executable, "-c", reader, tmp_path / "run.bundle").stdout
    assert printed.split() == [exported.trace_id, "run", "interpreter", "model", "tool"]
