"""The layers are held by import-linter. This holds the modules within each layer."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("paddlecnn", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its error names the circle.
    assert order.index("paddlecnn.errors") < order.index("paddlecnn.training.trainer")
