"""`agent-replay diff`: compares two runs step by step."""

import argparse
import sys

from ...view.text import size
from ...wire.terminal import visible

_EPILOG = """\
It exits 0 if the runs take the same steps, print and write the same, and end alike. Otherwise it exits 1.

Examples:
  agent-replay diff rpl_3f9a last
  agent-replay diff good.bundle bad.bundle -o diff.html"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("a", metavar="A", help="an id, `last` or a file")
    parser.add_argument("b", metavar="B", help="the run to compare it with")
    parser.add_argument("--full", action="store_true", help="list every step, and show every change")
    output_format = parser.add_mutually_exclusive_group()
    output_format.add_argument("-o", "--output", metavar="FILE", help="write one HTML file instead")
    output_format.add_argument("--json", action="store_true", help="print the comparison as JSON")
    parser.add_argument("--exact", action="store_true", help="count ids and times in the content too")


def run(arguments: argparse.Namespace) -> int:
    from ...backend.loader import load_run
    from ...compare import compare
    from ..render.diff_view import print_comparison
    from ..render.output import write_json

    comparison = compare(load_run(arguments.a), load_run(arguments.b), exact=arguments.exact)
    if arguments.json:
        write_json(comparison.to_json())
    elif arguments.output:
        from ...export.pages import save_diff

        saved = save_diff(comparison, arguments.a, arguments.b, arguments.output)
        wrote = f"Wrote {visible(arguments.output)} ({size(saved.size)})."
        print(comparison.headline, wrote, *saved.removed, sep="\n", file=sys.stderr)
    else:
        print_comparison(comparison, full=arguments.full)
    return 0 if comparison.is_same else 1
