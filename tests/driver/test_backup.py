import json
import os
import sqlite3
import stat
from contextlib import closing

import pytest

from instar_adapters.stores import SQLiteStore, backup
from instar_adapters.testing import Harness
from instar_proto import flow
from instar_proto.machine import Notice
from instar_proto.runtime import FORMAT_VERSION
from tests.support.search import found


@pytest.fixture
def exported(cli, tmp_path):
    (tmp_path / "chat.txt").write_text("User: We ship on Friday\nAssistant: Noted.")
    cli("track", "chat.txt")
    assert json.loads(cli("export", "backup", "--json")[1])["machines"] >= 1
    return tmp_path / "backup"


def test_an_export_is_private_and_restores_even_after_windows_saved_it(cli, exported):
    assert stat.S_IMODE(exported.stat().st_mode) == 0o600
    exported.write_bytes(b"\xef\xbb\xbf" + exported.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert cli("restore", "backup", "--db", "new.db")[0] == 0
    assert "Friday" in cli("show", "chat")[1] == cli("show", "chat", "--db", "new.db")[1]


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda lines: lines[:-1], "cut off"),
        (lambda lines: [lines[0], *lines[2:]], "missing"),
        (lambda lines: [lines[0].replace(str(FORMAT_VERSION), "99"), *lines[1:]], "upgrade"),
        (lambda lines: lines[1:], "line 1"),
        (lambda lines: [lines[0], lines[1][:40]], "line 2"),
    ],
)
def test_a_bad_export_changes_nothing(cli, tmp_path, exported, spoil, complaint):
    exported.write_text("\n".join(spoil(exported.read_text().splitlines())))
    status, _, err = cli("restore", "backup", "--db", "new.db")
    assert status == 1 and complaint in err and not (tmp_path / "new.db").exists()


def test_neither_command_overwrites_a_store(cli, exported):
    assert "not empty" in cli("restore", "backup")[2]
    assert "database itself" in cli("export", "instar.db")[2]
    cli("restore", "backup", "--db", "other.db")
    assert "not an earlier export" in cli("export", "other.db")[2]
    assert "Friday" in cli("show", "chat", "--db", "other.db")[1]
    assert cli("export", "backup")[0] == 0


def test_a_restore_reads_a_pipe_and_an_export_does_not_replace_one(cli, tmp_path, exported):
    reader, writer = os.pipe()
    with os.fdopen(reader), os.fdopen(writer, "wb") as filling:
        filling.write(exported.read_bytes())
        filling.close()
        assert cli("restore", f"/dev/fd/{reader}", "--db", "new.db")[0] == 0
    os.mkfifo(tmp_path / "pipe")
    assert cli("export", "pipe")[0] == 1 and (tmp_path / "pipe").is_fifo()


@pytest.mark.anyio
@pytest.mark.both_loops
async def test_a_restored_store_has_the_same_index(tmp_path):
    def terms(name):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            sql = "SELECT key, term, document FROM terms JOIN sources ON number = shelf * 64 + slot"
            return sorted(db.execute(sql))

    async with Harness.open(tmp_path / "a.db") as kit:
        await kit.instar.receive(
            "t", "Hello there. " * 50 + "The walrus sings on Fridays.", sender="ana"
        )
        await kit.instar.topics.record("t", "We host in Oslo")
        await kit.instar.topics.set_title("t", "The launch")
        await kit.idle()
        backup.export(kit.store, tmp_path / "export")
    with closing(SQLiteStore(tmp_path / "b.db")) as store:
        store.open()
        backup.restore(store, tmp_path / "export")
    assert terms("b.db") == terms("a.db")
    async with Harness.open(tmp_path / "b.db") as kit:
        assert await kit.instar.topics.search_messages("t", "singing")
        assert await found(kit.instar, "Oslo") == ["We host in Oslo"]


@pytest.mark.anyio
@pytest.mark.both_loops
async def test_an_operator_can_retry_or_drop_parked_work():
    async def broken(notice):
        raise OSError

    async with Harness.open(on_notice=broken) as kit:
        await kit.instar.driver.run(flow.publish(Notice("a", "retried"), Notice("a", "dropped")))
        await kit.advance(days=1)
        await kit.restart(on_notice=None)
        first, second = await kit.instar.tasks.all()
        assert (first.state, second.state, kit.notices) == ("parked", "parked", [])
        await kit.instar.tasks.retry(first.id)
        await kit.instar.tasks.drop(second.id)
        await kit.idle()
        assert ([n.text for n in kit.notices], await kit.instar.tasks.all()) == (["retried"], [])
