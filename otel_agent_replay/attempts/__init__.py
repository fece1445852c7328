"""Runs one replay of a recording, and reports what happened."""
