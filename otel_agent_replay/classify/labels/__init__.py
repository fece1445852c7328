"""The label detectors. Each is a pure function from a run's facts to findings."""
