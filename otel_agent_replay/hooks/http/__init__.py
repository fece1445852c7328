"""Hooks for HTTP, below the model SDKs. Each client library has a file, and reports to an `Exchange`."""
