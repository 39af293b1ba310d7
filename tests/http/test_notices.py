import json

import httpx
import pytest

from instar_adapters.starlette import Service
from instar_proto import flow
from instar_proto.machine import Notice
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio


async def tell(kit, text):
    await kit.instar.driver.run(flow.publish(Notice("note", text, "7")))


async def test_polling_goes_on_from_its_cursor(kit, client):
    for text in "abc":
        await tell(kit, text)
    first = (await client.get("/notices?after=0&limit=2")).json()
    assert [(n["text"], n["topicId"]) for n in first["notices"]] == [("a", 7), ("b", 7)]
    rest = (await client.get(f"/notices?after={first['cursor']}")).json()
    assert [n["text"] for n in rest["notices"]] == ["c"]
    assert (await client.get(f"/notices?after={rest['cursor']}")).json() == rest | {"notices": []}
    assert "after" in (await client.get("/notices?after=x")).json()["error"]


async def test_a_stream_is_live_resumes_and_ends_with_its_token(kit, client):
    async def next_text(lines):
        while not (line := await anext(lines)).startswith("data: "):
            pass
        return json.loads(line.removeprefix("data: "))["text"]

    await tell(kit, "before")
    async with (
        serving(Service.around(kit.instar)) as url,
        httpx.AsyncClient(base_url=url, headers=client.headers, timeout=60) as real,
        real.stream("GET", "/notices/stream") as live,
    ):
        lines = live.aiter_lines()
        resume = {"Last-Event-ID": (await anext(lines)).removeprefix("id: ")}
        await tell(kit, "two\n\ndata: lines")
        assert await next_text(lines) == "two\n\ndata: lines"
        async with real.stream("GET", "/notices/stream", headers=resume) as resumed:
            again = resumed.aiter_lines()
            assert await next_text(again) == "two\n\ndata: lines"
            await kit.instar.access.rotate()
            await tell(kit, "private")
            assert not any([line async for line in lines] + [line async for line in again])
