import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest

from instar_adapters.stores import MemoryStore, SQLiteStore
from instar_adapters.stores.suite import StoreSuite
from instar_proto import StoreError
from instar_proto.runtime import Commit


class TestMemory(StoreSuite):
    @pytest.fixture
    def make_store(self):
        store = MemoryStore()
        return lambda: store


class TestSQLite(StoreSuite):
    @pytest.fixture
    def make_store(self, tmp_path):
        return lambda: SQLiteStore(tmp_path / "odd name?#%.db")

    def test_its_files_are_private(self, store, tmp_path):
        store.commit([Commit(key="a/1", version=0)])
        assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 3

    def test_a_commit_is_synced_before_it_returns(self, store):
        """No kill shows this: only a power cut loses what the kernel has yet to write."""
        with store._writing() as db:
            assert db.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
            assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)

    def test_a_scrub_holds_up_no_write_during_an_export_and_follows_it(self, store, tmp_path):
        def is_on_disk():
            # Closing a descriptor of the files here would drop this process's locks on them.
            return not subprocess.run(["grep", "-rq", "Heron", tmp_path]).returncode

        def delete_meanwhile(_):
            gone = Commit(key="a/1", version=1, records={"x": None}, scrub=True)
            assert store.commit([gone]) == [True] and is_on_disk()
            with closing(SQLiteStore(store.path, lock_timeout=0.5)) as rival:
                rival.open()
                assert rival.commit([Commit(key="a/2", version=0)]) == [True]

        store.commit([Commit(key="a/1", version=0, records={"x": b'"Heron"'})])
        store.dump(delete_meanwhile)
        assert not all(is_on_disk() for _ in range(5000))

    def test_a_commit_and_a_version_read_take_few_statements(self, store):
        store.commit([Commit(key="a/1", version=0)])
        statements = []
        for db in (store._writer, store._peeker):
            db.set_trace_callback(statements.append)
        store.commit([Commit(key="a/1", version=1, records={f"x/{n}": b"1" for n in range(9)})])
        store.version_now("a/1")
        verbs = [statement.split()[0] for statement in statements]
        assert verbs == ["BEGIN", "UPDATE", "INSERT", "COMMIT", "SELECT"]


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


def foreign(path):
    path.unlink()
    run_sql(path, "CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer"),
        (lambda path: path.write_bytes(b"my shopping list\n" * 99), "not a database"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:-9000] + b"\xff" * 9000),
            "damaged|malformed",
        ),
        (foreign, "another program"),
    ],
)
def test_a_bad_database_is_refused_with_its_bytes_untouched(tmp_path, spoil, complaint):
    path = tmp_path / "a.db"
    with closing(SQLiteStore(path)) as store:
        store.open()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=complaint):
        SQLiteStore(path).open()
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
