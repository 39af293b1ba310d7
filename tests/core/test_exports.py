"""The exported names, which docs/api.md lists."""

import ast
import inspect
import re
from importlib import import_module

from tests.support.manual import ROOT

SOURCE = ROOT / "src"


def modules_in(package):
    paths = sorted((SOURCE / package).rglob("*.py"))
    names = (".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in paths)
    return {name.removesuffix(".__init__"): path for name, path in zip(names, paths, strict=True)}


def is_private(module):
    return any(part.startswith("_") for part in module.split("."))


def exports():
    for module, path in (modules_in("instar_proto") | modules_in("instar_adapters")).items():
        if not (is_private(module) or ".internal" in module):
            for listed in re.findall(r"(?ms)^__all__ = (\[.*?\])", path.read_text()):
                yield from ((module, name) for name in ast.literal_eval(listed))


def test_every_exported_class_and_function_has_a_docstring():
    values = {(module, name): getattr(import_module(module), name) for module, name in exports()}
    defined = {k: v for k, v in values.items() if inspect.isclass(v) or inspect.isfunction(v)}
    assert [name for name, value in defined.items() if not value.__doc__] == []
