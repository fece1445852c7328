"""Replay of runs that were rebuilt from third-party tracing, which holds messages and not bytes."""
