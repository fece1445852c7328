"""Writes a run, or the difference between two, as one HTML file."""

from typing import NamedTuple

from ..admin.backend import audit_export
from ..backend.loader import load_run
from ..compare import Comparison
from ..model.run import Run
from ..wire.files import save_file
from .html.document import Document, diff_document, run_document
from .html.page import page


class SavedPage(NamedTuple):
    """An HTML file that was written. For a comparison, `run` is the first of the two."""

    run: Run
    size: int  # in bytes
    removed: list[str]  # sentences on what redaction took out


def save_run(name: str, path: str) -> SavedPage:
    """Write the named run as an HTML file, and record the export in the audit log."""
    run = load_run(name)
    document = run_document(run)
    audit_export(name, run.trace_id, "html")
    return _save(run, document, path)


def save_diff(comparison: Comparison, name_a: str, name_b: str, path: str) -> SavedPage:
    """Write a comparison as an HTML file. The names are those that the user gave for its runs."""
    audit_export(name_a, comparison.a.trace_id, "diff")
    audit_export(name_b, comparison.b.trace_id, "diff")
    return _save(comparison.a, diff_document(comparison), path)


def _save(run: Run, document: Document, path: str) -> SavedPage:
    return SavedPage(run, save_file(path, [page(document).encode()]), document["removed"])
