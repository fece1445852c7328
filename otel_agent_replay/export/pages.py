"""Writes a run, or the difference between two, as one HTML file."""

from typing import NamedTuple

from ..admin.audit.operations import exported
from ..backend.loader import load_run
from ..compare import Comparison
from ..model.run import Run
from ..wire.files import save_file
from .html.document import Document, diff_document, run_document
from .html.page import page


class SavedPage(NamedTuple):
    run: Run
    size: int
    removed: list[str]  # sentences on what redaction took out


def save_run(name: str, path: str) -> SavedPage:
    document = run_document(run := load_run(name))
    exported(name, run.trace_id, "html")
    return _saved(run, document, path)


def save_diff(comparison: Comparison, name_a: str, name_b: str, path: str) -> SavedPage:
    exported(name_a, comparison.a.trace_id, "diff")
    exported(name_b, comparison.b.trace_id, "diff")
    return _saved(comparison.a, diff_document(comparison), path)


def _saved(run: Run, document: Document, path: str) -> SavedPage:
    return SavedPage(run, save_file(path, [page(document).encode()]), document["removed"])
