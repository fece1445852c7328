"""Finds, loads and imports runs, in the local store or through a collector."""
