"""OTLP's signals. This module imports no protobuf, so the store can name them without loading it."""

from ...model.terms import Term


class OtlpSignal(Term):
    """The kinds of telemetry that we read and store."""

    TRACES = "traces"
    LOGS = "logs"
