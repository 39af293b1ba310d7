"""Describes the public surface of whichever instar-proto is importable.

`python -m tests.release.surface > tests/release/COMMIT.json` pins a release. A pin is never
rewritten.
"""

import enum
import inspect
import json
import pkgutil
import typing
from importlib import import_module

import msgspec
import typer

# Public without an `__all__` at the first release: the manual names them.
DOCUMENTED = [
    *(f"instar_proto.{name}" for name in ("machine", "flow", "records", "message", "errors")),
    *(f"instar_proto.questions.{name}" for name in ("alignment", "arccheck", "beacon", "hub")),
    *(
        f"instar_proto.questions.{n}"
        for n in ("confirmation", "extraction", "offline", "permission")
    ),
    *(f"instar_adapters.{name}" for name in ("blocking", "config", "instar", "starlette.panel")),
    *(f"instar_adapters.stores.{name}" for name in ("backup", "postgres", "suite")),
    *(f"instar_adapters.integrations.{n}" for n in ("langgraph", "openai_agents", "pydantic_ai")),
    *(f"instar_adapters.areas.{n}" for n in ("access", "base", "beacon", "chats", "hub", "models")),
    *(f"instar_adapters.areas.{n}" for n in ("notices", "org", "permissions", "tasks", "topics")),
    "instar_adapters.areas.tunnel",
]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("instar_")


def parameters(function):
    """Name, kind and default of each. A default that is not plain data shows only as present."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if type(value) in (str, int, float, bool, type(None)) else "default"

    return [[each.name, each.kind.name, default(each.default)] for each in listed]


def describe(value):
    if inspect.isclass(value) and is_ours(value):
        return describe_class(value)
    if inspect.isroutine(value):
        return {"parameters": parameters(value), "async": inspect.iscoroutinefunction(value)}
    if typing.get_origin(value) is typing.Literal:
        return {"members": {str(choice): {} for choice in typing.get_args(value)}}
    return {}


def describe_class(cls):
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    members = {
        name: describe(member) if inspect.isroutine(member := getattr(cls, name)) else {}
        for name in sorted(names)
        if not name.startswith("_")
    }
    described = {"members": members, "abstract": sorted(getattr(cls, "__abstractmethods__", ()))}
    # An area's face is reached through `Instar`, and never made by a user.
    is_face = cls.__module__.startswith("instar_adapters.areas") and cls.__name__.endswith("Area")
    if not (is_face or issubclass(cls, enum.Enum)):
        described["parameters"] = parameters(cls)
    if issubclass(cls, msgspec.Struct):
        described["json"] = list(cls.__struct_encode_fields__)
    if isinstance(kind := getattr(cls, "kind", None), str):
        described["kind"] = kind
    return described


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    source = inspect.getsource(module)
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and not isinstance(value, typing.TypeVar)
        and name != "logger"
        and any(f"\n{start}" in source for start in starts(name))
    ]


def starts(name):
    return (
        f"class {name}(",
        f"class {name}:",
        f"def {name}(",
        f"async def {name}(",
        f"{name} =",
        f"{name}:",
    )


def exports():
    modules = {name: import_module(name) for name in DOCUMENTED}
    for package in map(import_module, ("instar_proto", "instar_adapters")):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in (package.__name__, *(each.name for each in found if "._" not in each.name)):
            if hasattr(module := import_module(name), "__all__"):
                modules[name] = module
    return {name: describe_module(module) for name, module in sorted(modules.items())}


def describe_module(module):
    values = {name: getattr(module, name) for name in sorted(public_names(module))}
    return {
        name: {"members": describe_module(value)} if inspect.ismodule(value) else describe(value)
        for name, value in values.items()
    }


def command_line(names):
    """Each command's arguments in order, and its flags."""
    found = {}

    def visit(path, command):
        found[path] = {
            "arguments": [p.required for p in command.params if p.param_type_name == "argument"],
            "flags": {
                flag: p.required
                for p in command.params
                if p.param_type_name == "option"
                for flag in (*p.opts, *p.secondary_opts)
            },
        }
        for name, inner in getattr(command, "commands", {}).items():
            visit(f"{path} {name}", inner)

    for name in names:
        file = "import_" if name == "import" else name.replace("-", "_")
        module = import_module(f"instar_adapters.cli.{file}")
        if isinstance(module.app, typer.Typer):
            visit(name, typer.main.get_command(module.app))
        else:  # The hook has argparse, which loads faster.
            actions = module._parser(name)._actions
            flags = {flag: each.required for each in actions for flag in each.option_strings}
            found[name] = {"arguments": [], "flags": flags}
    return found


def settings(info=None, prefix=""):
    """Every key that `instar.toml` takes."""
    info = info or msgspec.inspect.type_info(import_module("instar_adapters").Config)
    if isinstance(info, msgspec.inspect.StructType):
        for field in info.fields:
            yield prefix + field.encode_name
            yield from settings(field.type, f"{prefix}{field.encode_name}.")
    contents = [getattr(info, name) for name in ("value_type", "item_type") if hasattr(info, name)]
    for inner in (*getattr(info, "types", ()), *contents):
        yield from settings(inner, prefix)


def routes():
    """Each route's inputs, and whether they are required, and its reply's status and keys."""
    import anyio
    import httpx

    from instar_adapters import Instar
    from instar_adapters.starlette import Service

    async def fetch():
        async with Instar.open(":memory:") as instar:
            service = Service.around(instar)
            token = (await instar.access.credentials()).token
            transport = httpx.ASGITransport(service)
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
                reply = await http.get(
                    "/openapi.json", headers={"Authorization": f"Bearer {token}"}
                )
            return reply.json(), [route.path for route in service.routes]

    document, paths = anyio.run(fetch)

    def fields(part):
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return {name: name in schema.get("required", ()) for name in schema.get("properties", {})}

    found = {path: {} for path in paths if path not in document["paths"]}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            named = {p["name"]: p.get("required", False) for p in operation.get("parameters", ())}
            good = {s: fields(r) for s, r in operation["responses"].items() if s.startswith("2")}
            takes = named | fields(operation.get("requestBody", {}))
            found[f"{method.upper()} {path}"] = {"takes": takes, "gives": good}
    return found


def commands():
    return [
        name for group in import_module("instar_adapters.cli")._COMMANDS.values() for name in group
    ]


if __name__ == "__main__":
    surface = {
        "exports": exports(),
        "commands": command_line(commands()),
        "settings": dict.fromkeys(settings(), True),
        "routes": routes(),
    }
    parts = (
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in part.items())
        + "\n}"
        for title, part in surface.items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
