"""The catalog: which segments are live and where each trace is stored, in SQLite or Postgres."""
