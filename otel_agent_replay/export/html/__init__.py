"""Exports a run, or the comparison of two, as a self-contained HTML page."""
