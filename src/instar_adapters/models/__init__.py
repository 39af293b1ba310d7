"""The doors. Each makes one attempt at a time and decides nothing; each is imported when used."""

from instar_adapters.models._door import CallableDoor, Door, ModelFunction, open_door

__all__ = ["CallableDoor", "Door", "ModelFunction", "open_door"]
