"""Each target damages a valid message of a wire protocol, and gives it to the code that follows that protocol.

A hook runs such code under `contained`, so it may raise on malformed bytes. It must always end, though, and
whatever it accepts must be JSON that a replay can turn back into bytes. FUZZ_SCALE=100 tries more seeds.
"""

import json
import os
import pickle
import random
import struct
import zlib
from contextlib import suppress
from datetime import datetime
from email.message import EmailMessage
from types import SimpleNamespace

import bson
import pytest
from support.mutating import damaged

from otel_agent_replay.attempts.postgres_reader import _Server
from otel_agent_replay.config.limits import SOCKET_TURN_BYTES
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.hooks.databases import pymongo_documents, pymysql_packets, redis_wire
from otel_agent_replay.hooks.databases.cells import raw_cell, stored_cell
from otel_agent_replay.hooks.databases.copy_secrets import marked_copy
from otel_agent_replay.hooks.databases.postgres import cells
from otel_agent_replay.hooks.databases.postgres.messages import COLUMN_TYPE, MessageStream, message
from otel_agent_replay.hooks.databases.postgres.results import tagged
from otel_agent_replay.hooks.databases.postgres.stand_in import Reply, StandIn
from otel_agent_replay.hooks.databases.secret_marks import Marker, unmarked
from otel_agent_replay.hooks.databases.sql_secrets import copy_layout
from otel_agent_replay.hooks.libraries.smtp_dialogue import Dialogue
from otel_agent_replay.hooks.libraries.smtp_message import readable_message
from otel_agent_replay.hooks.sockets.framers import UnreadableError
from otel_agent_replay.hooks.sockets.websocket import WebSocketFramer

MALFORMED = (ValueError, LookupError, struct.error, bson.errors.BSONError)
LENGTHS = [
    b"-1",
    b"-9",
    b"-30",
    b"99999999999",
    b"\xff\xff\xff\xff",
    b"\xfb\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    bytes(4),
]


def changed(data, rng):
    """Besides adding and removing bytes, overwrite some, which keeps the lengths around them true."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, new = rng.randrange(len(data) + 1), rng.choice([rng.randbytes(1), rng.choice(LENGTHS)])
        replaced = rng.choice([1, len(new), len(new)])
        data = damaged(data, rng) if rng.random() < 0.3 else data[:at] + new + data[at + replaced :]
    return data


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


CELLS = [
    *(pickle.dumps({"key": ["some text", b"\xff" * 9, 1.5, 2**70]}, protocol) for protocol in (2, 4, 5)),
    b"\x83\xa1a\x92\xcb" + bytes(8) + b"\xc4\x02ab\xa1b\xc7\x03\x01\x91\xa1x\xd9\x04long\xcd\x01\x00",
    b"\\x" + b"some bytes".hex().encode(),
    b"\x01\x02readable text\x00\xff",
]


def stored_cells(rng):
    raw = changed(rng.choice(CELLS), rng)
    assert raw_cell(through_json(stored_cell(raw))) == raw


POSTGRES_CELLS = [
    *(b"12", b"-1.50", b"t", b"1e+30", b"NaN", b'{"a": [1]}', b'{1,NULL,"b c"}', b"\\x00ff", b"\x01{}"),
    *(bytes(size) for size in (1, 2, 4, 8, 16)),
    struct.pack("!iiIiii", 1, 0, 25, 1, 1, 4) + b"text",
]
POSTGRES_TYPES = [16, 17, 20, 21, 23, 25, 26, 114, 700, 701, 1007, 1009, 1043, 1184, 1700, 2950, 3802, 99999]


def postgres_cells(rng):
    type_id, is_binary = rng.choice(POSTGRES_TYPES), rng.random() < 0.5
    raw = changed(rng.choice(POSTGRES_CELLS), rng)
    try:
        [stored] = cells.row_reader([(type_id, is_binary)])([raw])
    except MALFORMED:
        return
    cells.from_json(through_json(stored), type_id, is_binary=is_binary)


POSTGRES_CLIENT = b"".join(
    [
        message(b"", b"\0\3\0\0user\0me\0\0"),
        message(b"Q", b"BEGIN\0"),
        message(b"P", b"\0SELECT 1\0\0\0"),
        *(message(b"B", bytes(8)), message(b"D", b"P\0"), message(b"E", bytes(5)), message(b"S")),
        *(message(b"D", b"S\0"), message(b"c"), message(b"X")),
    ]
)


def postgres_messages(rng):
    data = changed(POSTGRES_CLIENT, rng)
    cut = rng.randrange(len(data) + 1)
    whole, pieces = MessageStream(from_client=True), MessageStream(from_client=True)
    assert pieces.feed(data[:cut]) + pieces.feed(data[cut:]) == whole.feed(data)
    stand_in = StandIn({}, lambda statement: None)
    stand_in.replies.append(Reply(tagged("SELECT 0"), "SELECT"))
    with suppress(*MALFORMED):
        stand_in.receive(data)


POSTGRES_SERVER = b"".join(
    [
        *(message(b"t", b"\0\1\0\0\0\x17"), message(b"T", b"\0\1n\0", COLUMN_TYPE.pack(0, 0, 23, 4, -1, 0))),
        *(message(b"D", b"\0\1", cells.sized(b"12")), message(b"C", b"UPDATE 1\0")),
        *(message(b"E", b"C42601\0MBad syntax\0\0"), message(b"Z", b"T")),
    ]
)


def postgres_results(rng):
    """The reader of `--allow-reads`, on a connection that gives these bytes and then hangs up."""
    pieces = [b"", changed(POSTGRES_SERVER, rng)]
    server = _Server(SimpleNamespace(sendall=len, recv=lambda size: pieces.pop()))
    with suppress(*MALFORMED, ConnectionError, AgentReplayError):
        through_json(server.query({"statement": "SELECT 1"}, {}))


def postgres_start_up(rng):
    """Whatever the first message holds, the stand-in lets the driver in, with the recorded settings."""
    stand_in = StandIn({"settings": {"TimeZone": "UTC"}, "pid": 7}, lambda statement: None)
    data = message(b"", changed(b"\0\3\0\0user\0me\0database\0shop\0\0", rng))
    cut = rng.randrange(len(data) + 1)
    answer = stand_in.receive(data[:cut]) + stand_in.receive(data[cut:])
    assert [kind for kind, _ in MessageStream(from_client=False).feed(answer)] == [b"R", b"K", b"S", b"Z"]


COPIES = {
    b"COPY u (a, password) FROM STDIN (DELIMITER '|', NULL 'none')": b"ada|a\\|b\nbo|none\n",
    b"COPY (SELECT a, token t) TO STDOUT CSV HEADER QUOTE '\"' ESCAPE E'\\\\'": b'a,token\n"a,\\"","{}"\n',
    b"COPY u (a, otp) FROM STDIN BINARY": b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"\0\2" + cells.sized(b"ab") * 2,
}


def postgres_copies(rng):
    sql, data = rng.choice(list(COPIES.items()))
    layout = copy_layout(rng.choice([sql, changed(sql, rng)]).decode(errors="surrogateescape"))
    [marked] = marked_copy([stored_cell(changed(data, rng))], layout, Marker(is_request=False))
    assert isinstance(raw_cell(unmarked(through_json(marked))), bytes)


def redis_commands(rng):
    data = changed(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$2\r\nvv\r\nPING\r\n*2\r\n$4\r\nAUTH\r\n$1\r\nx\r\n", rng)
    with suppress(*MALFORMED):
        for count, _ in enumerate(redis_wire.parse_commands(data)):
            assert count < len(data)


def redis_replies(rng):
    data = b"*5\r\n$2\r\nab\r\n%1\r\n+key\r\n:12\r\n~2\r\n#t\r\n_\r\n,1.5\r\n*-1\r\n"
    if parsed := redis_wire.parse_reply(bytearray(changed(data, rng))):
        reply = redis_wire.Reply(*through_json(parsed[0]))
        assert redis_wire.parse_reply(bytearray(redis_wire.render_reply(reply)))[0].types == reply.types


MYSQL_END = b"\xfe\0\0\2\0"
MYSQL_RESULTS = [
    [b"\1", b"\3def\1s\1t\1t\1c\1c\x0c" + bytes(12), MYSQL_END, b"\4text", b"\xfb", MYSQL_END],
    [b"\0\1\xfc\0\1\2\0\0\0info"],
    [b"\xff\x28\4#42000Bad syntax"],
]


def mysql_results(rng):
    packets, reader = list(rng.choice(MYSQL_RESULTS)), pymysql_packets.ResultReader()
    packets[at] = changed(packets[at := rng.randrange(len(packets))], rng)
    try:
        any(map(reader.add, packets))
        result = reader.result()
    except MALFORMED:
        return
    pymysql_packets.packets_of(through_json(result))


DOCUMENT = bson.encode(
    {
        "insert": "orders",
        "values": [bson.ObjectId(b"0" * 12), bson.Int64(1), bson.Timestamp(1, 2), datetime(2026, 1, 2), 1.5],
        "more": [bson.Binary(bytes(16), 4), bson.Regex("a", "i"), bson.Decimal128("1.5"), bson.Code("f", {})],
        "sort": {"a": bson.DBRef("c", 1), "$.b": None},
    }
)


def mongodb_commands(rng):
    sequence = b"documents\0" + DOCUMENT
    sections = b"\0" + DOCUMENT + b"\1" + struct.pack("<i", len(sequence) + 4) + sequence
    with suppress(*MALFORMED):
        through_json(
            pymongo_documents.read_command(struct.pack("<5i", 0, 0, 0, 2013, 0) + changed(sections, rng))[1]
        )


def mongodb_replies(rng):
    pymongo_documents.raw_reply(through_json(pymongo_documents.stored_reply(changed(DOCUMENT, rng))))


def _mail():
    mail = EmailMessage()
    mail["Subject"], mail["To"] = "Zoë paid", "Zoë <zoe@example.com>"
    mail.set_content("Thanks, Zoë")
    mail.add_related(b"\x89PNG\0", "image", "png", cid="<logo>")
    mail.set_boundary("inner")
    mail.add_attachment(EmailMessage())
    mail.set_boundary("outer")
    return mail.as_bytes()


MAIL = _mail()


def mails(rng):
    """An app may send any bytes as a mail, so none is malformed."""
    through_json(readable_message(changed(MAIL, rng)))


SMTP = [
    *((b"EHLO me\r\n", 250), (b"AUTH PLAIN c2VjcmV0\r\n", 535), (b"AUTH LOGIN\r\n", 334), (b"c2VjcmV0\r\n", 235)),
    *((b"MAIL FROM:<a@b> SIZE=1\r\n", 250), (b"RCPT TO:<c@d>\r\n", 250), (b"DATA\r\n", 354), (b"c2VjcmV0\r\n.\r\n", 250)),
]  # fmt: skip


def smtp_dialogues(rng):
    """A credential or a mail's text never becomes the name of a step, whatever went on before it."""
    dialogue = Dialogue("mail:25")
    for line, code in SMTP:
        is_private = b"c2VjcmV0" in line
        dialogue.sent(line if is_private else changed(line, rng))
        assert "c2vjcmv0" not in json.dumps(dialogue.handshake()._request).lower()
        dialogue.received((code, changed(b"OK", rng).decode(errors="surrogateescape")))


DEFLATED = zlib.compress(b"hello" * 9, wbits=-zlib.MAX_WBITS)
FRAMES = (
    b"\x01\x02ab\x89\x00\x80\x81maskc\x82\x7e\0\1x"
    + bytes([0xC1, len(DEFLATED)])
    + DEFLATED
    + b"\x88\2\3\xe8"
)


def websockets(rng):
    framer = WebSocketFramer()
    opening = changed(
        b"GET /a HTTP/1.1\r\nHost: h\r\nUpgrade: websocket\r\nSec-WebSocket-Key: k\r\n\r\n", rng
    )
    if not framer.recognises(bytearray(opening)):
        return
    with suppress(UnreadableError):
        through_json(framer.sent(opening))
        for item in framer.received(changed(b"HTTP/1.1 101 OK\r\nA: b\r\n\r\n" + FRAMES, rng)):
            framer.render(through_json(item))
        through_json(framer.sent(changed(FRAMES, rng)))


TARGETS = [
    *(stored_cells, postgres_cells, postgres_messages, redis_commands, redis_replies, mysql_results),
    *(postgres_results, mongodb_commands, mongodb_replies, mails, websockets),
    *(postgres_start_up, postgres_copies, smtp_dialogues),
]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_a_damaged_message_is_refused_or_can_be_replayed(target):
    for seed in range(300 * int(os.environ.get("FUZZ_SCALE", 1))):
        print("seed", seed)
        target(random.Random(seed))


def test_a_negative_length_does_not_send_a_parser_back_for_ever():
    with pytest.raises(ValueError, match="negative"):
        next(redis_wire.parse_commands(b"*1\r\n$-12\r\n"))
    with pytest.raises(ValueError, match="shorter"):
        pymongo_documents.read_command(struct.pack("<5iBi", 0, 0, 0, 2013, 0, 1, -1))


def test_compressed_websocket_messages_count_at_their_whole_size():
    deflated = zlib.compress(b"a" * (SOCKET_TURN_BYTES // 2), wbits=-zlib.MAX_WBITS)
    frame, framer = b"\xc1\x7e" + len(deflated).to_bytes(2) + deflated, WebSocketFramer()
    framer.received(b"HTTP/1.1 101 OK\r\n\r\n" + frame)
    assert framer.message_size == SOCKET_TURN_BYTES // 2
    with pytest.raises(UnreadableError, match="in one turn"):
        framer.received(frame * 3)


def test_a_websocket_message_counts_at_its_whole_size_when_it_comes_in_pieces():
    framer = WebSocketFramer()
    framer.received(b"HTTP/1.1 101 OK\r\n\r\n\x81\x7e\xff\xff" + b"a" * 65534)
    assert framer.received(b"a") and framer.message_size == 65535


def test_an_endless_answer_to_a_websocket_handshake_is_given_up():
    with pytest.raises(UnreadableError, match="handshake"):
        WebSocketFramer().received(b"a" * 2**21)


def test_a_header_in_a_malformed_charset_is_kept_as_it_is():
    assert readable_message("Subject: =?ütf-8?q?a?=\n\n")["headers"] == {"Subject": "=?ütf-8?q?a?="}
