"""Compaction, rebuilding, copying and erasure."""
