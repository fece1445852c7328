"""Runs every detector, and ranks what they find."""

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from .. import config
from ..model.diagnosis import Diagnosis, Finding
from ..model.run import Run
from . import plugins
from .causes import (
    approval_failure,
    data_issue,
    model_drift,
    product_bug,
    prompt_ambiguity,
    tool_schema_mismatch,
)
from .labels import (
    budget_exhausted,
    context_overflow,
    crash,
    drift,
    false_completion,
    model_error,
    spin,
    stalled,
    tool_error,
    unapproved_action,
    ungrounded_argument,
    verifier_too_strict,
)
from .run_facts import RunFacts
from .symptom import symptom_of
from .thresholds import Thresholds


def _by_name(*modules: ModuleType) -> dict[str, Callable[..., Iterable[Finding]]]:
    return {module.__name__.rpartition(".")[2]: module.detect for module in modules}


_LABELS = _by_name(
    spin,
    budget_exhausted,
    verifier_too_strict,
    context_overflow,
    tool_error,
    drift,
    false_completion,
    ungrounded_argument,
    unapproved_action,
    stalled,
    model_error,
    crash,
)
_CAUSES = _by_name(
    prompt_ambiguity, tool_schema_mismatch, data_issue, approval_failure, model_drift, product_bug
)
LABELS, CAUSES = tuple(_LABELS), tuple(_CAUSES)
_EXPLAINS_THE_ENDING = 0.95  # the labels that only say how a run ended yield to one that says why


def diagnose(run: Run, thresholds: Thresholds | None = None, history: Sequence[Run] = ()) -> Diagnosis:
    """`history` is earlier good runs of the same agent. Without `thresholds`, the configured ones apply."""
    case = RunFacts(run, thresholds or Thresholds.configured(), history)
    diagnosis = Diagnosis(run.trace_id)
    found = _detect(_LABELS, diagnosis, case)
    if any(finding.confidence >= _EXPLAINS_THE_ENDING for finding in found):
        found = [finding for finding in found if finding.label not in ("model_error", "crash")]
    elif any(finding.label == "model_error" for finding in found):
        found = [finding for finding in found if finding.label != "crash"]
    added = plugins.findings(run, diagnosis.notes)
    diagnosis.labels = _ranked(found + [finding for finding in added if finding.label not in CAUSES], case)
    causes = [finding for finding in added if finding.label in CAUSES]
    if diagnosis.labels or run.status == "failed":
        causes += _detect(_CAUSES, diagnosis, case, symptom_of(case, diagnosis.labels))
    diagnosis.root_cause = next(iter(_ranked(causes, case)), None)
    return diagnosis


def _detect(
    detectors: dict[str, Callable[..., Iterable[Finding]]], diagnosis: Diagnosis, *given: object
) -> list[Finding]:
    found: list[Finding] = []
    for name, detector in detectors.items():
        try:
            found += detector(*given)
        except Exception as error:  # a run is anyone's data, and must be stored whatever it holds
            if config.strict():
                raise
            diagnosis.notes.append(plugins.failure_note(name, error))
    return found


def _ranked(findings: list[Finding], case: RunFacts) -> list[Finding]:
    """The strongest finding of each label, most likely first."""
    best: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: (-finding.confidence, finding.step or 0)):
        if finding.confidence >= case.thresholds.min_confidence:
            best.setdefault(finding.label, finding)
    return list(best.values())
