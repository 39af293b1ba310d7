"""A program written against a release keeps working: what it could use is still there."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import pytest

from tests.release import surface

PINS = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
each_pin = pytest.mark.parametrize("pin", PINS.values(), ids=list(PINS))

# Defaults that gave wrong results. The manual's upgrade notes give the reason for each.
CORRECTED_DEFAULTS = {
    "TopicSettings.max_per_section",
    "brief.most",
    *(f"Policy.max_{name}" for name in ("running", "background", "waiting", "wait")),
    *(f"RoutingSettings.max_{name}" for name in ("running", "waiting", "wait")),
}


def call_breaks(where, old, new):
    """Every call that the old parameters took must mean the same to the new."""
    now = {name: (index, kind, default) for index, (name, kind, default) in enumerate(new)}
    for index, (name, kind, default) in enumerate(old):
        if name not in now:
            yield f"{where} lost {name}"
            continue
        new_index, new_kind, new_default = now.pop(name)
        if kind in POSITIONAL and (new_index != index or new_kind not in POSITIONAL):
            yield f"{where}: {name} moved"
        is_corrected = f"{where.rpartition('.')[2]}.{name}" in CORRECTED_DEFAULTS
        if default not in ("required", new_default) and not is_corrected:
            yield f"{where}: the default of {name} was {default}, and is {new_default}"
    for name, (_, kind, default) in now.items():
        if default == "required" and not kind.startswith("VAR_"):
            yield f"{where} now requires {name}"


def breaks(where, old, value):
    new = {} if inspect.ismodule(value) else surface.describe(value)
    if old.get("parameters") is not None:
        yield from call_breaks(where, old["parameters"], new.get("parameters") or [])
    for fixed in ("async", "kind"):
        if fixed in old and old[fixed] != new.get(fixed):
            yield f"{where} changed its {fixed}"
    if lost := set(old.get("json", ())) - set(new.get("json", ())):
        yield f"{where} lost the JSON keys {lost}"
    if "abstract" in old and (added := set(new.get("abstract", ())) - set(old["abstract"])):
        yield f"{where}'s subclasses must now write {added}"
    for name, member in old.get("members", {}).items():
        if hasattr(value, name):
            yield from breaks(f"{where}.{name}", member, getattr(value, name))
        elif name not in new.get("members", {}):
            yield f"{where}.{name} is gone"


def input_breaks(where, old, new):
    yield from (f"{where} lost {name}" for name in old.keys() - new.keys())
    yield from (f"{where} now requires {name}" for name in new if new[name] and not old.get(name))


@each_pin
def test_exports_and_signatures(pin):
    found = [
        problem
        for module, names in pin["exports"].items()
        for problem in breaks(module, {"members": names}, import_module(module))
    ]
    assert found == []


@each_pin
def test_commands_and_flags(pin):
    assert {path.split()[0] for path in pin["commands"]} <= set(surface.commands())
    now = surface.command_line(surface.commands())
    for path, old in pin["commands"].items():
        assert list(input_breaks(path, old["flags"], now[path]["flags"])) == []
        arguments = [dict(enumerate(each["arguments"])) for each in (old, now[path])]
        assert list(input_breaks(path, *arguments)) == []


@each_pin
def test_settings(pin):
    assert set(pin["settings"]) - set(surface.settings()) == set()


@each_pin
def test_routes(pin):
    now = surface.routes()
    served = {route.rpartition(" ")[2] for route in now}
    for route, old in pin["routes"].items():
        assert route in (now if old else served)
        if old:
            assert list(input_breaks(route, old["takes"], now[route]["takes"])) == []
            for status, keys in old["gives"].items():
                assert keys.keys() <= now[route]["gives"][status].keys(), route


def test_a_break_is_noticed():
    def released(topic, text, *, sender=None): ...
    def wider(topic, text, at=None, *, sender=None, scopes=()): ...
    def swapped(text, topic, *, sender=None): ...
    def stricter(topic, text, *, sender): ...
    def narrower(topic, text): ...

    old = surface.describe(released)
    found = [len(list(breaks("f", old, new))) for new in (wider, swapped, stricter, narrower)]
    assert found == [0, 2, 1, 1]
