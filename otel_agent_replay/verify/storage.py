"""Stores what a verification has made: its attempts, and the steps that it took live."""

from .. import config
from ..attempts.runner import AttemptRunner, JudgedAttempt
from ..backend.loader import is_file
from ..backend.replay_notes import note
from ..model.verdict import Verdict
from ..store.audit.user_actions import actor
from ..wire import annotations, spool
from . import continuations, run_annotations
from .code import CodeVersions
from .options import VerifyOptions
from .samples import Samples


def keep_live_steps(
    name: str, made: JudgedAttempt[Verdict], bench: AttemptRunner, code: CodeVersions, options: VerifyOptions
) -> None:
    subject, verdict = bench.subject, made.result
    if "free" not in made.events or not (spans := bench.spans_of(made.plan)):
        return
    content = continuations.packed(spans, verdict.verdict, code.definitions, hosted=subject.is_hosted)
    if not is_file(name) or (options.update and verdict.verdict == "passed"):
        run_annotations.save(name, subject, annotations.CONTINUATION, content)
        verdict.notes.append("The live steps are kept with the run, so the next check is offline.")
        return
    if options.keep:
        trace_id = subject.run.trace_id
        note(spool.path_for(config.home(), trace_id), annotations.CONTINUATION, trace_id, content)
    if options.update:
        verdict.notes.append("The bundle was not updated, since the run did not pass.")
    elif options.keep:
        verdict.notes.append("The live steps are kept in your store. Add --update to put them in the bundle.")


def keep_attempts(samples: Samples, worst: JudgedAttempt[Verdict], bench: AttemptRunner) -> None:
    trace_id = worst.plan.replay_ids[worst.plan.target]
    note(
        bench.path_of(worst.plan), annotations.ATTEMPT, trace_id, worst.result.to_json() | {"actor": actor()}
    )
    for sample in samples.made:
        bench.keep(sample.plan)
