"""Chooses the files that a fixer is shown, redacts their secrets, and restores them after an edit."""

import os
import re
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice

from .. import config
from ..attempts.runtimes import starts_node
from ..config.limits import PROMPT_CHARACTERS, SCRATCH_FILES
from ..edits import javascript
from ..edits.diffs import split_lines
from ..edits.patches import apply_patch, format_diff, project_path
from ..edits.sources import SOURCE_SUFFIXES, RecordedSource, language_of
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.run import Run
from ..redact import Bindings, Redactor, has_placeholder
from ..redact.placeholders import PLACEHOLDER
from ..replay.node.probes import stack_frames
from ..verify.reports import truncate_middle
from .candidate import UnusableCandidate, as_text, read_file
from .project_files import project_files

_FIRST_PLACEHOLDER_NUMBER = 1_000_001  # above the recording's, so none stands for two secrets
_MAX_DIFF_CHARACTERS = 8000
_PROMPT_FILE = re.compile(r"""["']([\w./-]{1,200}\.(?:txt|md|j2|jinja2?|prompt|tmpl|ya?ml|toml|json))["']""")


class ShownFiles:
    """The project's files as the prompt shows them.

    `files` has the redacted text by path, and `left_out` names the files that did not fit.
    """

    def __init__(
        self, folder: str, run: Run, recorded: list[RecordedSource], *, command: list[str], fresh: list[str]
    ):
        """`command` is the agent's command line, and `fresh` has the paths given with --fresh."""
        self.folder = folder
        self.redactor = _make_redactor(folder, recorded)
        self.left_out: list[str] = []
        self._originals: dict[str, str] = {}
        self._characters_left = PROMPT_CHARACTERS
        traceback = (run.error and run.error.traceback) or ""
        frames = re.findall(r'File "(.+?)", line', traceback)[::-1]
        frames += [frame.file for frame in stack_frames(traceback)]
        paths = [source.today_path for source in recorded]
        failing = [each.today_path for frame in frames for each in recorded if frame.endswith(each.path)]
        if not recorded:
            suffixes = javascript.SUFFIXES if command and starts_node(command) else (".py",)
            paths = [
                each.path
                for each in islice(project_files(folder), SCRATCH_FILES)
                if each.name.endswith(suffixes)
            ]
        # The files in the traceback come first, since the prompt may not have room for all.
        for path in [*failing, *command, *paths]:
            if path.endswith(SOURCE_SUFFIXES):
                self._add(path)
        for path in fresh:
            self._add(path)
        self._add_prompts(run)
        for path, text in self._originals.items():  # a first pass, to learn the secrets in every file
            self._redacted(path, text)
        self.files = {path: self._redacted(path, text) for path, text in self._originals.items()}

    def diff(self, patch: str) -> str:
        """Return a patch with its secrets redacted.

        It is rebuilt from whole redacted files, because a hunk may show too little of a secret for it to be
        recognised.
        """
        parts = []
        for path, new in apply_patch(patch, self.folder).items():
            texts = [
                None if data is None else self._redacted(path, as_text(data))
                for data in (read_file(path), new)
            ]
            parts.append(format_diff(os.path.relpath(path, self.folder), *texts))
        return truncate_middle("".join(parts).replace("\r\n", "\n").rstrip(), _MAX_DIFF_CHARACTERS)

    def restore_secrets(self, path: str, edited: str) -> str:
        """Return the edited text of a redacted file with its secrets put back."""
        original = self._originals.get(path)
        if original is None or original == self.files[path]:
            return edited
        shown, original_lines = split_lines(self.files[path]), split_lines(original)
        lines: dict[str, str] = {}
        bindings = Bindings()
        for tag, start, end, original_start, original_end in SequenceMatcher(
            None, shown, original_lines
        ).get_opcodes():
            hidden, plain = shown[start:end], original_lines[original_start:original_end]
            if tag != "equal" and len(hidden) != len(plain):
                hidden, plain = ["".join(hidden)], ["".join(plain)]
            for hidden_line, plain_line in zip(hidden, plain, strict=True):
                if hidden_line != plain_line and has_placeholder(hidden_line):
                    lines[hidden_line] = plain_line
                    bindings.matches(hidden_line, plain_line)

        def restore(text: str) -> str:
            return bindings.restore("".join(lines.get(line, line) for line in split_lines(text)))

        if restore(self.files[path]) != original:
            name = os.path.relpath(path, self.folder)
            raise UnusableCandidate(
                f"The secrets in {name} cannot be put back after an edit. Change another file."
            )
        return restore(edited)

    def _redacted(self, path: str, text: str) -> str:
        return self.redactor.source(text, language_of(path))

    def _add(self, name: str, quoted_in: str | None = None) -> None:
        """Add a text file if it is in the project and fits. With `quoted_in`, that text must quote it."""
        with suppress(AgentReplayError, OSError):
            path = project_path(self.folder, name)
            if path in self._originals or not os.path.isfile(path):
                return
            if os.path.getsize(path) > self._characters_left:
                self.left_out.append(os.path.relpath(path, self.folder))
                return
            text = as_text(read_file(path) or b"")
            is_quoted = quoted_in is None or any(
                len(phrase) > 8 and phrase in quoted_in for phrase in _phrases(text)
            )
            if is_quoted and "\0" not in text:
                self._originals[path] = text
                self._characters_left -= len(text)

    def _add_prompts(self, run: Run) -> None:
        """Add the prompt files that the code names, but only those whose text the run sent to a model."""
        inputs = [
            step.input for step in run.steps if step.kind == Kind.MODEL and isinstance(step.input, list)
        ]
        sent = str(list({id(message): message for messages in inputs for message in messages[:2]}.values()))
        for path, text in list(self._originals.items()):
            for name in dict.fromkeys(_PROMPT_FILE.findall(text)):
                self._add(name, sent)
                self._add(os.path.join(os.path.dirname(path), name), sent)


def _phrases(text: str) -> list[str]:
    """Return the first fragments of a file that have several words and no template or data syntax."""
    return [phrase.strip() for phrase in re.split(r"""[\n{}"':=]""", text)[:200] if " " in phrase.strip()]


def _make_redactor(folder: str, recorded: list[RecordedSource]) -> Redactor:
    """Return a redactor that knows the secrets of the environment, of `.env` and of the recorded source.

    The recorder recognises some secrets in the source only by seeing them used. Those are recovered by
    matching each redacted line with the current one.
    """
    redactor = Redactor(config.redaction_patterns(), _FIRST_PLACEHOLDER_NUMBER)
    redactor.learn_environment(os.environ)
    with suppress(OSError):
        redactor.data(read_file(os.path.join(folder, ".env")) or b"")
    for source in recorded:
        for old in filter(has_placeholder, source.recorded.splitlines()):
            start = PLACEHOLDER.split(old)[0].strip()
            for line in (source.today or "").splitlines() if start else ():
                if start in line and (bindings := Bindings()).matches(old.strip(), line.strip()):
                    for match in PLACEHOLDER.finditer(old):
                        redactor.learn_environment({"SECRET": bindings.restore(match[0])})
    return redactor
