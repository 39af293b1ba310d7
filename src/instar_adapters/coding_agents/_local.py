"""A hook's answers straight from the store, with no service."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal
from msgspec import convert, to_builtins
from msgspec.structs import replace

from instar_adapters.coding_agents._hook import LIFE_SECONDS
from instar_adapters.coding_agents._messages import ID_PREFIX
from instar_adapters.config import load_config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, SQLiteStore, store_for
from instar_proto.flow import Flow
from instar_proto.internal.conversation import not_forgotten, sessions
from instar_proto.internal.topics import capture_flows
from instar_proto.message import Message

_LOCK_SECONDS = 0.7


class Local:
    """The store as the worker's `Source`. Unless `may_create`, a missing database stays so."""

    def __init__(self, options: Namespace, topic: str, *, may_create: bool) -> None:
        self._options, self._topic, self._may_create = options, topic, may_create
        self._scopes = options.scope

    @contextmanager
    def opened(self) -> Iterator[None]:
        options, default = self._options, Path("instar.toml")
        config = load_config(options.config or (default if default.exists() else None))
        # Loading an embedder takes longer than a hook may.
        config = replace(config, models=replace(config.models, embed=None))
        store = store_for(options.db or config.db)
        if isinstance(store, SQLiteStore) and not (self._may_create or store.path.exists()):
            if options.debug:
                print(f"there is no database at {store.path}", file=sys.stderr)
            store = MemoryStore()
        opening = Instar.open(store, config=config, model=options.model, worker=False)
        with (
            start_blocking_portal() as self._portal,
            self._portal.wrap_async_context_manager(opening) as self._instar,
        ):
            yield

    def note(self, wanted: dict[str, Any]) -> tuple[str, bool]:
        async def note() -> tuple[str, bool]:
            with anyio.move_on_after(_LOCK_SECONDS):
                return await run(self._flow(sessions.note, wanted, sessions.NoteWanted)), True
            # To note what a session is told is a write, and another process may hold the lock.
            return await run(self._flow(sessions.whole, wanted, sessions.NoteWanted)), False

        run = self._instar.driver.run
        return self._portal.call(note)

    def check(self, call: dict[str, Any]) -> Any:
        return to_builtins(self._run(self._flow(sessions.check, call, sessions.SessionCall)))

    def review(self, answer: str, channel: str, session: str | None) -> Any:
        review = partial(self._instar.review, channel=channel, session=session, scopes=self._scopes)
        return to_builtins(self._portal.call(review, self._topic, answer))

    def record(self, result: dict[str, Any]) -> None:
        self._run(self._flow(sessions.record, result, sessions.SessionResult))

    def capture(self, message: Message | None, on_stored: Callable[[], None]) -> None:
        async def stored(_: capture_flows.Progressed) -> None:
            on_stored()

        self._instar.topics.require_on()
        if said := self._run(not_forgotten(self._topic, [message] if message else [])):
            reading = capture_flows.backfill(self._topic, said, self._scopes, is_live=True)
            if self._run(reading, {capture_flows.Progressed: stored}).degraded:
                return
        on_stored()
        # With no service, nothing but a later run reads what a model has failed on.
        left_over = self._portal.call(self._instar.topics.backlog)
        self._run(capture_flows.resume(left_over, ID_PREFIX, LIFE_SECONDS))

    def _flow(self, make: Callable[..., Flow[Any]], body: dict[str, Any], kind: type) -> Flow[Any]:
        given: object = convert(body | {"scopes": self._scopes}, kind)
        return make(self._instar.driver.assembly, self._instar.config, self._topic, given)

    def _run(self, flow: Flow[Any], handlers: Any = None) -> Any:
        return self._portal.call(self._instar.driver.run, flow, handlers)
