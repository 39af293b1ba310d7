"""The cache of the files that the gate judges by. A file in trouble keeps its last good copy."""

from collections import Counter
from functools import cached_property
from typing import Any

from instar_proto import flow
from instar_proto.errors import ConfigError, TaskFailed
from instar_proto.flow import Flow
from instar_proto.machine import ConfiguredMachine, Effect, Event, Notice, Setup
from instar_proto.org._parser import Parsed, agent_intent, parse
from instar_proto.org.events import Changed, CheckFile, Loaded, ReadFile, Unreadable
from instar_proto.records import Records
from instar_proto.times import HOUR


class FileCopy:
    """A file's text, and what is read from it when first needed."""

    def __init__(self, loaded: Loaded, channels: tuple[str, ...] = ()) -> None:
        self.loaded = loaded
        self.text = loaded.text
        self._channels = channels

    @cached_property
    def parsed(self) -> Parsed:
        return parse(self.text, self._channels, self.loaded.imported)

    @cached_property
    def agent_intent(self) -> str:
        return agent_intent(self.text)


class Source(ConfiguredMachine):
    """One file, named by its path."""

    kind = "org-source"
    stored = False

    def __init__(self, name: str, records: Records, setup: Setup) -> None:
        super().__init__(name, records, setup)
        self._holds_rules = name == setup.settings.intent_file
        self._channels: tuple[str, ...] = setup.settings.named_channels
        self.copy: FileCopy | None = None
        self.trouble: str | None = None
        self._loaded_at: float | None = None

    def is_stale(self, now: float) -> bool:
        return self._loaded_at is None or now >= self._loaded_at + HOUR

    def handle(self, event: Event[Any], now: float) -> list[Effect]:
        match event:
            case Changed():
                self._loaded_at = None
                return []
            case Loaded():
                return self._loaded(event, now)
            case Unreadable(reason):
                return self._unreadable(reason)
            case _:
                return self.other(event)

    def _loaded(self, loaded: Loaded, now: float) -> list[Effect]:
        earlier = self.copy
        is_same = earlier is not None and earlier.loaded == loaded
        copy = earlier if earlier and is_same else FileCopy(loaded, self._channels)
        if earlier and earlier.text.strip() and not loaded.text.strip():
            return self._unreadable("is empty")  # A save that got no further than truncating it.
        for path, text in loaded.imported.items():
            had_text = earlier and (earlier.loaded.imported.get(path) or "").strip()
            # A file whose only rules cannot be found must not pass for one that has none.
            if not (text or "").strip() and (had_text or (text is None and not copy.parsed.intent)):
                return self._unreadable(
                    f"imports {path}, which is missing, empty or outside the project"
                )
        self._loaded_at, self.trouble, self.copy = now, None, copy
        if is_same or not (self._holds_rules and earlier):
            return []
        before, after = earlier.parsed, self.copy.parsed
        if before.intent and not after.intent:
            return [self._notice("was edited, and now holds no rules")]
        if _kinds(after.warnings) - _kinds(before.warnings):
            return [self._notice("was edited, and has new warnings: see `instar-proto org show`")]
        return []

    def _unreadable(self, reason: str) -> list[Effect]:
        is_news = self.trouble is None and self.copy is not None
        self._loaded_at, self.trouble = None, reason
        return [self._notice(f"{reason}. Its last good copy stays in force")] if is_news else []

    def _notice(self, what: str) -> Notice:
        return Notice("org-file-trouble", f"{self.name} {what}.", data={"path": self.name})


def _kinds(warnings: tuple[str, ...]) -> Counter[str]:
    """Count warnings by their text, without their line numbers, which any edit may move."""
    return Counter(warning.partition(": ")[2] for warning in warnings)


def current(path: str | None) -> Flow[FileCopy]:
    """Raises `ConfigError` if the file has never been read. With no path, the copy is empty."""
    if path is None:
        return FileCopy(Loaded(""))
    # In turn, so that no review runs on the old rules while another waits for the new.
    return (yield from flow.in_turn(f"org file {path}", _refreshed(path)))


def _refreshed(path: str) -> Flow[FileCopy]:
    try:
        if (yield from flow.perform(CheckFile(path))):
            yield from flow.send(Source, path, Changed())
        if (yield from flow.read(Source, path, Source.is_stale)):
            read = yield from flow.perform(ReadFile(path))
            yield from flow.send(Source, path, Loaded(read) if isinstance(read, str) else read)
    except TaskFailed as failure:
        is_code = failure.reason in ("timeout", "error", "no_handler")
        reason = f"cannot be read ({failure.reason})" if is_code else failure.reason
        yield from flow.send(Source, path, Unreadable(reason))
    copy, trouble = yield from flow.read(Source, path, lambda m, _: (m.copy, m.trouble))
    if copy is None:
        raise ConfigError(f"{path} {trouble}")
    return copy
