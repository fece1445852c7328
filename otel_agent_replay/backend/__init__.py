"""Finds, loads and imports runs, in the local store or through a collector.

`protocol.Backend` is the interface, and `selection.open_backend()` returns the implementation that the
settings ask for. `loader` and `importer` add the handling of files on top of it.
"""
