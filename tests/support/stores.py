"""Stores of format 1: the frozen files, and a third party's that knows only that contract."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from instar_adapters.stores import MemoryStore, Store, backup
from instar_proto.runtime import LogQuery

FORMAT_1 = Path(__file__).parents[1] / "driver" / "format-1"


def contents(store):
    """All that an unopened store holds."""
    parts = []
    with closing(store):
        store.open()
        store.dump(parts.append)
    return parts


def format_1_contents():
    store = MemoryStore()
    backup.restore(store, FORMAT_1 / "export.jsonl")
    return contents(store)


def _passed_on(name):
    return lambda self, *arguments: getattr(self._inner, name)(*arguments)


class ThirdPartyStore(Store):
    """It has only the methods of format 1, and ignores the fields that came later."""

    blocking = False
    poll_seconds = None

    def __init__(self):
        self._inner = MemoryStore()

    open, close, load, version = map(_passed_on, ["open", "close", "load", "version"])
    keys, claim, renew, release = map(_passed_on, ["keys", "claim", "renew", "release"])
    lock, tasks, dump, fill = map(_passed_on, ["lock", "tasks", "dump", "fill"])
    prune_log, prune_tasks = map(_passed_on, ["prune_log", "prune_tasks"])

    def commit(self, commits):
        def of_nobody(rows):
            return [replace(row, person=None) for row in rows]

        return self._inner.commit(
            [
                replace(c, purged_people=[], tasks=of_nobody(c.tasks), logs=of_nobody(c.logs))
                for c in commits
            ]
        )

    def log(self, query):
        return self._inner.log(LogQuery(query.journal, query.limit, query.after, query.since))
