"""What `lint-imports` does not see: a circle through a package's own `__init__`."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_is_in_an_import_circle():
    graph = grimp.build_graph("otel_agent_replay", "agent_replay_collector", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError, which names the circle
    assert order.index("otel_agent_replay.model.run") < order.index("otel_agent_replay.cli.commands.ls")
