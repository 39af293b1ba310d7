"""The source's layout: its modules import one way, and are where the manual says."""

import ast
import re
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


def test_the_architecture_page_names_files_that_exist():
    table = (SOURCE.parent / "docs/architecture.md").read_text().partition("## The packages")[0]
    missing = []
    for row in table.splitlines():
        folders = ["", "instar_proto/", *re.findall(r"[Ii]n `(\S+/)`,", row)]
        for name in re.findall(r"`(\S+(?:\.py|/))`", row):
            places = (SOURCE / start / folder / name for folder in folders for start in folders[:2])
            missing += [] if any(place.exists() for place in places) else [name]
    assert "`_turn/reply.py`" in table and missing == []
