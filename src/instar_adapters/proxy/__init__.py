"""The drop-in proxy's wire formats and upstream calls. The HTTP service mounts it."""

from instar_adapters.proxy._area import ProxyArea

__all__ = ["ProxyArea"]
