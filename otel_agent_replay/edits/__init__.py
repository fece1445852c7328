"""Reads source code, patches and git history."""
