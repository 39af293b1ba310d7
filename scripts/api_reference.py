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

These are the calls that most programs make. Each feature's page lists its others, and `help()` on
any call gives its whole docstring. `Instar` is in `instar_adapters`.

These arguments mean the same in every call:

- `topic`: The id of a [topic](topics.md) or a scope. A listing that is given none covers them all.
- `scopes`: The topic's [scopes](scopes.md), whose items count beside its own.
- `ref_id`, `draft_id`, `call_id`, `commitment_id`: An id, as the call that lists them gives it.
- `by`: Who acts, for the history. You vouch for them.
- `by_operator`: Records the change as the operator's word, and not a user's.
- `metadata`: Your own JSON, which comes back with a stored draft and its notices.

Any call raises `UsageError` for a bad argument, `NotFound` for an unknown id, `FeatureOff` if its
area is off, and `StoreError` if the store fails.
"""
# The arguments and errors that the introduction explains, for every call.
SHARED = {
    *("topic", "scopes", "ref_id", "draft_id", "call_id", "commitment_id"),
    *("by", "by_operator", "metadata", "UsageError", "NotFound", "FeatureOff"),
}
# A field's type is shown only if it names something else.
PLAIN_TYPES = {"Any", "None", "bool", "dict", "float", "int", "str", "tuple"}

EXPORTS = "These names are public, as are those on the other pages. Others may change at any time."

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
    "The review gate": [
        ("instar.org.", f"{AREAS}.org.OrgArea", "drafts release drop add_reviewer")
    ],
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


def entries(section):
    """The names and text of each entry under `Args` or `Raises`, but for those that are shared."""
    for entry in re.split(r"\n(?=    \S)", section):
        listed, text = one_line(entry).split(": ", 1)
        if names := [f"`{name}`" for name in listed.split(", ") if name not in SHARED]:
            yield ", ".join(names), text


def described(docstring):
    """Google's style, in which one entry of `Args` may name several."""
    for paragraph in docstring.split("\n\n"):
        heading, _, body = paragraph.partition(":\n")
        if heading == "Args":
            yield "\n".join(f"- {names}: {text}" for names, text in entries(body))
        elif heading == "Raises":
            yield "\\\n".join(f"**Raises** {names}: {text}" for names, text in entries(body))
        elif heading in ("Returns", "Yields"):
            yield f"**{heading}:** {one_line(body)}"
        else:
            yield paragraph


def label(field):
    is_plain = set(re.findall(r"\w+", str(field.annotation))) <= PLAIN_TYPES
    return f"`{field.name}`" if is_plain else f"`{field.name}` (`{field.annotation}`)"


def fields(struct):
    """A line of the fields that need no explanation, then a line for each of the others."""
    found = [each for each in struct.members.values() if each.is_attribute and each.annotation]
    if bare := [label(field) for field in found if not field.docstring]:
        yield f"- {', '.join(bare)}"
    for field in found:
        if field.docstring:
            yield f"- {label(field)}: {one_line(field.docstring.value)}"


def errors(source):
    yield "| Error | Base | Meaning |\n|---|---|---|"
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
    for package in ("instar_adapters", "instar_proto"):
        for module in public_modules(source[package]):
            if names := ", ".join(f"`{name}`" for name in module.exports or ()):
                yield f"- `{module.path}`: {names}"


def render(source):
    parts = [INTRODUCTION.strip()]
    for section in CALLS:
        parts.append(f"## {section}")
        for name, function in calls_of(section, source):
            parts += [f"### {name}", f"```text\n{signature(name, function)}\n```"]
            parts += filter(None, described(function.docstring.value))
    parts.append("## Results")
    for path in RESULTS:
        module, _, name = path.rpartition(".")
        parts += [f"### {name}", f"In `{module}`. {source[path].docstring.value}"]
        parts.append("\n".join(fields(source[path])))
    parts += ["## Errors", "Import these from `instar_proto`, unless a path is given."]
    parts += ["\n".join(errors(source)), "## Exported names", EXPORTS]
    return "\n\n".join([*parts, "\n".join(exported(source))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(load()), encoding="utf-8")
