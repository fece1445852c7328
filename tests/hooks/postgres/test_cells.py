"""A stored cell is readable, and gives back the server's bytes."""

import json

import psycopg
import pytest

from otel_agent_replay.hooks.databases.postgres.cells import from_json, to_json

READABLE = {
    "-12000.0340::numeric": "-12000.0340",
    "0.00001::numeric": "0.00001",
    "0::numeric": "0",
    "1e20::numeric": "100000000000000000000",
    "'2020-01-02 03:04:05.6Z'::timestamptz": "2020-01-02 03:04:05.600000+00",
    "'{{1,null},{3,4}}'::int[]": [[1, None], [3, 4]],
    "'{}'::text[]": [],
    '\'{"a": "é"}\'::jsonb': '{"a": "é"}',
    "2^40::int8": 2.0**40,
}
OTHERS = "'NaN'::numeric; 'inf'::float4; '-0'::float8; 'infinity'::date; '[2:3]={1,2}'::int[]; '1 day'::interval; '\\xff00'::bytea"


@pytest.mark.parametrize("is_binary", [False, True])
def test_cells_come_back_exactly(postgres_server, is_binary):
    with psycopg.connect(postgres_server.url()) as db:
        for sql in *READABLE, *OTHERS.split("; "):
            result = db.execute(f"select {sql}", binary=is_binary).pgresult
            raw, type_id = result.get_value(0, 0), result.ftype(0)
            stored = json.loads(json.dumps(to_json(raw, type_id, is_binary=is_binary), allow_nan=False))
            assert from_json(stored, type_id, is_binary=is_binary) == raw
            assert not is_binary or stored == READABLE.get(sql, stored)
