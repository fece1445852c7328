"""Makes trace and span ids from the operating system, so that they do not repeat after `random.seed`."""

import posix

_urandom = posix.urandom  # the function behind `os.urandom`, which may be hooked or mocked


def new_trace_id() -> str:
    return _urandom(16).hex()


def new_span_id() -> str:
    return _urandom(8).hex()
