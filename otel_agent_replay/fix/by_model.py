"""Has a model propose each candidate."""

from ..llm.client import ChatModel
from ..model.verdict import Verdict
from . import brief, replies
from .candidate import Candidate, UnusableCandidate, as_bytes, as_text
from .shown_files import ShownFiles


class ModelFixer:
    def __init__(self, model: ChatModel, failure: str, shown: ShownFiles) -> None:
        self._model, self._shown = model, shown
        self._turns = [failure]

    def propose(self) -> Candidate:
        turns = [turn.encode(errors="replace").decode() for turn in self._turns]
        answer = self._model.ask(f"{brief.TASK}\n\n{replies.FORM}", turns)
        self._turns.append(answer.text.strip() or "(nothing)")
        if answer.is_cut:
            raise UnusableCandidate("The reply was cut off at the limit on tokens. Give a short diff.")
        changes = replies.edits(answer.text, self._shown.folder, self._shown.files)
        return Candidate(
            {
                path: data and as_bytes(self._shown.restored(path, as_text(data)))
                for path, data in changes.items()
            }
        )

    def hear(self, verdict: Verdict, patch: str) -> None:
        self._turns.append(
            f"That did not pass:\n\n{brief.outcome(verdict, self._shown)}\n\n"
            f"It was not kept, so today's source is as first shown. {replies.FORM}"
        )
