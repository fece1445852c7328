"""Diagnoses why and where a run failed, with rules that are pure functions of the run."""

from .detectors import CAUSES, LABELS, diagnose
from .signatures import signature
from .thresholds import Thresholds

__all__ = ["CAUSES", "LABELS", "Thresholds", "diagnose", "signature"]
