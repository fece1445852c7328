"""A query's secrets are removed by where they stand, and what is left can still be matched and served."""

import json
import pickle
import uuid

import msgpack
import pytest
from django.core.signing import TimestampSigner
from hypothesis import given
from hypothesis import strategies as st

from otel_agent_replay.hooks.databases.cells import raw_cell, stored_cell
from otel_agent_replay.hooks.databases.queries import _shortened
from otel_agent_replay.hooks.databases.query_secrets import QuerySecrets
from otel_agent_replay.hooks.databases.secret_marks import unmarked
from otel_agent_replay.redact import Bindings, Redactor
from otel_agent_replay.replay.answers import restore_secrets
from otel_agent_replay.replay.compare import Comparer

SECRET, KEY = "Tr0ub4dor", "sk-" + "a1B2" * 10


def stored(value):
    return json.loads(json.dumps(Redactor().value(value)))


def request(system, statement, parameters=None):
    return {"system": system, "statement": statement} | ({"parameters": parameters} if parameters else {})


def served(query, **result):
    kept = stored(QuerySecrets(query).marked(result))
    assert SECRET not in json.dumps(kept)
    return unmarked(kept)


def served_cell(raw, column="password"):
    result = served(request("postgresql", "select 1"), columns=[column], rows=[[stored_cell(raw)]])
    return raw_cell(result["rows"][0][0])


@pytest.mark.parametrize(
    ("system", "statement", "parameters"),
    [
        ("postgresql", "INSERT INTO users (email, password) VALUES ($1, $2)", ["ada", SECRET]),
        ("postgresql", "INSERT INTO users (email, password) VALUES ($1, $2)", [["ada", SECRET]]),
        ("postgresql", 'insert into s.u ("api_key", b) values (lower($2), $1), ($3, 1)', ["ada", SECRET, SECRET]),
        ("postgresql", "INSERT INTO u (a, token) SELECT * FROM UNNEST(($1)::text[], ($2)::text[])", ["{ada}", f"{{{SECRET}}}"]),
        ("postgresql", "INSERT INTO u (a, token) SELECT p0, p1 FROM (VALUES ($1, $2, 0)) AS s", ["ada", SECRET]),
        ("postgresql", f"ALTER ROLE ada WITH PASSWORD '{SECRET}'", None),
        ("postgresql", f"update u set a = 'ada', token_hash = $x${SECRET}$x$", None),
        ("postgresql", f"update u set password = E'it\\'s {SECRET}' where a = 'ada'", None),
        ("postgresql", "select 1 from u where data->>'api_key' = $1 and a = $2", [SECRET, "ada"]),
        ("postgresql", f"insert into c (a, b) values ('ada', '\\x{msgpack.packb({'password': SECRET}).hex()}'::bytea)", None),
        ("sqlite", "UPDATE u SET token = ? WHERE a = ?", [SECRET, "ada"]),
        ("sqlite", "select 1 from u where :b = u.password and a = :a", {"a": "ada", "b": SECRET}),
        ("sqlite", "update u set token = case when id = ? then ? else null end", ["ada", SECRET]),
        ("sqlite", f"create table logins (a, password text); insert into logins values ('ada', '{SECRET}')", None),
        ("mysql", "select 1 from u where a = %s and `api_key` in (%s, %s)", ["ada", SECRET, SECRET]),
        ("mysql", f"CREATE USER 'ada' IDENTIFIED BY 'a\\'{SECRET}'", None),
        ("redis", "SETEX", ["ada:api_key", "60", SECRET]),
        ("redis", "HSET", ["user:1", "name", "ada", "password", SECRET]),
        ("redis", "MSET", ["name", "ada", "token:7", SECRET]),
        ("redis", "AUTH", ["ada", SECRET]),
        ("mongodb", "find", {"filter": {"name": "ada", "login.token_hash": {"$in": [SECRET]}}}),
    ],
)  # fmt: skip
def test_a_secret_leaves_a_request_and_matches_todays(system, statement, parameters):
    original = request(system, statement, parameters)
    recorded = stored(QuerySecrets(original).request)
    text = json.dumps(recorded)
    assert SECRET not in text and SECRET.encode().hex() not in text and "ada" in text

    def differs(old, new):
        today = QuerySecrets(json.loads(json.dumps(original).replace(old, new))).request
        return Comparer(Bindings()).difference(recorded, json.loads(json.dumps(today)))

    assert not differs(SECRET, "another-length") and differs("ada", "bob")


def test_ordinary_columns_are_spared():
    query = request(
        "mysql", "update t set token_count = 12345, `key` = 'greeting' where max_tokens = ?", [4096]
    )
    assert stored(QuerySecrets(query).request) == query
    columns = ["token_count", "key", "COLUMN_KEY", "count(password)", "token", "password_changed_at"]
    rows = [["123456", "greeting", "PRI", 12345, 50256, "2026-01-01"]]
    assert served(query, columns=columns, rows=rows)["rows"] == rows


def test_a_redacted_cell_keeps_its_type():
    assert served_cell(SECRET.encode(), "password_hash") == b"__REDACTED_1__"
    assert int(served_cell(b"482913", "otp")) != 482913
    token = uuid.uuid4()
    assert uuid.UUID(served_cell(str(token).encode(), "api_key").decode()) != token
    assert uuid.UUID(bytes=served_cell(b"\xff" + token.bytes[1:], "api_key")) != token
    assert len(bytes.fromhex(served_cell(b"\\xff00" + SECRET.encode().hex().encode()).decode()[2:])) == 11
    credentials = {"type": "oauth", "value": SECRET, "expires": 3600}
    for load, raw in [
        (json.loads, json.dumps(credentials).encode()),
        (msgpack.unpackb, msgpack.packb(credentials)),
        (pickle.loads, pickle.dumps(credentials)),
    ]:
        assert load(served_cell(raw, "credentials")) == credentials | {"value": "__REDACTED_1__"}


def test_results_are_redacted_under_an_alias_a_key_and_a_field():
    served(request("sqlite", "select password as p from u"), columns=["p"], rows=[[SECRET]])
    served(request("redis", "GET", ["user:1:api_key"]), reply=SECRET)
    assert (
        served(request("redis", "HGETALL", ["user:1"]), reply=["a", "ada", "token", SECRET])["reply"][1]
        == "ada"
    )
    assert served(request("redis", "MGET", ["a", "secret:a"]), reply=["ada", SECRET])["reply"][0] == "ada"
    served(request("mongodb", "find"), reply={"cursor": {"firstBatch": [{"token_hash": SECRET}]}})


def test_the_replies_of_a_transaction_are_redacted_by_their_commands():
    secrets = QuerySecrets(request("redis", "EXEC"))
    secrets.queued = [QuerySecrets(request("redis", "GET", [key])) for key in ("name", "api_key")]
    assert unmarked(stored(secrets.marked({"reply": ["ada", SECRET]}))) == {
        "reply": ["ada", "__REDACTED_1__"]
    }


def test_an_error_gives_away_what_it_quotes():
    secrets = QuerySecrets(request("postgresql", "update u set password = $1", ["letmein"]))
    assert secrets.quoted_in("Failing row contains (1, letmein).") == ["letmein"]
    assert secrets.quoted_in(f"Key (email, api_key)=(ada, {SECRET}) already exists.") == [SECRET]
    assert secrets.quoted_in(f"Duplicate entry '{SECRET}' for key 'users.api_key'") == [SECRET]
    assert secrets.quoted_in("Key (email)=(ada) already exists.") == []


@pytest.mark.parametrize(
    ("dump", "load"),
    [
        (msgpack.packb, msgpack.unpackb),
        (lambda value: msgpack.packb(msgpack.ExtType(5, msgpack.packb(value))), lambda raw: msgpack.unpackb(msgpack.unpackb(raw).data)),
        (lambda value: b"\\x" + msgpack.packb(value).hex().encode(), lambda raw: msgpack.unpackb(bytes.fromhex(raw[2:].decode()))),
        (pickle.dumps, pickle.loads),
        (lambda value: pickle.dumps(value, 2), pickle.loads),
    ],
)  # fmt: skip
def test_a_secret_inside_a_binary_value_is_removed_and_restored_with_its_lengths(dump, load):
    def state(key, password, other):
        return [{"said": f"Use {key} today", "password": password}, {"password": other}, "x" * 300]

    recorded = stored(stored_cell(dump(state(KEY, SECRET, "abc"))))
    assert not any(secret in str(load(raw_cell(recorded))) for secret in (KEY, SECRET, "abc"))
    bindings, today = Bindings(), dump(state("sk-" + "z" * 300, "short", "other"))
    assert not Comparer(bindings).difference(recorded, stored_cell(today))
    assert raw_cell(restore_secrets(recorded, bindings)) == today


def test_a_binary_value_of_an_unknown_format_keeps_its_size():
    raw = b"\x0a\x2b" + KEY.encode() + b"\x10\xff\x01"
    redacted = raw_cell(stored(stored_cell(raw)))
    assert len(redacted) == len(raw) and redacted.endswith(b"\x10\xff\x01") and b"a1B2" not in redacted


LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(0, 9), inner), max_leaves=8)  # fmt: skip


@given(
    st.binary() | VALUES.map(msgpack.packb) | VALUES.map(pickle.dumps),
    st.integers(0, 40),
    st.binary(max_size=1),
)
def test_any_bytes_come_back(raw, at, damage):
    for each in raw, raw[:at] + damage + raw[at + 1 :]:
        assert raw_cell(json.loads(json.dumps(stored_cell(each)))) == each


WORDS = "insert into create table if t . as ( ) [ ] , ; values select password = case end identified with ? $0 $ ' 'a' 1 ->>"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=12), st.sampled_from(["sqlite", "mysql"]))
def test_any_statement_can_be_read(words, system):
    QuerySecrets(request(system, " ".join(words), ["a"]))


def test_a_large_statement_is_not_stored_twice():
    assert _shortened("insert into t values " + "('abc def'), " * 1000) == "insert into t values …"


def binary_copy(*cells):
    row = b"".join(b"\xff" * 4 if cell is None else len(cell).to_bytes(4) + cell for cell in cells)
    return b"PGCOPY\n\xff\r\n\0" + bytes(8) + len(cells).to_bytes(2) + row + b"\xff\xff"


@pytest.mark.parametrize(
    ("sql", "data"),
    [
        ("COPY u (a, password) FROM STDIN", b"ada\t%b\nb\\\to\t\\N\n"),
        ("copy s.u (a, password) from stdin with delimiter as '|' null as ''", b"ada|x\\|%b\r\nbo|"),
        ("COPY u (a, api_key) FROM STDIN (FORMAT 'csv', DELIMITER E'\\t')", b'"ada\t\n""x"""\t"%b"\n'),
        ("COPY u (a, credentials) FROM STDIN CSV", b'ada,"{""kind"": ""%b""}"\n'),
        ("COPY u (a, secret) FROM STDIN CSV QUOTE '~' ESCAPE '\\'", b"~ada\\~,~,%b\n"),
        ("COPY u FROM STDIN (FORMAT csv, HEADER)", b'a,"password"\nada,%b\n'),
        ("COPY (SELECT f(a, b), lower(u.token) AS t FROM u) TO STDOUT", b"ada\t%b\n"),
        ("COPY u (a, b, password) FROM STDIN BINARY", binary_copy(b"ada", None, SECRET.encode())),
    ],
)
def test_a_copy_loses_its_secret_columns_in_both_directions(sql, data):
    data = data.replace(b"%b", SECRET.encode())
    sent = QuerySecrets(request("postgresql", "COPY DATA", {"data": stored_cell(data), "of": sql})).request
    recorded = stored(sent)
    assert SECRET not in json.dumps(recorded) and "ada" in json.dumps(recorded)
    assert Comparer(Bindings()).difference(recorded, json.loads(json.dumps(sent))) is None

    result = {"rows": [[stored_cell(data)]], "native": {"copy": "out"}}
    assert raw_cell(unmarked(QuerySecrets(request("postgresql", sql)).marked(result))["rows"][0][0]) == data
    replayed = raw_cell(served(request("postgresql", sql), **result)["rows"][0][0])
    assert b"ada" in replayed and b"__REDACTED_" in replayed
    if "BINARY" in sql:
        assert replayed == binary_copy(b"ada", None, b"__REDACTED_1__")


@pytest.mark.parametrize("padding", ["", "compressible " * 20])
def test_a_django_session_is_searched_and_can_still_be_decoded(padding):
    def signed(**session):
        return TimestampSigner(key="k", fallback_keys=[]).sign_object(session, compress=True)

    query, session = request("sqlite", "select 1"), signed(note=padding, password=SECRET)
    update = request("sqlite", 'UPDATE "django_session" SET "session_data" = ?', [session])
    assert "__REDACTED_" in json.dumps(stored(QuerySecrets(update).request))
    plain = signed(note=padding)
    result = served(query, columns=["session_data"], rows=[[session], [plain], [".AAAA:1:" + "a" * 43], [7]])
    [[redacted], *others] = result["rows"]
    assert redacted.split(":")[0] == signed(note=padding, password="__REDACTED_1__").split(":")[0]
    assert others == [[plain], [".AAAA:1:" + "a" * 43], [7]]
