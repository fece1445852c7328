"""The shared encoder uses CPython's internals, so it is compared with the public one."""

import json

import pytest

from otel_agent_replay.wire.attributes import DataKind
from otel_agent_replay.wire.lossless_json import dump_bytes, dumps


@pytest.mark.parametrize(
    "value",
    [None, 'é"\n', DataKind.RUN, {"b": (1, 2**70, True), "a": [float("inf"), 0.1, {}], 3: "\x7f\x00😀"}],
)
def test_it_writes_what_json_does(value):
    expected = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert (dumps(value), dump_bytes(value)) == (expected, expected.encode())


def test_a_lone_surrogate_is_escaped():
    assert dumps(["\udc80"]).encode() == dump_bytes(["\udc80"]) == b'["\\udc80"]'


@pytest.mark.parametrize("value", [[b"bytes"], {(1, 2): "a tuple for a key"}])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(TypeError):
        dumps(value)
    assert dumps([1]) == "[1]"
