"""Segments: the immutable Parquet files that hold spans, runs, steps and messages."""
