"""Runs `classify`: applies the rules, compares with earlier runs, and can ask a model to judge."""
