"""The proxy beside a route that only passes a stream on. Each runs in a process of its own.

The upstream answers at once, so the ratio is the worst case: a real model slows both alike.
"""

import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, contextmanager
from statistics import median

import anyio
import httpx

from benchmarks.conftest import SECOND_RELEASE, source_of
from tests.support.upstream import Says, fake_upstream

SERVER = r"""
import resource, socket, sys, time
import anyio, httpx, hypercorn.asyncio
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route
from instar_adapters import Instar
from instar_adapters.starlette import Service
from instar_adapters.starlette._server import hypercorn_config

db, upstream = sys.argv[1:]
client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None), trust_env=False)

async def bare(request):
    url, body = f"{upstream}/chat/completions", await request.body()
    reply = await client.send(client.build_request("POST", url, content=body), stream=True)
    return StreamingResponse(reply.aiter_raw(), background=BackgroundTask(reply.aclose))

async def peak(request):
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:  # On Linux that figure starts from the parent's.
        size = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
    except OSError:
        pass
    return PlainTextResponse(str(size))

async def main():
    async with Instar.open(db, config={"proxy": {"openai": {"base_url": upstream}}}) as instar:
        for number in range(50):
            await instar.topics.record("t", f"Decision {number} is to keep things as agreed.")
        own = [Route("/bare/{rest:path}", bare, methods=["POST"]), Route("/peak", peak)]
        own.append(Route("/cpu", lambda _: PlainTextResponse(str(time.process_time()))))
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        app = Starlette(routes=[*own, *Service.around(instar).routes])
        await hypercorn.asyncio.serve(app, hypercorn_config(listener))

anyio.run(main)
"""
STREAMS = 200


@contextmanager
def server(db, upstream, **environment):
    command = [sys.executable, "-c", SERVER, db, f"{upstream.url}/v1"]
    environment |= {"PATH": os.environ["PATH"], "INSTAR_PROXY_KEY": "key"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def client_of(url):
    limits, headers = httpx.Limits(max_connections=None), {"Authorization": "Bearer key"}
    return httpx.AsyncClient(base_url=url, headers=headers, limits=limits, timeout=120)


def streamed(client, route, topic, history):
    body = {"model": "m", "stream": True, "messages": history}
    return client.stream("POST", f"/{route}/{topic}/v1/chat/completions", json=body)


def test_time_to_the_first_byte(tmp_path, target):
    async def measure():
        times, history = {"bare": [], "proxy": []}, []
        async with fake_upstream() as upstream:
            with server(tmp_path / "a.db", upstream) as url:
                async with client_of(url) as client:
                    for turn in range(60):
                        history.append({"role": "user", "content": f"What about part {turn}?"})
                        for route, taken in times.items():
                            start = time.perf_counter()
                            async with streamed(client, route, "t", history) as response:
                                chunks = response.aiter_raw()
                                assert b"chat.completion" in await anext(chunks)
                                taken.append(time.perf_counter() - start)
                                async for _ in chunks:
                                    pass
                            await anyio.sleep(0.05)  # Nobody types while the last turn is filed.
                        history.append({"role": "assistant", "content": "Fine."})
        return median(times["bare"]), median(times["proxy"])

    bare, proxy = anyio.run(measure)
    target("proxy: time to the first byte, over a bare pass-through route's", proxy / bare)
    target("proxy: time to the first byte, 60 turns on 50 items", 1000 * proxy, scale="ms")


def test_a_history_of_200_000_tokens(tmp_path, target):
    """Each server takes the same 20 turns in a short history, and in one of 800,000 characters."""
    paths = {"old": {"PYTHONPATH": str(source_of(SECOND_RELEASE, tmp_path))}, "new": {}}

    def history_of(exchanges):
        said = {"user": "Go through file {}, please. " * 40, "assistant": "Line {} is fine. " * 400}
        return [
            {"role": role, "content": text.replace("{}", str(number))}
            for number in range(exchanges)
            for role, text in said.items()
        ]

    async def cpu_for(client, topic, history):
        before = float((await client.get("/cpu")).text)
        async with streamed(client, "proxy", topic, history) as response:
            assert b"[DONE]" in await response.aread()
        await anyio.sleep(0.6)  # What it files afterwards counts too.
        return float((await client.get("/cpu")).text) - before

    async def measure():
        times = {(name, size): [] for name in paths for size in (1, 100)}
        async with fake_upstream() as upstream, AsyncExitStack() as stack:
            clients, histories = {}, {size: history_of(size) for size in (1, 100)}
            for name, path in paths.items():
                url = stack.enter_context(server(tmp_path / f"{name}.db", upstream, **path))
                clients[name] = await stack.enter_async_context(client_of(url))
            for turn in range(20):
                for size, history in histories.items():
                    history.append({"role": "user", "content": f"What about part {turn}?"})
                    for name, client in clients.items():
                        times[name, size].append(await cpu_for(client, f"t{size}", history))
                    history.append({"role": "assistant", "content": "Fine."})
                upstream.requests.clear()
        return {key: median(taken) for key, taken in times.items()}

    cpu = anyio.run(measure)
    name = "proxy: CPU for a turn with a history of 200,000 tokens"
    target(f"{name}, over {SECOND_RELEASE}'s", cpu["new", 100] / cpu["old", 100], at_most=1)
    added = [cpu[each, 100] - cpu[each, 1] for each in paths]
    target(f"{name}, only what the history adds", added[1] / added[0], at_most=1)
    target(name, 1000 * cpu["new", 100], scale="ms")


def test_memory_with_open_streams(tmp_path, target):
    async def measure(route):
        async with fake_upstream() as upstream, AsyncExitStack() as stack:
            url = stack.enter_context(server(tmp_path / f"{route}.db", upstream))
            client = await stack.enter_async_context(client_of(url))
            history = [{"role": "user", "content": "Tell me a long story. " * 200}]
            async with streamed(client, route, "warm", history) as response:
                await response.aread()
            before = int((await client.get("/peak")).text)
            upstream.script = [Says("Once upon a time", pause=anyio.Event())] * STREAMS
            for topic in range(STREAMS):
                response = await stack.enter_async_context(streamed(client, route, topic, history))
                assert response.status_code == 200
            after = int((await client.get("/peak")).text)
        return after - before, after

    (bare, _), (proxy, whole) = anyio.run(measure, "bare"), anyio.run(measure, "proxy")
    name = f"proxy: memory for {STREAMS} open streams"
    target(f"{name}, over a bare route's", proxy / bare)
    target(name, proxy / 2**20, scale="MiB")
    target(f"{name}, the whole process", whole / 2**20, scale="MiB")
