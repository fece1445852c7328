"""Hooks for database drivers, a file for each."""
