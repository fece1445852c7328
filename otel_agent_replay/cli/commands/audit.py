"""`agent-replay audit`: exports and checks the audit log."""

import argparse
import sys
from dataclasses import asdict
from itertools import chain, islice
from typing import TYPE_CHECKING

from ... import config
from ...view.text import count, size
from ...wire.terminal import print_status, visible
from ..render.output import write_json

if TYPE_CHECKING:
    from ...store.audit.chain import ChainReport

_EPILOG = """\
`verify` exits 0 if all is intact, and 1 if anything was tampered with.

Examples:
  agent-replay audit checkpoint > checkpoint.txt
  agent-replay audit verify --checkpoint checkpoint.txt"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EPILOG
    actions = parser.add_subparsers(dest="action", required=True)
    export = actions.add_parser("export", help="write the whole log, with its signatures", allow_abbrev=False)
    export.add_argument("--format", choices=["csv", "jsonl"], help="csv, unless FILE ends in .jsonl")
    export.add_argument("-o", "--output", metavar="FILE", help="the file to write (default: stdout)")
    verify = actions.add_parser("verify", help="check the log and the stored runs", allow_abbrev=False)
    verify.add_argument("file", metavar="FILE", nargs="?", help="check this export instead of the store")
    verify.add_argument(
        "--public-key", metavar="KEY", help="the key that must have signed, or a file with it"
    )
    verify.add_argument("--checkpoint", metavar="FILE", help="a checkpoint that the log must still contain")
    verify.add_argument("--json", action="store_true", help="print the result as JSON")
    actions.add_parser("checkpoint", help="print the log's signed end, to keep elsewhere", allow_abbrev=False)
    key = actions.add_parser("key", help="print the public key", allow_abbrev=False)
    key.add_argument(
        "--change-to", metavar="FILE", help="sign from now on with the key that `keygen` put there"
    )


def run(arguments: argparse.Namespace) -> int:
    from ...admin.backend import open_admin_backend

    if arguments.action == "verify":
        return _verify(arguments)
    if arguments.action == "export":
        _export(arguments.format, arguments.output)
    elif arguments.action == "checkpoint":
        checkpoint = open_admin_backend().audit_checkpoint()
        print(checkpoint, flush=True)
        print_status(
            f"This is the log up to row {checkpoint.row:,}. "
            "Keep it where those who run the store cannot change it."
        )
    elif arguments.change_to:
        print(open_admin_backend().change_audit_key(arguments.change_to), flush=True)
        print_status(
            f"Now set {config.audit_key_file.variable} to {arguments.change_to} "
            "wherever this store is written, and restart its collector. Until then, new runs wait."
        )
    else:
        print(visible(open_admin_backend().audit_public_key()))
    return 0


def _export(export_format: str | None, path: str | None) -> None:
    from ...admin.audit import files
    from ...admin.backend import open_admin_backend
    from ...wire.files import save_file

    links = open_admin_backend().audit_rows()
    first = list(islice(links, 1))  # fetched early, so that an error comes before any output
    is_json = (
        export_format == "jsonl" if export_format else (path or "").lower().endswith((".jsonl", ".ndjson"))
    )
    to_lines = files.as_json_lines if is_json else files.as_csv
    content = map(str.encode, to_lines(chain(first, links)))
    if path:
        print_status(f"Wrote the audit log to {path} ({size(save_file(path, content))}).")
    else:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(content)


def _verify(arguments: argparse.Namespace) -> int:
    from ...admin.audit import files
    from ...admin.backend import open_admin_backend

    # Compare with None: an empty value, as from an unset shell variable, must not switch the check off.
    key = None if arguments.public_key is None else files.public_key_from(arguments.public_key)
    checkpoint = None if arguments.checkpoint is None else files.checkpoint_from(arguments.checkpoint)
    if arguments.file is None:
        report = open_admin_backend().verify_audit_log(key, checkpoint)
    else:
        report = files.verify(arguments.file, key, checkpoint)
    if not (checkpoint or report.problems):
        report.notes.append("To notice rows that were cut off the end, give --checkpoint FILE.")
    if arguments.json:
        write_json({"intact": not report.problems} | asdict(report))
    print_status("\n".join(_report_lines(report)))
    return 1 if report.problems else 0


def _report_lines(report: "ChainReport") -> list[str]:
    if report.problems:
        more = [f"And {report.more_problems:,} more."] if report.more_problems else []
        return ["Tampered.", *(f"  {line}" for line in [*report.problems, *more]), *report.notes]
    if not report.last_row:
        return ["The log is empty.", *report.notes]
    lines = [f"Intact: rows {report.first_row:,} to {report.last_row:,}, signed with {report.public_key}"]
    lines += ["The rows before those have expired."] if report.first_row > 1 else []
    lines += [f"The store's {count(report.traces, 'trace')} matched the log."] if report.traces else []
    return [*lines, *report.notes]
