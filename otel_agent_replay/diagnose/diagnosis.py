"""Diagnoses runs by name."""

from collections.abc import Iterator
from dataclasses import replace

from .. import classify
from ..backend.loader import load_run, load_to_classify
from ..backend.log_files import uncollected
from ..model.diagnosis import Diagnosis, Finding
from ..model.run import Run, is_logged
from .history import RunHistory


def diagnosed(run: Run, name: str, thresholds: classify.Thresholds, history: RunHistory) -> Diagnosis:
    """Other runs can only explain a failure, so they are read for nothing else."""
    diagnosis = classify.diagnose(run, thresholds)
    if (diagnosis.labels or run.status == "failed") and (earlier := history.before(run, name)):
        return classify.diagnose(run, thresholds, earlier)
    return diagnosis


def diagnoses(
    names: list[str], thresholds: classify.Thresholds, judge: str | None, window: int | None
) -> Iterator[tuple[Run, Diagnosis]]:
    """In the order of `names`, one run in memory at a time."""
    history, judging = RunHistory(thresholds.history_runs), None
    if judge:
        from .judge import Judge

        judging = Judge(judge, window, thresholds.min_confidence)
        for name in names[1:]:  # before anyone is paid
            load_to_classify(name, priced=False)
    for name in names:
        with uncollected():
            priced = thresholds.budget_usd is not None
            run = load_run(name) if judging else load_to_classify(name, priced=priced)
            diagnosis = diagnosed(run, name, thresholds, history)
        if judging:
            judging.add_to(diagnosis, run)
        elif is_logged(run):
            _redact(run, diagnosis)
        yield run, diagnosis


def _redact(run: Run, diagnosis: Diagnosis) -> None:
    """A log is read with its secrets, for speed, so they are taken out of just what is printed."""
    if not (diagnosis.labels or diagnosis.root_cause or run.error):
        return
    from .excerpt import outgoing_redactor

    redact = outgoing_redactor().text

    def redacted(finding: Finding) -> Finding:
        return replace(finding, evidence=redact(finding.evidence))

    diagnosis.labels = list(map(redacted, diagnosis.labels))
    diagnosis.root_cause = diagnosis.root_cause and redacted(diagnosis.root_cause)
    run.error = run.error and replace(run.error, message=redact(run.error.message))
