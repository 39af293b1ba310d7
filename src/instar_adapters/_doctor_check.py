"""The result of one of `instar-proto doctor`'s checks."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    """A line of `instar-proto doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None
