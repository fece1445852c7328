"""Redaction of bytes: encodings, chunks and streams."""

import json
from itertools import pairwise

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st
from support.answers import STREAMS, answer, sse

from otel_agent_replay.providers import by_name
from otel_agent_replay.redact import Redactor

KEY = "sk-proj-" + "Zq7" * 12


def stream(path, text=f'Café "{KEY}" it is.', password="swordfish"):
    calls = [("c1", "login", json.dumps({"password": password, "user": "bo"}))]
    return answer(path, {"model": "m", "stream": True}, text, calls)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
def test_the_encoding_is_kept(encoding):
    redactor = Redactor()
    redactor.learn_environment({"PASSWORD": "sésame-ouvre"})
    assert redactor.data("é sésame-ouvre é".encode(encoding)) == "é __REDACTED_1__ é".encode(encoding)


@given(st.binary(max_size=40), st.binary(max_size=40))
def test_binary_data_changes_only_at_the_secret(before, after):
    before, after = b"\0" + before + b" ", b" " + after
    assert Redactor().data(before + KEY.encode() + after) == before + b"__REDACTED_1__" + after


@pytest.mark.parametrize("path", STREAMS)
def test_a_secret_streamed_in_pieces_is_removed(path):
    chunks = stream(path)
    redacted = Redactor().chunks(chunks)
    text, use = by_name(STREAMS[path]).parse_reply(b"".join(redacted), "").messages[0]["parts"]
    assert text["content"] == 'Café "__REDACTED_1__" it is.'
    assert use["arguments"] == {"password": "__REDACTED_2__", "user": "bo"}
    assert [chunk[:2] for chunk in redacted] == [chunk[:2] for chunk in chunks]
    assert Redactor().chunks(redacted) is redacted


def test_interleaved_choices_are_joined_apart():
    chunks = [
        sse({"choices": [{"delta": {"content": piece}, "index": index}]})
        for at in range(0, len(KEY), 4)
        for index, piece in enumerate([KEY[at : at + 4], "la "])
    ]
    first, second = by_name("openai.chat").parse_reply(b"".join(Redactor().chunks(chunks)), "").messages
    assert (first["parts"][0]["content"], second["parts"][0]["content"]) == ("__REDACTED_1__", "la " * 11)


def test_a_stream_of_tokens_is_not_a_stream_of_credentials():
    chunks = [sse({"token": word}) for word in ("Hello", " everybody")]
    assert Redactor().chunks(chunks) is chunks


def test_aws_frames_keep_valid_checksums():
    chunks = stream("/model/m/converse-stream")
    buffer = EventStreamBuffer()
    buffer.add_data(b"".join(Redactor().chunks(chunks)))
    assert len(list(buffer)) == len(chunks)


@given(st.sampled_from(sorted(STREAMS)), st.lists(st.floats(0, 1), max_size=30))
def test_any_chunking_gives_the_same_body(path, cuts):
    body = b"".join(stream(path))
    ends = [0, *sorted(int(cut * len(body)) for cut in cuts), len(body)]
    chunks = [body[start:end] for start, end in pairwise(ends)]
    redacted = Redactor().chunks(chunks)
    assert b"".join(redacted) == Redactor().data(body)
    assert list(map(bool, redacted)) == list(map(bool, chunks))


def test_with_fewer_bytes_than_chunks_the_empty_ones_come_last():
    redacted = Redactor().chunks([bytes([byte]) for byte in KEY.encode()])
    assert redacted == [bytes([byte]) for byte in b"__REDACTED_1__"] + [b""] * (len(KEY) - 14)


@given(st.sampled_from(sorted(STREAMS)), st.floats(0, 1))
def test_a_cut_stream_never_holds_a_whole_secret(path, cut):
    body = b"".join(stream(path))
    redacted = Redactor().data(body[: int(cut * len(body))])
    seen = str(by_name(STREAMS[path]).parse_reply(redacted, "")) + str(redacted)
    assert KEY not in seen and "swordfish" not in seen
