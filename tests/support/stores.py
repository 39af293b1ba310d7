"""The frozen stores of each format, and a third party's that knows only the contract of 1."""

import shutil
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from instar_adapters.stores import MemoryStore, SQLiteStore, Store, backup
from instar_proto.runtime import LogQuery

FORMAT_1 = Path(__file__).parents[1] / "driver" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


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


def lay_out(frozen, db):
    """Make a SQLite file of a frozen one, or of a frozen export."""
    if frozen.suffix == ".sqlite":
        shutil.copy(frozen, db)
    else:
        with closing(SQLiteStore(db)) as store:
            store.open()
            backup.restore(store, frozen)


def assert_no_field_is_dropped(kit, folder, gone=frozenset()):
    """Each of the export's records is read by its machine, with all of its fields."""
    with (folder / "export.jsonl").open() as file:
        keys = [line["key"] for line in map(msgspec.json.decode, file) if line["type"] == "machine"]
    for key in keys:
        snapshot = kit.store.load(key)
        records = kit.instar.driver.stepper.restore(key, snapshot).machine.records
        read = {"head": records._head} | {
            f"{prefix}/{name}": row
            for prefix, table in records._tables.items()
            for name, row in table.items()
        }
        read |= {f"tag/{name}": value for name, value in records.tags.items()}
        for name, body in snapshot.records.items():
            stored, kept = msgspec.json.decode(body), msgspec.to_builtins(read[name])
            assert not isinstance(stored, dict) or stored.keys() - gone <= kept.keys(), (key, name)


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
