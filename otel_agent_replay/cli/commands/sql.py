"""`agent-replay sql`: queries the stored runs."""

import argparse
import sys

from ...store.query.views import NAMES

_EPILOG = f"""\
Views:
  {", ".join(NAMES)}

Examples:
  agent-replay sql "describe runs"
  agent-replay sql "select error.type, count(*) from runs group by 1"
  agent-replay sql - --json < report.sql"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("query", metavar="QUERY", help="DuckDB SQL, or - to read it from standard input")
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("--csv", action="store_true", help="print CSV with a header row")
    output_format.add_argument("--json", action="store_true", help="print each row as a JSON object")


def run(arguments: argparse.Namespace) -> int:
    from ...backend.selection import open_backend
    from ...config.text_files import decode_text
    from ..render import result_view

    text = decode_text(sys.stdin.buffer.read(), "The query") if arguments.query == "-" else arguments.query
    result = open_backend().query(text)
    if arguments.json:
        result_view.write_json_rows(result)
    elif arguments.csv:
        result_view.write_csv(result)
    else:
        result_view.print_rows(result)
    return 0
