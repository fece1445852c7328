"""Prints runs, verdicts and query results for a terminal."""
