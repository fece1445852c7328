"""HTTP/1.1 bodies and content codings, however the network cuts them up."""

import gzip
import zlib
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.hooks.http import codings
from otel_agent_replay.hooks.http.http1 import BodyDecoder

chunk_lists = st.lists(st.binary(min_size=1, max_size=20) | st.just(b"\r\n0\r\n\r\n"), min_size=1, max_size=5)
cut_lists = st.lists(st.integers(0, 150))


def cut_up(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(chunk_lists, cut_lists, st.sampled_from([b"", b"checksum: 1\r\n"]))
def test_chunks_come_out_as_the_server_wrote_them(chunks, cuts, trailer):
    raw = b"".join(b"%X;note\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n%s\r\n" % trailer
    delivered = []
    body = BodyDecoder([["Transfer-Encoding", "Chunked"]], delivered.append)
    for piece in cut_up(raw + b"the next response", cuts):
        body.feed(piece)
    assert (delivered, body.complete) == (chunks, True)


def test_a_bad_chunk_size_breaks_the_body():
    body = BodyDecoder([["transfer-encoding", "chunked"]], print)
    body.feed(b"zz\r\n")
    assert (body.broken, body.complete) == (True, False)


@given(chunk_lists, cut_lists)
def test_codings_are_read_in_any_pieces_and_written_again(chunks, cuts):
    plain = b"".join(chunks)
    for coding, packed in [
        ("gzip", b"".join(map(gzip.compress, chunks))),
        ("gzip", b"".join(codings.encode("gzip", chunks, complete=True))),
        ("deflate", zlib.compress(plain)),
        ("deflate", zlib.compress(plain, wbits=-15)),
    ]:
        assert b"".join(map(codings.decoder(coding), cut_up(packed, cuts))) == plain
