"""Runs every detector and ranks the findings."""

from collections.abc import Callable, Iterable, Sequence
from types import ModuleType

from .. import config
from ..model.diagnosis import Diagnosis, Finding
from ..model.run import Run, Status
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
from .names import Label
from .run_facts import RunFacts
from .symptom import symptom_of
from .thresholds import Thresholds


def _by_name(*modules: ModuleType) -> dict[str, Callable[..., Iterable[Finding]]]:
    """Return each module's `detect` function, keyed by the module's name, which is also its label."""
    return {module.__name__.rpartition(".")[2]: module.detect for module in modules}


_LABEL_DETECTORS = _by_name(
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
_CAUSE_DETECTORS = _by_name(
    prompt_ambiguity, tool_schema_mismatch, data_issue, approval_failure, model_drift, product_bug
)
LABELS, CAUSES = tuple(_LABEL_DETECTORS), tuple(_CAUSE_DETECTORS)
# A finding this confident says why the run ended, so it replaces the labels that only say how.
_EXPLAINS_THE_ENDING = 0.95


def diagnose(run: Run, thresholds: Thresholds | None = None, history: Sequence[Run] = ()) -> Diagnosis:
    """Return a run's labels and root cause.

    `history` holds earlier good runs of the same agent. Without `thresholds`, the configured ones apply.
    """
    facts = RunFacts(run, thresholds or Thresholds.configured(), history)
    diagnosis = Diagnosis(run.trace_id)
    found = _detect(_LABEL_DETECTORS, diagnosis, facts)
    if any(finding.confidence >= _EXPLAINS_THE_ENDING for finding in found):
        found = [finding for finding in found if finding.label not in (Label.MODEL_ERROR, Label.CRASH)]
    elif any(finding.label == Label.MODEL_ERROR for finding in found):
        found = [finding for finding in found if finding.label != Label.CRASH]
    from_plugins = plugins.findings(run, diagnosis.notes)
    diagnosis.labels = _ranked(
        found + [finding for finding in from_plugins if finding.label not in CAUSES], facts
    )
    causes = [finding for finding in from_plugins if finding.label in CAUSES]
    if diagnosis.labels or run.status == Status.FAILED:
        causes += _detect(_CAUSE_DETECTORS, diagnosis, facts, symptom_of(facts, diagnosis.labels))
    diagnosis.root_cause = next(iter(_ranked(causes, facts)), None)
    return diagnosis


def _detect(
    detectors: dict[str, Callable[..., Iterable[Finding]]], diagnosis: Diagnosis, *arguments: object
) -> list[Finding]:
    """Run the detectors. One that raises is skipped, with a note in the diagnosis."""
    found: list[Finding] = []
    for name, detector in detectors.items():
        try:
            found += detector(*arguments)
        except Exception as error:  # a run can hold anything, and must be stored even if a rule fails on it
            if config.strict():
                raise
            diagnosis.notes.append(plugins.failure_note(name, error))
    return found


def _ranked(findings: list[Finding], facts: RunFacts) -> list[Finding]:
    """Return the most confident finding of each label, most likely first. Weak ones are dropped."""
    best: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: (-finding.confidence, finding.step or 0)):
        if finding.confidence >= facts.thresholds.min_confidence:
            best.setdefault(finding.label, finding)
    return list(best.values())
