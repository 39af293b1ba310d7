"""Write docs/api.md from the docstrings: `python scripts/api_reference.py`."""

import re
import textwrap
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"

INTRODUCTION = """\
# API reference

<!-- Written by scripts/api_reference.py from the docstrings. Change those, and run it again. -->

These are the calls that most programs make; each feature's page lists its others. `Instar` is in
`instar_adapters`. A `topic` is a conversation's id, and a `ref` is an item. Any call that uses the
store may raise `StoreError`, and one whose area is off `FeatureOff`.
"""

EXPORTS = "These, and what the other pages show, are public. All else may change in any release."

INSTAR = "instar_adapters.instar.Instar"
AREAS = "instar_adapters.areas"
# For each section: what a user writes before a name, where it is defined, and the names.
CALLS = {
    "Starting": [("Instar.", INSTAR, "open"), ("", "instar_proto.message", "topic_for")],
    "A turn": [("instar.", INSTAR, "reply receive review sent briefing edited deleted")],
    "Items": [
        (
            "instar.topics.",
            f"{AREAS}.topics.TopicsArea",
            "refs search record confirm retract pin disputes check caught_up",
        )
    ],
    "Tools and permissions": [
        ("instar.", "instar_adapters._tools.Toolbox", "tool"),
        ("instar.", f"{AREAS}.tools.ToolsArea", "check_action"),
        ("instar.tools.", f"{AREAS}.tools.ToolsArea", "waiting approve refuse"),
        ("instar.", f"{AREAS}.permissions.PermissionsArea", "authorize"),
        ("instar.permissions.", f"{AREAS}.permissions.PermissionsArea", "grant"),
    ],
    "Stopped drafts": [("instar.org.", f"{AREAS}.org.OrgArea", "drafts release drop add_reviewer")],
    "Promises": [
        ("instar.beacon.", f"{AREAS}.beacon.BeaconArea", "promise commitments deliver withdraw")
    ],
    "Chats": [("instar.chats.", f"{AREAS}.chats.ChatsArea", "answer_with send")],
    "Forgetting": [("instar.", INSTAR, "forget export_person forget_person")],
    "Hosting the core": [
        ("host.", "instar_proto.runtime.Host", "start poll accept close"),
        ("request.", "instar_proto.runtime.Request", "finish fail"),
    ],
}
RESULTS = [
    *(f"instar_proto.conversation.{name}" for name in ("Turn", "Inbound", "Review", "TurnContext")),
    "instar_proto.conversation.ActionVerdict",
    "instar_proto.topics.ArcVerdict",
    "instar_proto.topics.views.RefView",
    "instar_proto.machine.Notice",
]
OTHER_ERRORS = [
    "instar_adapters.chat.ChatError",
    "instar_adapters.integrations.pydantic_ai.Stopped",
]


def load():
    loader = griffe.GriffeLoader(search_paths=[ROOT / "src"], allow_inspection=False)
    for package in ("instar_proto", "instar_adapters"):
        loader.load(package)
    return loader.modules_collection


def calls_of(section, source):
    for prefix, owner, names in CALLS[section]:
        for name in names.split():
            yield prefix + name, source[f"{owner}.{name}"]


def parameters(function):
    return [each for each in function.parameters if each.name not in ("self", "cls")]


def signature(name, function):
    parts = []
    for each in parameters(function):
        if each.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if each.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{each.name}")
        else:
            constant = function.module.attributes.get(str(each.default))
            default = constant.value if constant else each.default
            parts.append(each.name if default is None else f"{each.name}={default}")
    line = f"{name}({', '.join(parts)})"
    if "Yields:" in function.docstring.value:
        line = f"async with {line} as instar"
    else:
        result = str(function.returns).replace("views.", "")
        line = f"{'await ' * ('async' in function.labels)}{line}\0->\0{result}"
    # The NULs keep the result's type on the line of the closing bracket.
    lines = textwrap.wrap(line, 96, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(lines).replace("\0", " ")


def one_line(text):
    return " ".join(text.split())


def described(docstring):
    """Google's style, in which one entry of `Args` may name several."""
    for paragraph in docstring.split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        entries = [one_line(entry) for entry in re.split(r"\n(?=    \S)", body)]
        if heading == "Args":
            pairs = (entry.split(": ", 1) for entry in entries)
            yield "\n".join(f"- `{names.replace(', ', '`, `')}`: {text}" for names, text in pairs)
        elif heading == "Raises":
            errors = (re.sub(r"^(\w+):", r"`\1`:", entry) for entry in entries)
            yield "\\\n".join(f"**Raises** {error}" for error in errors)
        elif heading in ("Returns", "Yields"):
            yield f"**{heading}:** {one_line(body)}"
        else:
            yield paragraph


def fields(struct):
    yield "| Field | Type | |\n|---|---|---|"
    for name, field in struct.members.items():
        if field.is_attribute and field.annotation is not None:
            kind = str(field.annotation).replace("|", r"\|")
            text = one_line(field.docstring.value) if field.docstring else ""
            yield f"| `{name}` | `{kind}` | {text} |"


def errors(source):
    yield "| Error | Is a | |\n|---|---|---|"
    ours = source["instar_proto.errors"].classes
    for name, error in (ours | {path: source[path] for path in OTHER_ERRORS}).items():
        bases = ", ".join(f"`{base}`" for base in error.bases)
        yield f"| `{name}` | {bases} | {one_line(error.docstring.value)} |"


def public_modules(module):
    yield module
    for name, member in sorted(module.members.items()):
        if not (member.is_alias or name.startswith("_") or name == "internal") and member.is_module:
            yield from public_modules(member)


def exported(source):
    yield "| Module | Exports |\n|---|---|"
    for package in ("instar_adapters", "instar_proto"):
        for module in public_modules(source[package]):
            if names := ", ".join(f"`{name}`" for name in module.exports or ()):
                yield f"| `{module.path}` | {names} |"


def render(source):
    parts = [INTRODUCTION.strip()]
    for section in CALLS:
        parts.append(f"## {section}")
        for name, function in calls_of(section, source):
            parts += [f"### {name}", f"```text\n{signature(name, function)}\n```"]
            parts += described(function.docstring.value)
    parts.append("## Results")
    for path in RESULTS:
        module, _, name = path.rpartition(".")
        parts += [f"### {name}", f"In `{module}`. {source[path].docstring.value}"]
        parts.append("\n".join(fields(source[path])))
    parts += ["## Errors", "Those with a bare name are in `instar_proto`."]
    parts += ["\n".join(errors(source)), "## Exported names", EXPORTS]
    return "\n\n".join([*parts, "\n".join(exported(source))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(load()), encoding="utf-8")
