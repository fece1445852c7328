"""Examines a request that is about to go to a real model, for what it would read, change or cost there."""
