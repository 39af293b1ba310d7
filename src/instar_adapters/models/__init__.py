"""The doors, through which the router's attempts reach a model."""

from instar_adapters.anyio import Clock
from instar_adapters.models._door import CallableDoor, Door, ModelFunction
from instar_proto.internal.routing import DoorSettings

__all__: list[str] = []


def open_door(settings: DoorSettings, clock: Clock, function: ModelFunction | None = None) -> Door:
    """The door for settings from `RoutingSettings.door`. Nothing is connected or started yet."""
    # A kind is imported only when it is used, as httpx is slow to load.
    if settings.kind in ("openai", "anthropic"):
        from instar_adapters.models._apis import API_DOORS

        return API_DOORS[settings.kind](settings, clock)
    if settings.kind in ("claude-code", "codex-cli", "program"):
        from instar_adapters.models._programs import PROGRAM_DOORS

        return PROGRAM_DOORS[settings.kind](settings, clock)
    return CallableDoor(settings, clock, function)
