"""Our service on a real port, with a fake cloudflared, relay and Telegram, in virtual time."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx

from instar_adapters.starlette import Service
from instar_adapters.testing import Harness
from tests.support.cloudflared import FakeCloudflared
from tests.support.loopback import serving
from tests.support.relay import fake_relay
from tests.support.telegram import USER

DNS_WAIT = 20


def settings(cloudflared, relay, **more):
    return {
        "enabled": True,
        "cloudflared": str(cloudflared.path),
        "localtunnel_url": relay.url,
        "relay_providers": ["localtunnel"],
        "owner": USER,
    } | more


def port_of(url):
    return httpx.URL(url).port


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def staged(folder, mode, *, tunnel=None, sections=None, setup=None, app=None):
    cloudflared = FakeCloudflared(folder, mode)

    def set_up(instar):
        instar.tunnel.use_transport(cloudflared.transport())
        if setup:
            setup(instar)

    async with fake_relay() as relay:
        config = {"tunnel": settings(cloudflared, relay, **tunnel or {}), **(sections or {})}
        async with (
            Harness.open(folder / "instar.db", config=config, setup=set_up) as kit,
            serving(app or Service.around(kit.instar)) as local,
            httpx.AsyncClient(transport=cloudflared.transport(), timeout=60) as client,
        ):
            kit.patience = 60

            async def expose():
                await kit.instar.tunnel.expose(port_of(local))
                await kit.idle()
                if mode in ("ok", "noisy", "stubborn", "no-udp"):
                    await kit.advance(DNS_WAIT)

            async def state():
                return (await kit.instar.tunnel.status()).lifecycle.state

            yield SimpleNamespace(
                kit=kit,
                tunnel=kit.instar.tunnel,
                access=kit.instar.access,
                cloudflared=cloudflared,
                relay=relay,
                local=local,
                client=client,
                expose=expose,
                state=state,
            )
    assert not cloudflared.alive
