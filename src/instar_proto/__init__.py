"""The sans-IO core: state machines, flows and classifiers. `instar_adapters` does the I/O."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from instar_proto.errors import (
    AnswerPending,
    ConfigError,
    DamagedData,
    FeatureOff,
    InstarError,
    NotFound,
    StateError,
    StoreError,
    StoreUnavailable,
    TaskFailed,
    TooLarge,
    UsageError,
)

if TYPE_CHECKING:
    from instar_proto.message import topic_for


__all__ = [
    "AnswerPending",
    "ConfigError",
    "DamagedData",
    "FeatureOff",
    "InstarError",
    "NotFound",
    "StateError",
    "StoreError",
    "StoreUnavailable",
    "TaskFailed",
    "TooLarge",
    "UsageError",
    "topic_for",
]

__version__ = "0.2.0"

_AREAS = ("topics", "routing", "org", "permissions", "hub", "beacon", "tunnel")


def __getattr__(name: str) -> Any:
    # Areas load on first use, so importing the package stays cheap.
    if name == "topic_for":
        return import_module(f"{__name__}.message").topic_for
    if name in (*_AREAS, "conversation", "sim"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
