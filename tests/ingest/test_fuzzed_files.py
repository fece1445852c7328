"""Each target feeds one changed sample to a parser, and takes the result as far as a command would.

The property is a result or an `AgentReplayError`. FUZZ_SCALE=100 tries a hundred times as many seeds.
"""

import base64
import collections
import dataclasses
import datetime
import decimal
import json
import os
import random
import uuid
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import cache
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path
from unittest import mock

import pytest
from support import answers, traces
from support.experiments_to_report import one_of_each
from support.mutating import damaged, mutated

from otel_agent_replay import AgentReplayError, open_store, providers
from otel_agent_replay.backend.catch_up import current_store
from otel_agent_replay.backend.loader import load_run
from otel_agent_replay.cli import main
from otel_agent_replay.cli.render.blame_view import blame_lines
from otel_agent_replay.cli.render.experiment_view import print_experiment
from otel_agent_replay.config import limits
from otel_agent_replay.export.experiment_report.html import html_report
from otel_agent_replay.export.experiment_report.markdown import markdown_report
from otel_agent_replay.export.qa.formats import FORMATS
from otel_agent_replay.hooks.http.model_call import attributes_of
from otel_agent_replay.ingest.prices import parse_user_prices
from otel_agent_replay.model.blame import Blame
from otel_agent_replay.model.experiment import Experiment
from otel_agent_replay.model.images import images_in, replace_images
from otel_agent_replay.wire import bundle, values
from otel_agent_replay.wire.otlp import json_codec as otlp_json
from otel_agent_replay.wire.otlp import protobuf as otlp_protobuf

FROZEN = Path(__file__).parents[1] / "frozen"
LOGS = sorted((Path(__file__).parent / "logs/samples").iterdir())


def command(*words):
    """`main` turns an `AgentReplayError` into exit code 2, and lets any other exception through."""
    with redirect_stdout(TextIOWrapper(BytesIO())), redirect_stderr(TextIOWrapper(BytesIO())):
        return main(list(map(str, words)))


def use(path, rng):
    if command("show", path, "--full"):
        return
    command("show", path, "--step", rng.randint(1, 4))
    command(rng.choice(["classify", "doctor", "show"]), path, *rng.choice([[], ["--json"]]))
    form = rng.choice(["html", "html", "otlp", "otlp", "bundle", *FORMATS])
    command("export", path, "--format", form, "-o", path.with_name("out.json"))
    if rng.random() < 0.2:
        command("diff", path, FROZEN / "v1/run.bundle")


def written(folder, name, data):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def changed_spans(spans, rng):
    spans = list(spans)
    for _ in range(rng.randint(1, 3)):
        span = spans[at := rng.randrange(len(spans))]
        if (chance := rng.random()) < 0.85:
            change = {
                "attributes": {key: _storable(item) for key, item in mutated(span.attributes, rng).items()}
            }
        elif chance < 0.9:
            change = {"parent_id": rng.choice(spans).span_id}
        else:
            change = {rng.choice(["start_ns", "end_ns"]): rng.choice([0, 1, 2**63 - 1])}
        spans[at] = dataclasses.replace(span, **change)
    return spans


def _storable(value):
    """What protobuf cannot hold goes as JSON text, as tracers send it."""
    is_plain = value is None or isinstance(value, str | float | tuple) or value in (0, 1, -1, -(2**63))
    return value if is_plain or len(repr(value)) < 15 else json.dumps(value, default=str)


def streams(rng, folder):
    target, name = rng.choice(list(answers.STREAMS.items()))
    protocol = providers.by_name(name)
    kind, chunks = answers.answer(
        target, {"model": "m", "stream": True}, "Hello there", [("c1", "look", '{"a": 1}')]
    )
    events = mutated(list(providers.events.events(b"".join(chunks))), rng)
    for body in as_lines(events), damaged(b"".join(chunks), rng):
        json.dumps(attributes_of(protocol.parse_reply(body, kind)))


_captured = cache(traces.captured)
_SHORT = [case for case in traces.CASES if "long" not in case]


def dialects(rng, folder):
    use(
        written(folder, "run.pb", otlp_protobuf.encode(changed_spans(_captured(rng.choice(_SHORT)), rng))),
        rng,
    )


_FRAMEWORKS = [f"frameworks/{path.name}" for path in sorted((traces.CAPTURES / "frameworks").glob("*/"))]
_SDKS = sorted((traces.CAPTURES / "sdks").glob("*.pb"))


def strict_dialects(rng, folder):
    """A dialect's exception would only cost its span, unless AGENT_REPLAY_STRICT lets it through."""
    if rng.random() < 0.5:
        spans = _captured(rng.choice(_FRAMEWORKS))
    else:
        spans = otlp_protobuf.decode_leniently(rng.choice(_SDKS).read_bytes())[0]
    for _ in range(4):
        spans = changed_spans(spans, rng)
    path = written(folder, "run.pb", otlp_protobuf.encode(spans))
    with mock.patch.dict(os.environ, AGENT_REPLAY_STRICT="1"):
        command("show", path, "--full")


def experiments(rng, folder):
    try:
        experiment = Experiment.from_json(
            mutated(json.loads(json.dumps(one_of_each()[0].experiment.to_json())), rng)
        )
    except ValueError:
        return
    json.dumps(experiment.to_json())
    markdown_report(experiment)
    html_report(experiment, lambda trace_id: None)
    with redirect_stdout(StringIO()):
        print_experiment(experiment, {})


@cache
def _frozen_run():
    return load_run(str(FROZEN / "v1/run.bundle"))


def blame_findings(rng, folder):
    finding = {"trace_id": "ab" * 16, "finding": "step", "summary": "It decided.", "step": 1, "cost_usd": 0.5}
    finding["estimates"] = [
        {"step": 1, "rate": {"successes": 1, "samples": 2, "low": 0, "high": 1}, "stopped": 1}
    ]
    finding |= {
        "action": "left",
        "alternatives": [{"action": "right", "forks": 1}],
        "judge": "m",
        "notes": ["x"],
    }
    try:
        blame = Blame.from_json(mutated(finding, rng))
    except ValueError:
        return
    blame_lines(blame, _frozen_run())


def images(rng, folder):
    start = rng.choice([b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0", b"GIF89a", b"RIFF\0\1\0\0WEBP"])
    spell = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
    data = rng.choice([b"", b"data:image/png;base64,"]) + spell(start + rng.randbytes(rng.randrange(200)))
    text = damaged(damaged(data, rng), rng).decode("latin-1")
    for each in text, json.dumps(text):
        assert replace_images(each, lambda image, spelling: spelling) == each
        assert all(image.content and image.is_whole in (True, False) for image in images_in(each))


def otlp_files(rng, folder):
    message = otlp_protobuf.encode(_captured("otel-genai-chat"))
    document = otlp_json.from_protobuf(message, "traces")
    for data in damaged(message, rng), as_lines([mutated(document, rng)]), damaged(as_lines([document]), rng):
        command("show", written(folder, "run.json", data))


def logs(rng, folder):
    sample = rng.choice(LOGS)
    lines = sample.read_bytes().splitlines() if sample.suffix == ".jsonl" else [sample.read_bytes()]
    records = [json.loads(line) for line in lines if line.strip()]
    data = as_lines(mutated(mutated(records, rng), rng))
    use(written(folder, sample.name, damaged(data, rng) if rng.random() < 0.1 else data), rng)


def bundles(rng, folder):
    read = bundle.read(str(FROZEN / "v1/run.bundle"))
    read.traces[read.trace_id] = changed_spans(read.traces[read.trace_id], rng)
    data = bundle.encode(read)
    use(written(folder, "run.bundle", damaged(data, rng) if rng.random() < 0.1 else data), rng)


def spools(rng, folder):
    """Whatever a record holds, the file is taken in, and does not stay to fail every later command."""
    [sample] = (FROZEN / "v1/spool").iterdir()
    records = list(map(json.loads, filter(None, sample.read_bytes().splitlines())))
    for _ in range(8):
        records = mutated(records, rng)
    path = written(folder, f"spool/{sample.name}", as_lines(records))
    with current_store(str(folder)):
        path.unlink(missing_ok=True)


@dataclasses.dataclass
class Order:
    lines: object


def tagged_values(rng, folder):
    day, pairs = (
        datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
        collections.OrderedDict({(1, 2): b"\xff"}),
    )
    value = [day, pairs, Order({1.5, "a"}), decimal.Decimal(1), uuid.UUID(int=1), ValueError("no"), "\ud800"]
    data = mutated(values.Encoder(lambda kind: True).encode(value), rng)
    with suppress(values.NotRebuildableError):
        values.Decoder(trusted=False).decode(data)
    values.plain(data)


ROUNDS = {streams: 200, dialects: 12, otlp_files: 10, logs: 15, bundles: 20, spools: 8, tagged_values: 500}
ROUNDS |= {strict_dialects: 20, experiments: 100, blame_findings: 300, images: 300}


@pytest.fixture(autouse=True)
def as_users_run_it(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENT_REPLAY_HOME", str(tmp_path / "store"))
    monkeypatch.delenv("AGENT_REPLAY_STRICT", raising=False)


@pytest.mark.parametrize("target", ROUNDS, ids=lambda target: target.__name__)
def test_changed_samples_raise_nothing_but_our_error(target, tmp_path):
    for seed in range(ROUNDS[target] * int(os.environ.get("FUZZ_SCALE", 1))):
        print("seed", seed)
        target(random.Random(seed), tmp_path)


def test_a_spool_record_of_the_wrong_types_costs_only_itself(tmp_path):
    [sample] = (FROZEN / "v1/spool").iterdir()
    good = {"trace": sample.stem, "span": "ab" * 8, "name": "x", "start": 1}
    wrong = [{"trace": each} for each in (None, "\ud800", 2**63)]
    wrong += [{"span": 1.5}, {"parent": [1]}, {"name": {}}, {"start": float("inf")}, {"start": -1}]
    written(tmp_path, f"spool/{sample.name}", sample.read_bytes() + as_lines(good | each for each in wrong))
    run = open_store(tmp_path).run(sample.stem)
    assert run["steps"] and run["fidelity"] == "view-only"
    assert any(gap.startswith(f"{len(wrong)} record(s)") for gap in run["gaps"])


@pytest.mark.parametrize(
    ("name", "value"),
    [("reads", "[[1, 2]]"), ("source", "{}"), ("context", '["x"]'), ("format", "1"), ("kind", ["tool"])],
)
def test_a_bundle_of_the_wrong_shape_is_called_damaged(name, value, tmp_path, capsys):
    read = bundle.read(str(FROZEN / "v1/run.bundle"))
    holders = [span for span in read.traces[read.trace_id] if f"agent_replay.{name}" in span.attributes]
    holders[-1].attributes[f"agent_replay.{name}"] = value
    assert main(["doctor", str(written(tmp_path, "run.bundle", bundle.encode(read)))]) == 2
    assert "is damaged" in capsys.readouterr().err


def test_a_damaged_tag_is_shown_as_it_is():
    broken = [{"$": "object"}, {"$": "dict", "items": [{}]}, {"$": "bytes", "value": "x"}]
    assert values.plain({"$": "tuple", "items": broken}) == broken


def test_a_file_of_prices_has_a_limit(tmp_path):
    path = written(tmp_path, "prices.json", b"{}".ljust(limits.CONFIG_BYTES))
    assert parse_user_prices(str(path)) == {}
    path.write_bytes(b"{}".ljust(limits.CONFIG_BYTES + 1))
    with pytest.raises(AgentReplayError, match="over 1 MiB"):
        parse_user_prices(str(path))
