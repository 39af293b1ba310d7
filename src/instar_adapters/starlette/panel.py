"""Declaring a panel of the page.

    @panel("Commitments", Path("commitments.html"))
    async def commitments(instar: Instar) -> Context:
        return {"commitments": ...}

One that also takes `topic` is shown on each topic's page instead of the front page. To stay out
of sight, a panel returns None or raises `FeatureOff`.
"""

from collections.abc import Awaitable, Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Context: TypeAlias = Mapping[str, Any] | None
Load: TypeAlias = Callable[..., Awaitable[Context]]
Place: TypeAlias = Literal["attention", "main", "side"]


class Panel(Struct, frozen=True):
    """A box on the page: a heading, a template, and the function that gives its variables."""

    title: str
    template: str | Path
    """The path of a Jinja template, or the name of one of ours."""
    order: int
    load: Load
    place: Place = "main"
    is_everywhere: bool = False
    """Whether it is on each topic's page and also on the front page, where `topic` is None."""

    @property
    def slug(self) -> str:
        """Its name in an address: `dashboard?panel=SLUG` shows it alone."""
        return "-".join(self.title.lower().split())

    @property
    def takes(self) -> set[str]:
        return set(signature(self.load).parameters)


def panel(
    title: str, template: str | Path, *, order: int = 50, place: Place = "main"
) -> Callable[[Load], Panel]:
    """Declare a panel, for the `panels` of a `Service`.

    Args:
        title: Its heading.
        template: The path of its Jinja template.
        order: Lower ones come first.
        place: `attention` is for what needs a person, at the top; `side` is a narrow column.

    Returns:
        A decorator for an async function that gives the template's variables.
    """
    return lambda load: Panel(title, template, order, load, place)
