"""Hooks for database drivers.

A driver that only has a `connect` function needs just a row in `install.LIBRARY_HOOKS`. Any other has a file
here, which is imported when the driver is.
"""
