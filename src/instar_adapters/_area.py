"""The base of the areas, such as `instar.topics`. Each is given what it needs, not the `Instar`."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Literal, TypeVar

from msgspec import Struct, field

from instar_adapters.anyio import Driver
from instar_adapters.config import Config
from instar_proto.errors import UsageError
from instar_proto.machine import Logged


class Check(Struct, frozen=True):
    """A line of `instar-proto doctor`."""

    name: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None


class Stages(Struct, frozen=True):
    """An area's hooks for starting and stopping, which `Instar` calls in this order."""

    install: Callable[[], None]
    start: Callable[[], Awaitable[None]]
    checks: Callable[[], Awaitable[list[Check]]]
    stop: Callable[[], Awaitable[None]]


class Wiring(Struct, frozen=True):
    """What every area is built with. Each adds its `Stages`, to keep them out of its methods."""

    config: Config
    driver: Driver
    stages: list[Stages] = field(default_factory=list)


class Area:
    """The base of `instar.topics`, `instar.org` and the like."""

    _section: ClassVar[str] = ""
    """The name of its `AreaSpec`, if it can be off."""

    def __init__(self, wiring: Wiring) -> None:
        self._driver = wiring.driver
        self._config = wiring.config
        wiring.stages.append(Stages(self._install, self._start, self._checks, self._stop))

    def require_on(self) -> None:
        """Raise `FeatureOff`, saying how to turn this area on, if it is off."""
        self._driver.assembly.require_on(self._section)

    def _install(self) -> None:
        """Register task handlers, and raise `ConfigError` for what cannot work. No store yet."""

    async def _start(self) -> None:
        """Begin work, once the store is open. In a one-off command, `Driver.is_worker` is false."""

    async def _checks(self) -> list[Check]:
        """Give this area's lines for `instar-proto doctor`."""
        return []

    async def _stop(self) -> None:
        """End work, while tasks still run. It cannot be cancelled, so it must be bounded."""


Row = TypeVar("Row", bound=Logged[Any])


def page_of(rows: list[Row], limit: int, after: int | None) -> list[Row]:
    """The first rows past the cursor `after`, or else the newest."""
    if limit < 1:
        raise UsageError("limit must be at least 1")
    return rows[-limit:] if after is None else [row for row in rows if row.seq > after][:limit]
