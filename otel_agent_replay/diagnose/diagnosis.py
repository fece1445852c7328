"""Diagnoses the runs that the user names."""

from collections.abc import Iterator
from dataclasses import replace

from .. import classify
from ..backend.loader import load_run, load_to_classify
from ..backend.log_files import gc_paused
from ..model.diagnosis import Diagnosis, Finding
from ..model.run import Run, Status, is_logged
from .history import RunHistory


def _diagnose(run: Run, name: str, thresholds: classify.Thresholds, history: RunHistory) -> Diagnosis:
    """Apply the rules to a run. Earlier runs can only explain a failure, so they are loaded only for one."""
    diagnosis = classify.diagnose(run, thresholds)
    if (diagnosis.labels or run.status == Status.FAILED) and (earlier := history.before(run, name)):
        return classify.diagnose(run, thresholds, earlier)
    return diagnosis


def diagnose_runs(
    names: list[str], thresholds: classify.Thresholds, *, judge_model: str | None, judge_window: int | None
) -> Iterator[tuple[Run, Diagnosis]]:
    """Yield each run with its diagnosis, in the order of `names`. Only one run is in memory at a time."""
    history, judge = RunHistory(thresholds.history_runs), None
    if judge_model:
        from .judge import Judge

        judge = Judge(judge_model, judge_window, thresholds.min_confidence)
        for name in names[1:]:  # a bad name must fail before the first paid model call
            load_to_classify(name, priced=False)
    for name in names:
        with gc_paused():
            priced = thresholds.budget_usd is not None
            run = load_run(name) if judge else load_to_classify(name, priced=priced)
            diagnosis = _diagnose(run, name, thresholds, history)
        if judge:
            judge.add_to(diagnosis, run)
        elif is_logged(run):
            _redact_findings(run, diagnosis)
        yield run, diagnosis


def _redact_findings(run: Run, diagnosis: Diagnosis) -> None:
    """Redact the parts of a diagnosis that are printed. For speed, the log itself was read unredacted."""
    if not (diagnosis.labels or diagnosis.root_cause or run.error):
        return
    from .excerpt import outgoing_redactor

    redact = outgoing_redactor().text

    def redacted(finding: Finding) -> Finding:
        return replace(finding, evidence=redact(finding.evidence))

    diagnosis.labels = list(map(redacted, diagnosis.labels))
    diagnosis.root_cause = diagnosis.root_cause and redacted(diagnosis.root_cause)
    run.error = run.error and replace(run.error, message=redact(run.error.message))
