"""Exports and checks the audit log."""
