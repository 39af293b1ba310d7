"""What `instar-proto doctor` is made of."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    """A line of `instar-proto doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None
