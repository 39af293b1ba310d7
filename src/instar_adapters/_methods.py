"""A method of `Instar` or of an area, read as the declaration of an operation.

Its signature gives the parameters, with their types, bounds and defaults, and its docstring says
what they mean. `Api.expose` makes a route of that, and the command line's `command` a command.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, get_type_hints

from msgspec import NODEFAULT, Struct

from instar_adapters.instar import Instar

AsyncMethod: TypeAlias = Callable[..., Awaitable[Any]]
"""A method as its class has it, such as `TopicsArea.pin`."""


class Parameter(Struct, frozen=True):
    """A method's parameter. Its `meaning` is its entry under `Args`, or empty."""

    name: str
    type: Any
    default: Any
    meaning: str

    @property
    def is_required(self) -> bool:
        return self.default is NODEFAULT


class Method:
    """What a method takes and gives, and the way to call it on an instance."""

    def __init__(self, function: AsyncMethod) -> None:
        owner, self.name = function.__qualname__.split(".")
        self._owner = function.__globals__[owner]
        paragraphs = (inspect.getdoc(function) or "").split("\n\n")
        self.description = "\n\n".join(p for p in paragraphs if not re.match(r"\w+:\n", p))
        """The docstring, without sections such as `Args`."""
        types, meanings = get_type_hints(function, include_extras=True), _meanings(paragraphs)
        self.gives = types["return"]
        _, *parameters = inspect.signature(function).parameters.values()
        self.parameters = [
            Parameter(
                each.name,
                types[each.name],
                NODEFAULT if each.default is each.empty else each.default,
                meanings.get(each.name, ""),
            )
            for each in parameters
        ]

    async def call(self, instar: Instar, arguments: Mapping[str, Any]) -> Any:
        owner = next(x for x in (instar, *vars(instar).values()) if isinstance(x, self._owner))
        return await getattr(owner, self.name)(**arguments)


def _meanings(paragraphs: list[str]) -> dict[str, str]:
    """The entries under `Args`, by parameter. One entry may name several."""
    section = next((p for p in paragraphs if p.startswith("Args:\n")), "")
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", section)[1:])
    pairs = (entry.split(": ", 1) for entry in entries)
    return {name: meaning for names, meaning in pairs for name in names.split(", ")}
