"""One changed byte is found and named, and costs no more than the topic that it is in."""

import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.stores import MemoryStore, backup
from instar_adapters.testing import Harness
from instar_proto import DamagedData, UsageError
from tests.routing.test_commands import doctor
from tests.support.http import COMMAND
from tests.support.stores import FORMAT_1, contents


@pytest.fixture
def tracked(cli):
    for name, day in (("sound", "Monday"), ("spoilt", "Friday")):
        Path(f"{name}.txt").write_text(f"User: We ship on {day}\nAssistant: Noted.")
        cli("track", f"{name}.txt")


def spoil(name):
    """The record is still JSON of the right shape."""
    with closing(sqlite3.connect("instar.db")) as db, db:
        changed = db.execute(
            "UPDATE records SET body = CAST(CAST(body AS TEXT) || ' ' AS BLOB)"
            " WHERE key = 'topic/spoilt' AND name LIKE ?",
            (f"{name}%",),
        )
        assert changed.rowcount


@pytest.mark.parametrize("record", ["head", "ref/", "message/", "id/"])
def test_doctor_and_export_name_a_damaged_topic_and_forget_clears_it(cli, tracked, record):
    spoil(record)
    status, checks = doctor(cli)
    assert status == 1 and "topic/spoilt" in checks["store"]["detail"]
    status, _, complaint = cli("export", "backup")
    assert status == 1 and "topic/spoilt" in complaint and not Path("backup").exists()
    assert cli("show")[1].split() == ["sound", "spoilt"]
    assert "Monday" in cli("show", "sound")[1]

    assert cli("export", "backup", "--skip-damaged")[0] == 0
    assert cli("restore", "backup", "--db", "new.db")[0] == 0
    assert cli("show", "--db", "new.db")[1].split() == ["sound"]

    assert cli("forget", "spoilt")[0] == 0
    assert doctor(cli)[0] == 0 and b"Friday" not in Path("instar.db").read_bytes()


@pytest.mark.anyio
@pytest.mark.both_loops
async def test_a_damaged_message_names_its_topic_and_spoils_no_other(tracked):
    spoil("message/1")
    async with Harness.open("instar.db", now=time.time()) as kit:
        topics = kit.instar.topics
        with pytest.raises(DamagedData, match="topic/spoilt"):
            await topics.messages("spoilt")
        with pytest.raises(DamagedData, match="topic/spoilt"):
            await topics.search_messages("spoilt", "Friday")
        assert (await kit.instar.receive("sound", "And Tuesday")).deliver
        assert len(await topics.search_messages("sound", "Monday Tuesday")) == 2


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    store, path = MemoryStore(), tmp_path_factory.mktemp("export") / "export"
    backup.restore(store, FORMAT_1 / "export.jsonl")
    backup.export(store, path)
    return path


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_no_changed_byte_of_an_export_is_restored(export, place, bit):
    text = bytearray(export.read_bytes())
    text[int(place * (len(text) - 1))] ^= 1 << bit
    (changed := export.with_name("changed")).write_bytes(text)
    store = MemoryStore()
    with pytest.raises(UsageError):
        backup.restore(store, changed)
    assert contents(store) == []


def test_deep_nesting_in_an_export_is_a_plain_refusal(cli):
    nested = "[" * 100_000 + "]" * 100_000
    Path("backup").write_text(
        '{"type":"instar-proto-export","format":1}\n'
        f'{{"type":"machine","key":"a/1","version":1,"due":null,"records":{{"x":{nested}}}}}\n'
    )
    status, _, complaint = cli("restore", "backup")
    assert status == 1 and "nested too deeply" in complaint


def in_own_mounts(script):
    """Mounts made by the script are seen by it alone, and end with it."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    try:
        subprocess.run([*command, "mount --bind . ."], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("it needs a mount namespace")
    return subprocess.run([*command, script, "sh", *COMMAND], capture_output=True, text=True)


@pytest.mark.parametrize("files", ["instar.db", "instar.db instar.db-wal"])
def test_export_reads_a_store_on_a_read_only_file_system(cli, tracked, files):
    with closing(sqlite3.connect("instar.db")) as keeps_the_log:
        keeps_the_log.execute("SELECT 1 FROM versions")
        cli("forget", "spoilt")
        cli("track", "sound.txt", "--topic", "only-in-the-log")
        ended = in_own_mounts(
            f"mkdir disk; mount -t tmpfs none disk; cp {files} disk; mount -o remount,ro disk;"
            ' "$@" export backup --db disk/instar.db'
        )
    assert ended.returncode == 0, ended.stderr
    cli("restore", "backup", "--db", "new.db")
    assert (
        "Monday"
        in cli("show", "only-in-the-log" if "wal" in files else "sound", "--db", "new.db")[1]
    )


def test_doctor_finds_a_disk_that_is_nearly_full(tracked):
    ended = in_own_mounts(
        "mkdir disk; mount -t tmpfs -o size=1m none disk; cp instar.db disk;"
        ' cat /dev/zero > disk/ballast || true; "$@" doctor --db disk/instar.db'
    )
    assert ended.returncode == 1 and "error   store" in ended.stdout
