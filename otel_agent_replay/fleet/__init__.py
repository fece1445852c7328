"""Runs `compact`, `verify` and `experiment` on a Dask cluster, with the same functions as a local run."""
