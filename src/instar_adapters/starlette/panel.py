"""Declaring a panel of the page.

    @panel("Commitments", "beacon.html")
    async def commitments(instar: Instar) -> Context:
        return {"commitments": ...}

One that also takes `topic` is shown on each topic's page instead of the front page. To stay out
of sight, a panel returns None or raises `FeatureOff`.
"""

from collections.abc import Awaitable, Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct

Context: TypeAlias = Mapping[str, Any] | None
Load: TypeAlias = Callable[..., Awaitable[Context]]


class Panel(Struct, frozen=True):
    title: str
    template: str | Path
    """The path of a Jinja template, or the name of one of ours."""
    order: int
    load: Load

    @property
    def takes(self) -> set[str]:
        return set(signature(self.load).parameters)


def panel(title: str, template: str | Path, *, order: int = 50) -> Callable[[Load], Panel]:
    return lambda load: Panel(title, template, order, load)
