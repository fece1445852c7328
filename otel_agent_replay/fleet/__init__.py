"""Jobs on a Dask cluster. Its workers call the same functions as one process does."""
