"""What the async faces of all areas share."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from instar_adapters.instar import Instar


class Check(Struct, frozen=True):
    """A line of `instar-proto doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None


class Area:
    """`Instar` calls the underscored methods, in the order in which they stand here."""

    def __init__(self, instar: "Instar") -> None:
        self._instar = instar
        self._driver = instar.driver
        self._config = instar.config

    def _install(self) -> None:
        """Register task handlers, and raise `ConfigError` for what cannot work. No store yet."""

    async def _start(self) -> None:
        """The store is open. A one-off command is no worker: see `Driver.is_worker`."""

    async def _checks(self) -> list[Check]:
        return []

    async def _stop(self) -> None:
        """Shielded from cancellation, so it must be bounded. Tasks still run."""
