"""Prints a run's labels and root cause."""

from ...model.diagnosis import Finding, FindingSource
from ...view.blame import DECIDING_STEP
from ...view.text import one_line
from .blocks import print_wrapped
from .colours import paint


def print_findings(labels: list[Finding], cause: Finding | None) -> None:
    for finding in labels:
        _print_finding("", finding)
    if cause:
        _print_finding("root cause: ", cause)


def _label_and_step(finding: Finding) -> str:
    return finding.label + ("" if finding.step is None else f" at step {finding.step}")


def _print_finding(prefix: str, finding: Finding) -> None:
    source = ", model-labelled" if finding.source == FindingSource.MODEL else ""
    basis = (
        "observed by forking" if finding.label == DECIDING_STEP else f"confidence {finding.confidence:.2f}"
    )
    confidence = paint(f"({basis}{source})", "dim")
    title = paint(one_line(_label_and_step(finding), 100), "yellow" if prefix else "red")
    print(f"  {prefix}{title} {confidence}")
    print_wrapped(finding.evidence, depth=2)
    if finding.action:
        print_wrapped(f"→ {finding.action}", depth=2)
