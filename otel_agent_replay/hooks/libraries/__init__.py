"""Hooks for agent frameworks and other libraries, a file for each."""
