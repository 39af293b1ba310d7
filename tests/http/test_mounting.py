"""Inside a host's own app, on a real port."""

import re

import httpx
import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from instar_adapters.starlette import Service
from tests.support.http import AUTHORIZED, TOKEN
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio


def in_starlette(service):
    own = Route("/own", PlainTextResponse("mine"))
    return Starlette(routes=[Mount("/a/b", service), own], lifespan=service.lifespan), "/a/b"


def in_fastapi(service):
    app = FastAPI(lifespan=service.lifespan)
    app.mount("/instar", service)
    app.get("/own")(lambda: PlainTextResponse("mine"))
    return app, "/instar"


def side_by_side(service):
    own = Route("/own", PlainTextResponse("mine"))
    return Starlette(routes=[*service.routes, own], lifespan=service.lifespan), ""


@pytest.mark.parametrize("host", [in_starlette, in_fastapi, side_by_side])
async def test_routes_login_and_links_work_beside_the_hosts_own(host, tmp_path, monkeypatch):
    monkeypatch.setenv("INSTAR_TOKEN", TOKEN)
    service = Service(tmp_path / "a.db")
    app, prefix = host(service)
    async with serving(app) as url, httpx.AsyncClient(base_url=url, timeout=60) as client:

        def link(page, pattern):
            return page.url.join(re.search(pattern, page.text)[1])

        assert (await client.get("/own")).text == "mine"
        message = {"author": "user", "text": "We host in Oslo."}
        path = f"{prefix}/topic-intent/t/messages?wait=true"
        assert (await client.post(path, json=message)).status_code == 401
        assert (await client.post(path, json=message, headers=AUTHORIZED)).status_code == 202
        assert "Oslo" in await service.instar.briefing("t")
        document = (await client.get(f"{prefix}/openapi.json")).json()
        assert document["servers"] == [{"url": prefix or "/"}]

        form = await client.get(prefix or "/dashboard", follow_redirects=True)
        pin = {"pin": (await service.instar.access.credentials()).pin}
        home = await client.post(link(form, 'action="(.*?)"'), data=pin, follow_redirects=True)
        assert "Oslo" in (await client.get(link(home, r'href="(dashboard\?.*?)"'))).text
        assert [cookie.path for cookie in client.cookies.jar] == [prefix or "/"]


async def test_a_forgotten_lifespan_is_named():
    transport = httpx.ASGITransport(Service(":memory:"))
    async with httpx.AsyncClient(transport=transport) as client:
        response = await client.get("http://127.0.0.1/health")
    assert response.status_code == 503 and "lifespan" in response.json()["error"]
