"""The interface to wherever runs are kept: this machine's store, or a collector."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Protocol

from ..model.run import Run
from ..model.span import Span
from ..model.verdict import VerdictKind
from .loaded_run import LoadedRun

if TYPE_CHECKING:
    from ..model.experiment import Experiment
    from ..store.query.results import Parameters, QueryResult
    from ..store.query.search import Conditions
    from .import_batches import ImportResult, SizedSpans


class Backend(Protocol):
    """Reads and adds runs. `admin.backend.AdminBackend` extends it with retention and the audit log.

    A backend keeps nothing open between calls, so each call sees the latest runs and threads may share one.
    Both backends inherit the methods for experiments, which are stored as spans and read with SQL.
    """

    @property
    def home(self) -> str | None:
        """The local store's folder, or None for a collector."""

    @property
    def location(self) -> str:
        """The folder, bucket or URL to name in a message."""

    def find_run(self, name: str) -> LoadedRun | None:
        """Return the run that an id, a prefix or `last` names, or None. An ambiguous name is an error."""

    def find_fresh_run(self, name: str) -> LoadedRun | None:
        """Return a run that was just recorded, if there is a faster way to it than `find_run`.

        None does not mean that the run is missing: call `find_run` next.
        """

    def list_runs(self, conditions: "Conditions") -> list[Run]:
        """Return the matching runs, newest first and without their steps."""

    def query(self, sql: str, parameters: "Parameters" = None) -> "QueryResult":
        """Run DuckDB SQL over the views."""

    def ids_to_complete(self, limit: int) -> list[str]:
        """Return the newest runs' ids for shell completion, or none if that would need the network."""

    def has_history(self, *, for_file: bool) -> bool:
        """True if it can be asked for the runs and attempts that came before a run.

        `for_file` says that the run was read from a file. A collector is told nothing about a local file.
        """

    def erased_among(self, trace_ids: list[str]) -> set[str]:
        """Return those of the traces that were deleted or have expired."""

    def import_spans(self, chunks: Iterable["SizedSpans"], trace_ids: Collection[str]) -> "ImportResult":
        """Store spans that were read from files. They are redacted, and they trigger no alerts.

        `trace_ids` are the ids of their traces. It may start empty, and fill up as `chunks` is consumed.
        """

    def add_spans(self, spans: list[Span]) -> None:
        """Store a run that this process has built, such as the fork of a session log."""

    def add_attempt(self, path: str, trace_id: str) -> None:
        """Store the replay or fork in a spool file that lies outside the store. The file is left in place."""

    def add_annotation(self, span: Span) -> bool:
        """Add an annotation span to its stored run, and return whether it was kept.

        A collector drops an annotation on a run that its own machine recorded.
        """

    def add_experiment(self, experiment: "Experiment") -> None:
        """Store an experiment, redacted. The pairs that were stored before are kept, so give only new ones.

        A pair replaces an earlier one of the same run.
        """
        from .experiment_spans import experiment_spans

        self.add_spans(experiment_spans(experiment))

    def find_experiment(self, name: str) -> "Experiment | None":
        """Return the experiment that an id, a prefix or `last` names, or None. Its pairs are worst first."""
        from ..store.query.experiments import find_experiment

        return find_experiment(self.query, name)

    def list_experiments(self) -> "list[Experiment]":
        """Return the experiments, newest first and without their pairs."""
        from ..store.query.experiments import list_experiments

        return list_experiments(self.query)

    def record_verdict(
        self, origin: Run, replay_trace_id: str, verdict: VerdictKind, *, for_file: bool
    ) -> None:
        """Count a replay of `origin` in the pass rate. `for_file` says that `origin` was read from a file."""
