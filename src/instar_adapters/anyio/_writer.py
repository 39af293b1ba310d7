"""The thread that commits. A hop to it costs about half of what one through anyio's pool does."""

import asyncio
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

import anyio
import sniffio

T = TypeVar("T")


class WriterThread:
    """Runs one call at a time. A caller that is cancelled leaves its call running."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._call_soon: Callable[[Callable[[], None]], object]
        if sniffio.current_async_library() == "trio":
            self._call_soon = sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon
        else:
            self._call_soon = asyncio.get_running_loop().call_soon_threadsafe
        threading.Thread(target=self._serve, name="instar-commits", daemon=True).start()

    async def run(self, function: Callable[[], T]) -> T:
        results: list[T] = []
        errors: list[BaseException] = []
        ended = anyio.Event()

        def call() -> None:
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)
            self._call_soon(ended.set)

        self._calls.put(call)
        await ended.wait()
        if errors:
            raise errors.pop()
        return results[0]

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            del call  # It holds users' words.
