"""The drop-in proxy's wire formats and upstream calls. The HTTP service mounts it."""

__all__: list[str] = []
