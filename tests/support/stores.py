"""The frozen stores of each format."""

import shutil
from contextlib import closing
from pathlib import Path

import msgspec

from instar_adapters.stores import MemoryStore, SQLiteStore, backup
from instar_proto.runtime import Stepper

FORMAT_1 = Path(__file__).parents[1] / "driver" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")


def contents(store):
    """All that an unopened store holds."""
    parts = []
    with closing(store):
        store.open()
        store.dump(parts.append)
    keys = sorted((part for part in parts if isinstance(part, tuple)), key=lambda part: part[0])
    return keys + parts[len(keys) :]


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
        unused = {*gone, *(["seq"] if key.startswith("inbox/") else [])}  # It ordered evictions.
        snapshot = kit.store.load(key)
        records = Stepper(kit.instar.driver.assembly, "").restore(key, snapshot).machine.records
        read = {"head": records._head} | {
            f"{prefix}/{name}": row
            for prefix, table in records._tables.items()
            for name, row in table.items()
        }
        read |= {f"tag/{name}": value for name, value in records.tags.items()}
        for name, body in snapshot.records.items():
            stored, kept = msgspec.json.decode(body), msgspec.to_builtins(read[name])
            assert not isinstance(stored, dict) or stored.keys() - unused <= kept.keys(), (
                key,
                name,
            )
