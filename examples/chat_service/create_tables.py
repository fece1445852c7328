"""Creates the service's tables, with one order to ask about."""

import os

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

TABLES = """
CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, status text, due date);
CREATE TABLE IF NOT EXISTS turns (
    id serial PRIMARY KEY, chat text, question text, asked_at timestamptz DEFAULT now()
);
INSERT INTO orders VALUES ('A1', 'shipped', current_date + 2) ON CONFLICT DO NOTHING;
"""

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
    connection.execute(TABLES)
    PostgresSaver(connection).setup()
