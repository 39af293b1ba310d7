"""Runs the core's `Embed` tasks on the embedder that is named, and checks it for `doctor`."""

import logging

import anyio
from msgspec.structs import replace

from instar_adapters._doctor_check import Check
from instar_adapters.areas.base import Area, Wiring
from instar_adapters.config import Config
from instar_adapters.embedders._embedder import EmbedderFailed, EmbedFunction, open_embedder
from instar_proto.errors import ConfigError, TaskFailed
from instar_proto.internal.topics import embed_stored, try_embedder
from instar_proto.topics import events

logger = logging.getLogger("instar.models")

_CHECK_SECONDS = 10
_REST_SECONDS = 30
_WORDS = "until then, items are found by their words"


def with_embedder(config: Config, embed: str | EmbedFunction | None) -> Config:
    """The settings with `embed=` folded in."""
    if embed is None:
        return config
    if not (isinstance(embed, str) or callable(embed)):
        raise ConfigError('embed must be "openai:MODEL", "local" or an async function')
    name = embed.strip() if isinstance(embed, str) else "callable"
    return replace(config, models=replace(config.models, embed=name))


class Embedding(Area):
    def __init__(self, wiring: Wiring, embed: str | EmbedFunction | None) -> None:
        super().__init__(wiring)
        function = embed if callable(embed) else None
        self._embedder = open_embedder(self._config.models, self._driver.clock, function)
        self._trouble: str | None = None
        self._lengths: set[int] = set()
        self._gave_up_at = self._waited = 0.0

    def _install(self) -> None:
        if self._embedder:
            self._driver.handle(events.Embed, self._embed)
            self._driver.closers.push_async_callback(self._embedder.aclose)

    async def _start(self) -> None:
        if self._embedder and self._config.topics.enabled and self._driver.is_worker:
            self._driver.spawn(self._driver.run, embed_stored())

    async def _embed(self, task: events.Embed) -> tuple[str, list[list[float]]]:
        assert self._embedder
        start = self._driver.clock.now()
        if task.seconds <= self._waited and 0 <= start - self._gave_up_at < _REST_SECONDS:
            raise TaskFailed("timeout")  # Or one turn would wait at each of its steps.
        try:
            vectors = await self._embedder.embed(list(task.texts))
        except anyio.get_cancelled_exc_class():
            if (now := self._driver.clock.now()) - start >= 0.9 * task.seconds:
                self._gave_up_at, self._waited = now, task.seconds
            raise
        except EmbedderFailed as failure:
            if str(failure) != self._trouble:
                logger.warning("the embedder %s failed: %s", self._embedder.name, failure)
            self._trouble = str(failure)
            raise TaskFailed("error") from None
        self._trouble, self._waited = None, 0
        self._lengths.update(map(len, vectors[:1]))
        return self._embedder.name, vectors

    async def _checks(self) -> list[Check]:
        if self._embedder is None:
            return []
        name, wait = f"embedder {self._embedder.name}", self._config.topics.embed_wait
        try:
            found = await self._driver.run(try_embedder(_CHECK_SECONDS))
        except TaskFailed as failure:
            detail = {
                "timeout": f"no answer in {_CHECK_SECONDS} s",
                "bad_output": "it did not give each text a vector of finite numbers, of one length",
            }.get(failure.reason, self._trouble or "it failed")
            return [Check(name, "error", detail, f"check [models] embed; {_WORDS}")]
        detail = f"it gave {found.dimension} dimensions in {found.seconds:.2f} s"
        if not found.is_steady or len(self._lengths) > 1:
            fix = f"keep one model behind it. Items are embedded anew after a change; {_WORDS}"
            return [Check(name, "warning", f"{detail}, but its dimension or model changes", fix)]
        if found.outdated_topics:
            detail += f"; the dimension or model has changed since {found.outdated_topics} topics'"
            fix = f"a running instance embeds them anew; {_WORDS}"
            return [Check(name, "warning", f"{detail} items were embedded", fix)]
        if found.seconds > wait:
            fix = f"use a quicker one, or raise [topics] embed_wait from {wait:g}; {_WORDS}"
            return [Check(name, "warning", f"{detail}, too slow for a turn", fix)]
        return [Check(name, "ok", detail)]
