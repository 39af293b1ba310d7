"""The HTTP service and its page, to run alone or to mount in a Starlette or FastAPI app."""

from instar_adapters.starlette._service import Service

__all__ = ["Service"]
