"""Both routes are on one server, take turns, and are loaded from another process."""

import sys

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from instar_adapters import Instar
from instar_adapters.starlette import Service
from tests.support.loopback import serving

# Raw sockets, so that the client's own cost does not flatter the ratio.
LOAD = r"""
import re, socket, sys, time
from statistics import median

port, token, *paths = sys.argv[1:]

def seconds(path):
    request = f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
    peers = [socket.create_connection(("127.0.0.1", int(port))) for _ in range(8)]
    start = time.perf_counter()
    for _ in range(20):
        for peer in peers:
            peer.sendall(request)
        for peer in peers:
            head, _, body = peer.recv(65536).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            while len(body) < int(re.search(rb"content-length: (\d+)", head)[1]):
                body += peer.recv(65536)
    return time.perf_counter() - start

print(median(seconds(paths[0]) / seconds(paths[1]) for _ in range(15)))
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("settings", [{}, {"max_per_section": 8}])
def test_briefing_against_a_bare_route(tmp_path, target, backend, settings):
    async def bare(request):
        return PlainTextResponse("ok")

    async def measure():
        async with Instar.open(tmp_path / "a.db", config={"topics": settings}) as instar:
            for number in range(100):
                text = f"Decision number {number} is to keep things as they were agreed."
                await instar.topics.record("t", text, settled=number % 2 == 0)
            token = (await instar.access.credentials()).token
            app = Starlette(routes=[Route("/bare", bare), *Service.around(instar).routes])
            async with serving(app) as url:
                arguments = [url.rpartition(":")[2], token, "/bare", "/topic-intent/t/briefing"]
                return float(
                    (await anyio.run_process([sys.executable, "-c", LOAD, *arguments])).stdout
                )

    share = 100 * anyio.run(measure, backend=backend)
    shown = ", 8 a section" if settings else ""
    name = f"GET briefing, 100 refs{shown}, of a bare route's rate ({backend})"
    target(name, share, at_least=30, scale="%")
