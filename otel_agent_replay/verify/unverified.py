"""Names what an attempt could not show to work, and tells whether an edit may have affected it."""

import os

from ..attempts.result import AttemptResult
from ..redact import Redactor
from ..wire.file_changes import FileVerb
from .outcome import Behaviour, Part, digest_of
from .preparation import VerifyContext

_MAX_NAMED = 5


def edits_of(context: VerifyContext) -> dict[str, str]:
    """Return a digest of each file that the run uses, and that is not as it was recorded."""
    code, redactor = context.code, Redactor()
    changed = code.changed
    if code.imported and not code.is_exact:  # git lists the edits to any file
        changed = [each for each in changed if os.path.realpath(each.today_path) in code.imported]
    texts = {each.today_path: each.redacted_today() for each in [*changed, *code.newly_imported]}
    others = {path: today for path, (_, today) in code.other_files.items()} | context.doubtful_files
    if others:
        redactor.learn_environment(os.environ)
    texts |= {path: redactor.text(text or "") for path, text in others.items()}
    return {os.path.relpath(path, code.folder): digest_of(text) for path, text in texts.items()}


def not_exercised(result: AttemptResult, known: Behaviour, actual: Behaviour) -> dict[str, str]:
    """Return the tools and children that did not run, and the files that were not compared, with why."""
    found = dict.fromkeys(actual.answered, "it was answered from a recording") | result.report.not_exercised
    if not {Part.FILES, Part.FILE_CONTENT}.intersection(known.lacks):
        for change in [*known.files, *actual.files]:
            if change["verb"] in (FileVerb.WRITE, FileVerb.APPEND) and "digest" not in change:
                found[f"the content of {change['path']}"] = "no digest of it was kept"
    return found


def reason_to_accept_again(
    context: VerifyContext, known: Behaviour, actual: Behaviour, unexercised: dict[str, str]
) -> str | None:
    """Return why a known outcome does not vouch for today's files, or None if it does."""
    code = context.code
    edited = {
        name for name in {*known.edits, *actual.edits} if known.edits.get(name) != actual.edits.get(name)
    }
    if known is not context.accepted and not code.is_exact:
        edited -= _unedited_imports(context)
    doubtful = {os.path.relpath(path, code.folder) for path in context.doubtful_files}
    if served := sorted(edited & doubtful):
        return (
            f"{_listed(served)} changed on disk, but was served as recorded. "
            f"To try today's version, add it to git or pass --fresh {served[0]}."
        )
    if edited and unexercised:
        return f"{_listed(sorted(edited))} changed, and {_listed(list(unexercised))} could not be checked."
    return None


def _unedited_imports(context: VerifyContext) -> set[str]:
    """Return the imported files that are as they were, for a run that holds no source.

    Git tells that, if it has the run's commit. Otherwise a file must not have been written since the run.
    """
    code, started = context.code, context.target.run.started_at.timestamp()
    return {
        os.path.relpath(each.today_path, code.folder)
        for each in code.newly_imported
        if code.old_files is not None
        or (os.path.exists(each.today_path) and os.path.getmtime(each.today_path) <= started)
    }


def _listed(words: list[str]) -> str:
    more = len(words) - _MAX_NAMED
    return ", ".join(words[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
