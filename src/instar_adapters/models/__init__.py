"""The doors. Each makes the attempts that the router gives it, and is imported when used."""

from instar_adapters.models._door import CallableDoor, Door, ModelFunction, open_door

__all__ = ["CallableDoor", "Door", "ModelFunction", "open_door"]
