"""The frozen stores of each format, and what their migrations are tested with."""

import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from instar_adapters.stores import MemoryStore, SQLiteStore, backup
from instar_proto.runtime._stepper import Stepper

FORMAT_1 = Path(__file__).parents[1] / "driver" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
FORMAT_3 = FORMAT_1.with_name("format-3")
OLD_WRITES = ("machines", "tasks", "logs", "locks")
"""Each write of formats 1 and 2 needs one of these tables."""


def contents(store):
    """All that an unopened store holds."""
    parts = []
    with closing(store):
        store.open()
        store.dump(parts.append)
    keys = sorted((part for part in parts if isinstance(part, tuple)), key=lambda part: part[0])
    return keys + parts[len(keys) :]


def exported_contents(frozen):
    store = MemoryStore()
    backup.restore(store, frozen / "export.jsonl")
    return contents(store)


def format_1_contents():
    return exported_contents(FORMAT_1)


_DYING = """
import os, signal, sys
from instar_adapters.stores import _dumps, backup, store_for

def dying(*arguments, done=getattr(_dumps, sys.argv[1]), calls=[]):
    calls.append(done(*arguments))
    if len(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

setattr(_dumps, sys.argv[1], dying)
store = store_for(sys.argv[3])
store.open()
backup.restore(store, sys.argv[4])
"""
MOMENTS = [("_insert", 20), ("drop_old_tables", 1)]
"""Halfway through the keys, and just before the commit."""


def killed_at(moment, db, export=""):
    """Open a store, and then restore an export, in a process that dies at that moment."""
    command = [sys.executable, "-c", _DYING, *map(str, (*moment, db, export))]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL


def lay_out(frozen, db):
    """Make a SQLite file of a frozen one, or of a frozen export."""
    if frozen.suffix == ".sqlite":
        shutil.copy(frozen, db)
    else:
        with closing(SQLiteStore(db)) as store:
            store.open()
            backup.restore(store, frozen)


def assert_no_field_is_dropped(kit, folder):
    """Each of the migrated export's records is read by its machine, with all of its fields."""
    for key in (part[0] for part in exported_contents(folder) if isinstance(part, tuple)):
        unused = {"seq"} if key.startswith("inbox/") else set()  # It ordered evictions.
        snapshot = kit.store.load(key)
        records = Stepper(kit.instar.driver.assembly, "").restore(key, snapshot).machine.records
        read = {"head": records._head} | {
            f"{prefix}/{name}": row
            for prefix, table in records._tables.items()
            for name, row in table.items()
        }
        read |= {f"tag/{name}": value for name, value in records.tags.items()}
        for name, body in snapshot.records.items():
            stored, kept = map(msgspec.json.decode, (body, msgspec.json.encode(read[name])))
            assert not isinstance(stored, dict) or stored.keys() - unused <= kept.keys(), (
                key,
                name,
            )
