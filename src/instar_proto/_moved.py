"""Keeps a released module importable under its old name. Python asks this finder last."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_RENAMED = {
    "instar_adapters.cli.import_": "_import",
    "instar_proto.beacon.beacon": "machine",
    "instar_proto.beacon.book": "_commitments",
    "instar_proto.hub.hub": "machine",
    "instar_proto.org.desk": "machine",
    "instar_proto.org.gate": "flows",
    "instar_proto.org.wiring": "_spec",
    "instar_proto.permissions.grants": "machine",
    "instar_proto.routing.router": "machine",
    "instar_proto.sim.scenario": "steps",
    "instar_proto.topics.pending": "_confirmations",
    "instar_proto.topics.topic": "machine",
    "instar_proto.tunnel.agenda": "_step",
    "instar_proto.tunnel.custody": "_saving",
    "instar_proto.tunnel.tunnel": "machine",
}
"""All the others only gained an underscore."""


class MovedModules:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(("instar_proto.", "instar_adapters.")):
            return None
        package, _, old = name.rpartition(".")
        new = f"{package}.{_RENAMED.get(name, f'_{old}')}"
        if PathFinder.find_spec(new, path) is None:
            return None
        return ModuleSpec(name, self, loader_state=new)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own placeholder will do."""

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = import_module(placeholder.__spec__.loader_state)
