"""Writes a run, or the difference between two, as one HTML file."""

from typing import NamedTuple

from ..compare import Comparison
from ..export.html.document import Document, diff_document, run_document
from ..export.html.page import page
from ..model.run import Run
from ..wire.files import save_file
from .auditing import exported
from .reading import load_run


class Saved(NamedTuple):
    run: Run
    size: int
    removed: list[str]  # sentences on what redaction took out


def save_run(name: str, path: str) -> Saved:
    document = run_document(run := load_run(name))
    exported(name, run.trace_id, "html")
    return _saved(run, document, path)


def save_diff(comparison: Comparison, name_a: str, name_b: str, path: str) -> Saved:
    exported(name_a, comparison.a.trace_id, "diff")
    exported(name_b, comparison.b.trace_id, "diff")
    return _saved(comparison.a, diff_document(comparison), path)


def _saved(run: Run, document: Document, path: str) -> Saved:
    return Saved(run, save_file(path, [page(document).encode()]), document["removed"])
