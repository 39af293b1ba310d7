"""All the I/O: the driver, stores, model doors, chat platforms, HTTP and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from instar_adapters._tools import NotRun
    from instar_adapters.config import Config
    from instar_adapters.instar import Instar


__all__ = ["Config", "Instar", "NotRun"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `instar-proto --help` imports almost nothing.
    if name in __all__:
        module = "_tools" if name == "NotRun" else name.lower()
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
