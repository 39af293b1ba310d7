"""A real HTTP server on a loopback port, inside the test's own event loop."""

import socket
from contextlib import asynccontextmanager
from functools import partial

import anyio
import hypercorn.asyncio
import hypercorn.trio
import sniffio
from hypercorn.config import Config

from instar_adapters.anyio._concurrency import task_group


@asynccontextmanager
async def serving(app):
    """Serves an ASGI app and gives its base URL. It accepts connections from the start."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = Config()
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{listener.detach()}"], None, 0
    config.keep_alive_timeout = 600  # By default it closes just when httpx may reuse one.
    worker = hypercorn.trio if sniffio.current_async_library() == "trio" else hypercorn.asyncio
    stop = anyio.Event()
    async with task_group() as group:
        group.start_soon(partial(worker.serve, app, config, shutdown_trigger=stop.wait))
        yield url
        stop.set()
        group.cancel_scope.deadline = anyio.current_time() + 0.5
