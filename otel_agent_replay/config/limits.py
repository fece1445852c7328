"""Every stated limit, in one place. Each docstring says what the limit applies to.

`docs/reference/configuration.md` says what happens when one is exceeded.
"""

MIB = 1024 * 1024

BODY_BYTES = 64 * MIB
"""A request, response, file or process output that is recorded, after decompression.

It also applies to an SQL statement, and to its parameters together.
"""

HELD_BYTES = 8 * MIB
"""The content that all the runs of one process hold in memory before they write it to the spool."""

REMEMBERED_BYTES = 64 * MIB
"""The earlier requests that all the runs of one process remember, so as to store a conversation once."""

WHOLE_BYTES = 1 * MIB
"""A body, file or process output that is redacted in one piece.

A request to a model stays whole at any size. So does a streamed reply that holds a secret or is not made of
lines, and JSON with a very long secret or very many.
"""

REDACTION_OVERLAP_BYTES = 16 * 1024
"""What is searched on each side of a piece of larger content."""

WRITTEN_FILES = 1000
"""The files whose changes one run keeps track of."""

DIGESTED_BYTES = 16 * MIB
"""What one run reads back from the files that it wrote, for their digests."""

SQL_FUNCTION_CALLS = 1000
"""The calls of the app's own SQL functions that are kept with one SQLite query.

Together they also hold no more than `QUERY_ANSWER_BYTES`.
"""

QUERY_ANSWER_BYTES = 8 * MIB
"""The result of one database query, or the data of a `COPY` or of SQLite's `executemany`."""

LENDING_RUNS = 50
"""The newest runs of an agent in which `verify` looks for an answer that a recording lacks."""

REAL_READ_SECONDS = 60
"""How long a read under `--allow-reads` waits for the network."""

SOCKET_TURN_BYTES = 8 * MIB
"""What is recorded of one turn on a socket, in each direction."""

SOURCE_BYTES = 1 * MIB
"""A source file that is copied into a run."""

VALUE_NODES = 2_000_000
"""Objects in a tool's arguments or result."""

STATE_NODES = 20_000
"""Objects behind one variable that a tool may change."""

VALUE_DEPTH = 100
"""Nesting of a tool's arguments, result or state."""

PRINTED_CHARACTERS = 64 * 1024
"""The end of what a run prints, which is kept as text for `expect --output` and for a replay's diff."""

SERVER_BACKGROUND_CALLS = 5_000
"""Queries and other calls that a Python web server makes in a row outside its requests, under `--capture`."""

READS_PER_RUN = 200_000
"""Clock, random and file-system reads in one run."""

LIBRARY_READS_PER_RUN = 50_000
"""Those of them that Python libraries make of the wall clock and random numbers."""

LIBRARY_READS_PER_FUNCTION = 10_000
"""Those of them that one function of a library makes."""

BUNDLE_BYTES = 512 * MIB
"""A bundle file's content, after decompression."""

PATCH_BYTES = 16 * MIB
"""A patch, and each file that it changes."""

PROMPT_CHARACTERS = 200_000
"""The source that `fix` shows to a model."""

SCRATCH_FILES = 50_000
"""Files that `fix --with` copies."""

SCRATCH_BYTES = 1024 * MIB
"""All the files that `fix --with` copies."""

SEGMENT_BYTES = 64 * MIB
"""A segment that compaction makes, before compression. One larger trace gets a segment to itself."""

SMALL_SEGMENTS = 32
"""Small segments that a reading command leaves unmerged."""

OBJECT_URGENT = 3, 2
"""The timeout in seconds and the number of attempts, for an S3 request that an OTLP client waits for."""

OBJECT_PATIENT = 10, 3
"""The timeout in seconds and the number of attempts, for any other S3 request."""

FLEET_CONNECT_SECONDS = 10
"""How long a fleet job waits for its scheduler, and then for a first worker."""

FLEET_REJOIN_SECONDS = 60
"""How long a fleet job that has lost all its workers waits for another."""

FLEET_FILES = 50_000
"""Files of a project that `verify --scheduler` compares with a worker's."""

REQUEST_BYTES = 64 * MIB
"""An OTLP request to the collector, before and after decompression."""

SPAN_VALUES = 2**21
"""Attributes, items of lists, events and links of one span or log record that is sent to the collector."""

REQUEST_SECONDS = 30
"""The time that a request's body may take to arrive."""

IN_FLIGHT_BYTES = 128 * MIB
"""The bodies of all the requests that the collector has not answered yet.

The last 32 MiB are kept for requests of up to 4 MiB.
"""

INBOX_BYTES = 1024 * MIB
"""Requests that the collector has saved but not yet assembled into runs. Each counts as at least 4 KiB."""

DOCUMENT_BYTES = 512 * MIB
"""One JSON document or protobuf message in an OTLP file, after decompression."""

EAGER_LOG_BYTES = 4 * MIB
"""A session log that `play` redacts and prices in full before it shows anything."""

SPOOL_BYTES = 512 * MIB
"""Recordings that wait for a collector."""

WRITER_SILENCE_SECONDS = 60
"""How long a Node process in another container counts as alive after it last touched its spool file."""

FLUSH_SECONDS = 3
"""How long a recorder's exit waits for its collector."""

QUERY_SECONDS = 20
"""The running time of a query over the API."""

QUERY_MEMORY_BYTES = 256 * MIB
"""The memory of a query over the API."""

QUERY_TEXT_BYTES = 1 * MIB
"""A query over the API, with its parameters."""

QUERY_RESULT_BYTES = 32 * MIB
"""The result of a query over the API, as JSON."""

QUERIES_WAITING = 32
"""Queries over the API that wait for their turn, each for up to twice `QUERY_SECONDS`."""

MCP_PAGE_CHARACTERS = 12_000
"""A run's content in one answer of the MCP server."""

MCP_ANSWER_BYTES = 128 * MIB
"""All the pages of one answer."""

MCP_ROWS = 1000
"""The rows that the MCP server gives of one query."""

MCP_CALLS = 4
"""Tool calls that the MCP server works on at once."""

MCP_CALL_SECONDS = 300
"""One tool call, unless `mcp --timeout` says otherwise."""

DASHBOARD_ROWS = 50
"""Agents on one page of the dashboard's overview, and its failure groups."""

DASHBOARD_OFFSPRING = 200
"""Attempts, replays and forks on a run's page of the dashboard."""

DASHBOARD_SESSION_RUNS = 25
"""Runs on one page of a session's conversation in the dashboard."""

SIGN_IN_SECONDS = 12 * 60 * 60
"""A sign-in to the dashboard."""

SIGN_INS = 256
"""Sign-ins with one token."""

ALERT_SECONDS = 15
"""One request to a webhook."""

ALERT_LEASE_SECONDS = 25
"""How long one process has to send an alert before another may take it over."""

ALERT_ATTEMPTS = 14
"""Attempts to deliver one alert."""

ALERT_STORM_SECONDS = 300
"""The least time between two alerts of one failure."""

ALERT_EXIT_SECONDS = 4
"""How long the exit of `run`, `verify` or `fix` waits for its alerts."""

ALERT_LINGER_SECONDS = 60
"""How long a background process retries those alerts after the command exits."""

ALERT_FAILED_DAYS = 30
"""How long `webhook list` shows an alert that could not be delivered."""

HOLD_REASON_CHARACTERS = 1000
"""The reason for a hold."""

UNFINISHED_DAYS = 1
"""How long after its last span an unfinished run from another machine counts as still being recorded."""

ERASED_TIES_DAYS = 7
"""How long a late trace that continues an erased conversation is still recognised as part of it."""

CONFIG_BYTES = 1 * MIB
"""The config file, and a file of prices."""

CHECKED_CALLS = 500
"""The calls to one MCP server that generated checks repeat, and the browser actions in a prompt."""

PROMPT_VALUE_CHARACTERS = 2000
"""A value that a Playwright prompt quotes."""

AUDIT_WAIT_MINUTES = 60
"""How long a running run may be silent before the audit log enters its open steps as unfinished."""

AUDIT_LINE_CHARACTERS = 100_000
"""A line of an exported audit log."""

OTLP_JSON_DEPTH = 80
"""Levels of messages in OTLP JSON."""

STORED_DEPTH = 200
"""Levels that are kept of a value too deep to be written as JSON."""

REDACTED_DEPTH = 8
"""Levels of JSON within a JSON string that redaction decodes."""

SUB_AGENT_DEPTH = 50
"""Sub-agents within sub-agents in an ATIF log."""

UNKNOWN_RECORDS = 10_000
"""Records at a session log's start that show no known format."""

CORRUPT_LINES = 1000
"""Corrupt lines before a session log's first record."""

REPEATED_MESSAGES = 1000
"""Messages of a message list that each model call's input repeats."""

NOTES_PER_RUN = 1000
"""Distinct notes, such as gaps, in one process of a run."""

TRACEBACK_FRAMES = 200
"""Frames of a tool's exception."""

DOWNLOAD_BYTES = 16 * MIB
"""One download that a library keeps in a cache."""

RANDOM_BYTES = 4096
"""One read of random bytes in Python."""

PROXY_HEAD_BYTES = 256 * 1024
"""The head of a request or response that passes the proxy."""

FORK_EXTRA_CALLS = 25
"""Model calls that a log's fork makes beyond the log's own number."""
