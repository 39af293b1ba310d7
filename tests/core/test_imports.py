"""The packages' modules import one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"


def test_no_module_is_in_a_circle_of_imports_even_for_types_or_inside_a_function():
    paths = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE.rglob("*.py")
    }

    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in paths else node.module

    graph = {name: set(imported_by(path)) & paths.keys() for name, path in paths.items()}
    assert "instar_proto.flow" in graph["instar_proto._turn.reply"]
    TopologicalSorter(graph).prepare()  # Its error names the circle.
