"""Makes trace and span ids from the operating system, so that they do not repeat after `random.seed`."""

import os

_urandom = os.urandom  # bound before the hooks replace it, so that ids are never recorded or replayed


def new_trace_id() -> str:
    return _urandom(16).hex()


def new_span_id() -> str:
    return _urandom(8).hex()
