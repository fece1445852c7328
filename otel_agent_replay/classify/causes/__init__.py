"""The root-cause detectors. Each is a pure function of a run's facts and its main symptom."""
