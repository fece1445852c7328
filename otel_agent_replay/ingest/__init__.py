"""Turns spans and session logs into runs."""
