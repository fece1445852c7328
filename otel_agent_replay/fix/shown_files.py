"""Chooses the files that a fixer is shown, takes their secrets out, and puts them back after an edit."""

import os
import re
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice

from .. import config
from ..attempts.runtimes import starts_node
from ..config.limits import PROMPT_CHARACTERS, SCRATCH_FILES
from ..edits import javascript
from ..edits.diffs import lines_of
from ..edits.patches import applied, inside, unified
from ..edits.sources import CODE, RecordedSource, language_of
from ..errors import AgentReplayError
from ..model.kinds import Kind
from ..model.run import Run
from ..redact import Bindings, Redactor, has_placeholder
from ..redact.placeholders import PLACEHOLDER
from ..replay.node.probes import stack_frames
from ..verify.reports import cut
from .candidate import UnusableCandidate, as_text, content
from .tree import own_files

_PAST_THE_RECORDING = 1_000_001  # so that no placeholder stands for two secrets
_DIFF = 8000
_PROMPT_FILE = re.compile(r"""["']([\w./-]{1,200}\.(?:txt|md|j2|jinja2?|prompt|tmpl|ya?ml|toml|json))["']""")


class ShownFiles:
    def __init__(
        self, folder: str, run: Run, recorded: list[RecordedSource], named: list[str], fresh: list[str]
    ):
        """`named` are the words of the agent's command."""
        self.folder = folder
        self.redactor = _redactor(folder, recorded)
        self.left_out: list[str] = []
        self._real: dict[str, str] = {}
        self._room = PROMPT_CHARACTERS
        traceback = (run.error and run.error.traceback) or ""
        frames = re.findall(r'File "(.+?)", line', traceback)[::-1]
        frames += [frame.file for frame in stack_frames(traceback)]
        paths = [source.today_path for source in recorded]
        failing = [each.today_path for frame in frames for each in recorded if frame.endswith(each.path)]
        if not recorded:
            suffixes = javascript.SUFFIXES if named and starts_node(named) else (".py",)
            paths = [
                each.path for each in islice(own_files(folder), SCRATCH_FILES) if each.name.endswith(suffixes)
            ]
        for path in [*failing, *named, *paths]:
            if path.endswith(CODE):
                self._add(path)
        for path in fresh:
            self._add(path)
        self._add_prompts(run)
        for path, text in self._real.items():  # a later file may name a secret that an earlier one holds
            self._redacted(path, text)
        self.files = {path: self._redacted(path, text) for path, text in self._real.items()}

    def diff(self, patch: str) -> str:
        """Made from whole files, since a hunk may hold too little of a secret to know it by."""
        parts = []
        for path, new in applied(patch, self.folder).items():
            texts = [
                None if data is None else self._redacted(path, as_text(data)) for data in (content(path), new)
            ]
            parts.append(unified(os.path.relpath(path, self.folder), *texts))
        return cut("".join(parts).replace("\r\n", "\n").rstrip(), _DIFF)

    def restored(self, path: str, edited: str) -> str:
        """The edit of a redacted file, as an edit of the real one."""
        real = self._real.get(path)
        if real is None or real == self.files[path]:
            return edited
        shown, kept = lines_of(self.files[path]), lines_of(real)
        lines: dict[str, str] = {}
        bindings = Bindings()
        for tag, start, end, real_start, real_end in SequenceMatcher(None, shown, kept).get_opcodes():
            hidden, plain = shown[start:end], kept[real_start:real_end]
            if tag != "equal" and len(hidden) != len(plain):
                hidden, plain = ["".join(hidden)], ["".join(plain)]
            for one, other in zip(hidden, plain, strict=True):
                if one != other and has_placeholder(one):
                    lines[one] = other
                    bindings.matches(one, other)

        def restore(text: str) -> str:
            return bindings.restore("".join(lines.get(line, line) for line in lines_of(text)))

        if restore(self.files[path]) != real:
            name = os.path.relpath(path, self.folder)
            raise UnusableCandidate(
                f"The secrets in {name} cannot be put back after an edit. Change another file."
            )
        return restore(edited)

    def _redacted(self, path: str, text: str) -> str:
        return self.redactor.source(text, language_of(path))

    def _add(self, name: str, seen_in: str | None = None) -> None:
        with suppress(AgentReplayError, OSError):
            path = inside(self.folder, name)
            if path in self._real or not os.path.isfile(path):
                return
            if os.path.getsize(path) > self._room:
                self.left_out.append(os.path.relpath(path, self.folder))
                return
            text = as_text(content(path) or b"")
            is_quoted = seen_in is None or any(
                len(words) > 8 and words in seen_in for words in _phrases(text)
            )
            if is_quoted and "\0" not in text:
                self._real[path] = text
                self._room -= len(text)

    def _add_prompts(self, run: Run) -> None:
        """A file that the code names is shown only if the run itself sent its words to a model."""
        inputs = [
            step.input for step in run.steps if step.kind == Kind.MODEL and isinstance(step.input, list)
        ]
        sent = str(list({id(message): message for messages in inputs for message in messages[:2]}.values()))
        for path, text in list(self._real.items()):
            for name in dict.fromkeys(_PROMPT_FILE.findall(text)):
                self._add(name, sent)
                self._add(os.path.join(os.path.dirname(path), name), sent)


def _phrases(text: str) -> list[str]:
    return [phrase.strip() for phrase in re.split(r"""[\n{}"':=]""", text)[:200] if " " in phrase.strip()]


def _redactor(folder: str, recorded: list[RecordedSource]) -> Redactor:
    """It also knows the secrets that the recorder found in the source only by seeing them used."""
    redactor = Redactor(config.redaction_patterns(), _PAST_THE_RECORDING)
    redactor.learn_environment(os.environ)
    with suppress(OSError):
        redactor.data(content(os.path.join(folder, ".env")) or b"")
    for source in recorded:
        for old in filter(has_placeholder, source.recorded.splitlines()):
            start = PLACEHOLDER.split(old)[0].strip()
            for line in (source.today or "").splitlines() if start else ():
                if start in line and (bindings := Bindings()).matches(old.strip(), line.strip()):
                    for found in PLACEHOLDER.finditer(old):
                        redactor.learn_environment({"SECRET": bindings.restore(found[0])})
    return redactor
