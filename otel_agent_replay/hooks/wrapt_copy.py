"""The copy of wrapt that the hooks use. It is the only third-party package that they need.

Under a launcher from another environment, the launcher's copy is loaded as a private submodule. The agent's
own `import wrapt` then finds what it would without us: its own release, or none. wrapt allows this because
it imports its parts by relative names, and falls back on pure Python where its extension does not fit.
"""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import TYPE_CHECKING

from ..wire.handover import Handover, wrapt_file

__all__ = ["wrapt"]


def _load() -> ModuleType:
    handover = Handover.received()
    if handover is None or handover.wrapt in ("", wrapt_file()):
        return import_module("wrapt")
    spec = spec_from_file_location(f"{__package__}.wrapt", handover.wrapt)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import wrapt
else:
    wrapt = _load()
