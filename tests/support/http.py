"""The HTTP service around a test's own `Instar`, with no socket."""

from contextlib import asynccontextmanager

import httpx

from instar_adapters.starlette import Service


@asynccontextmanager
async def client_for(instar, *, authenticated=True):
    """An httpx client that sends the bearer token, which also opens the page at `/dashboard`."""
    headers = {}
    if authenticated:
        headers["Authorization"] = f"Bearer {(await instar.access.credentials()).token}"
    transport = httpx.ASGITransport(Service.around(instar))
    async with httpx.AsyncClient(
        transport=transport, base_url="http://127.0.0.1", headers=headers
    ) as client:
        yield client
