"""Exports a run as an incident note, test cases or generated checks, for a QA engineer's tools."""
