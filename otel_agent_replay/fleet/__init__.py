"""Runs `compact` and `verify` on a Dask cluster, whose workers call the same functions as a local run."""
