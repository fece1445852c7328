"""Sends the spool to a collector."""
