"""Stores what a verification has made: its attempts, and the steps that it took live."""

from .. import config
from ..attempts.runner import keep_attempt
from ..backend.loader import is_file
from ..backend.replay_notes import append_annotation
from ..model.verdict import VerdictKind
from ..store.audit.user_actions import actor
from ..wire import annotations, spool
from . import continuations, run_annotations
from .code import CodeVersions
from .options import VerifyOptions
from .samples import JudgedAttempt, Samples


def keep_live_steps(name: str, sample: JudgedAttempt, code: CodeVersions, options: VerifyOptions) -> None:
    target, verdict = sample.result.spec.target, sample.verdict
    if not sample.result.report.has_left_recording or not (spans := sample.result.spans()):
        return
    content = continuations.packed(spans, verdict.verdict, code, hosted=target.is_hosted)
    if not is_file(name) or (options.update and verdict.verdict == VerdictKind.PASSED):
        run_annotations.save(name, target, annotations.AnnotationKind.CONTINUATION, content)
        verdict.notes.append("The live steps are kept with the run, so the next check is offline.")
        return
    if options.keep:
        trace_id = target.run.trace_id
        append_annotation(
            spool.path_for(config.home(), trace_id),
            annotations.AnnotationKind.CONTINUATION,
            trace_id,
            content,
        )
    if options.update:
        verdict.notes.append("The bundle was not updated, since the run did not pass.")
    elif options.keep:
        verdict.notes.append("The live steps are kept in your store. Add --update to put them in the bundle.")


def keep_attempts(samples: Samples, worst: JudgedAttempt) -> None:
    trace_id, content = worst.result.trace_id, worst.verdict.to_json() | {"actor": actor()}
    append_annotation(
        worst.result.spool_path(trace_id), annotations.AnnotationKind.ATTEMPT, trace_id, content
    )
    for sample in samples.made:
        keep_attempt(sample.result)
