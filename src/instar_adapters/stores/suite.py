"""The store contract as tests. To test your own store, subclass this in a pytest module:

    class TestMyStore(StoreSuite):
        @pytest.fixture
        def make_store(self, tmp_path):
            return lambda: MyStore(tmp_path)

Each call of `make_store` gives another unopened handle on the same, at first empty, data.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pytest
from msgspec.structs import replace

from instar_proto.errors import StoreError
from instar_proto.internal.runtime import (
    Changes,
    Claim,
    Dumped,
    LogQuery,
    LogRow,
    StoredTask,
    TagQuery,
)
from instar_proto.machine import Index
from instar_proto.runtime import Commit, Snapshot, Store

MakeStore = Callable[[], Store]
_ANY = (-(2**62), 2**62)


def _task(task_id: str, due: float | None = 0, **fields: Any) -> StoredTask:
    defaults: dict[str, Any] = {"key": "a/1", "kind": "Job", "topic": None, "created": 0}
    return StoredTask(id=task_id, body=b"{}", due=due, **(defaults | fields))


def _claim(owner: str, now: float, limit: int = 64) -> Claim:
    return Claim(owner, now, now + 20, ("a",), ("Job",), limit)


def _bodies(store: Store, query: LogQuery) -> list[bytes]:
    return [row.body for row in store.log(query)]


def _is_listed(name: str, changes: Changes) -> bool:
    return changes.listed is None or name.partition("/")[0] in changes.listed


def _write(store: Store, key: str, records: dict[str, bytes | None]) -> int:
    assert store.commit([Commit(key=key, version=store.version(key), records=records)]) == [True]
    return store.version(key)


def _index(store: Store, key: str, *terms: Index) -> None:
    assert store.commit([Commit(key=key, version=store.version(key), terms=list(terms))]) == [True]


class StoreSuite:
    """The tests that any `Store` must pass. Subclass it, and give it a `make_store` fixture."""

    @pytest.fixture
    def store(self, make_store: MakeStore) -> Iterator[Store]:
        with closing(make_store()) as store:
            store.open()
            yield store

    def test_an_unknown_key_is_empty_and_reading_does_not_create_it(self, store: Store) -> None:
        assert store.load("a/1") == Snapshot()
        assert (store.version("a/1"), store.keys("a")) == (0, [])
        assert store.version_now("a/1") in (0, None)

    def test_records_are_written_replaced_and_deleted(self, store: Store) -> None:
        store.commit([Commit(key="a/1", version=0, records={"x": b"1", "y\t é'": b"2", "z": b"3"})])
        store.commit([Commit(key="a/1", version=1, due=1e9 + 0.25, records={"x": b"4", "z": None})])
        assert store.load("a/1") == Snapshot(2, 1e9 + 0.25, {"x": b"4", "y\t é'": b"2"})
        assert store.version_now("a/1") in (2, None)

    def test_changes_bring_a_reader_up_to_date(self, store: Store) -> None:
        assert store.changes("a/1", 0) == Changes(0, None, {})
        _write(store, "a/1", {"head": b"1", "x/1": b"2", "x/2": b"3"})
        known = store.load("a/1").records
        store.commit([Commit(key="a/1", version=1, due=5, records={"x/2": None, "x/3": b"4"})])
        for since in (0, 1, 99):
            found = store.changes("a/1", since)
            have = known if since == 1 else {}
            records = {n: body for n, body in have.items() if not _is_listed(n, found)}
            records |= {name: body or have[name] for name, body in found.records.items()}
            assert Snapshot(found.version, found.due, records) == store.load("a/1")

    def test_changes_name_an_old_record_only_if_its_table_has_lost_one(self, store: Store) -> None:
        _write(store, "a/1", dict.fromkeys(["head", "x/1", "y/1", "y/2", "z/1", "z/2"], b"1"))
        _write(store, "a/1", {"head": b"2", "y/2": None, "z/2": None, "z/3": b"3"})
        found = store.changes("a/1", 1, ["z"])
        assert (found.records, {*(found.listed or ())}) == ({"head": b"2", "y/1": None}, {"y"})
        found = store.changes("a/1", 2)
        assert not (found.records or found.listed or found.listed is None)

    def test_changes_leave_out_whole_tables_and_not_their_neighbours(self, store: Store) -> None:
        kept = ["head", "m-/1", "m.", "m0", "m0/1", "mm/1", "z/\U0001f600", "é/1"]
        left_out = ["m", "m/", "m/1", "m/\U0001f600", "m-x/1", "a/1"]
        _write(store, "a/1", dict.fromkeys(kept + left_out, b"1"))
        _write(store, "a/2", {"other": b"1"})
        found = store.changes("a/1", 0, ["m", "m-x", "a", "unused"])
        assert found.records == dict.fromkeys(kept, b"1")

    def test_records_are_looked_up_by_name(self, store: Store) -> None:
        many = {f"x/{n}": b"%d" % n for n in range(200)}
        _write(store, "a/1", {**many, "head": b"1"})
        assert store.look_up("a/1", [*many, "x/none"]) == many
        assert store.look_up("a/1", []) == store.look_up("a/2", ["head"]) == {}
        assert store.look_up_now("a/1", ["head", "y/1"]) in ({"head": b"1"}, None)

    def test_tagged_keys_come_in_pages_highest_first(self, store: Store) -> None:
        for key, body in {"a/1": b"2", "a/2": b"1", "a/3": b"2", "a/4": b"0", "ab/1": b"9"}.items():
            _write(store, key, {"tag/t": body, "tag/other": b"5"})
        _write(store, "a/2", {"tag/t": b"3"})
        _write(store, "a/4", {"tag/t": None})
        first = store.tagged(TagQuery("a", "t", 2))
        assert first == [(b"3", "a/2"), (b"2", "a/3")]
        assert store.tagged(TagQuery("a", "t", 2, before=first[-1])) == [(b"2", "a/1")]
        assert store.tagged(TagQuery("a", "none", 2)) == []

    def test_postings_are_one_keys_highest_documents(self, store: Store) -> None:
        low, high, far = -(2**31), 2**31 - 1, 2**40
        _index(store, "a/1", *(Index(n, (low, 7)) for n in (2, far, 1, 0, -1)), Index(5, (high,)))
        _index(store, "a/2", Index(9, (7, 8)))
        expected = [[5], [far, 2], [], [far, 2]]
        assert store.postings("a/1", [high, 7, 8, low], 2) == expected
        assert store.postings_now("a/1", [high, 7, 8, low], 2) in (expected, None)
        assert store.postings("a/1", [7], 9) == [[far, 2, 1]]
        assert (store.postings("a/3", [7], 9), store.postings("a/1", [], 9)) == ([[]], [])

    def test_groups_of_documents_are_found_across_keys(self, store: Store) -> None:
        _index(store, "a/1", Index(-256, (7,)), Index(256, (7,)), Index(257, (9,)))
        for number in range(2, 70):
            _index(store, f"a/{number}", Index(256, (5,)))
        _index(store, "a/70", Index(256, (8,)), Index(512, (8, 9)))
        seven = [("a/1", 1, 7), ("a/1", -1, 7)]
        assert store.having([[(7, 7), (6, 6)]], _ANY, 9) == [seven, []]
        assert store.having([[(6, 8)]], _ANY, 3) == [[("a/70", 2, 8), ("a/70", 1, 8), seven[0]]]
        assert store.having([[(6, 8)]], (-256, 0), 9) == [seven[1:]]
        assert store.having([[(6, 8)], [(1, 1), (9, 9)]], _ANY, 9) == [[("a/70", 2, 8), seven[0]]]

    def test_terms_change_in_order_and_not_with_a_stale_commit(self, store: Store) -> None:
        many = tuple(range(100, 300))
        _index(store, "a/1", Index(1, (7, 8, *many)), Index(2, (7,)), Index(2, (7,)))
        _index(store, "a/1", Index(1, (8, 9), (7, 8, *many)), Index(3, (7,)), Index(3, (), (6, 7)))
        stale = Commit(key="a/1", version=1, terms=[Index(None), Index(4, (7,))])
        assert store.commit([stale]) == [False]
        assert store.postings("a/1", [7, 8, 9, 299], 9) == [[2], [1], [1], []]

    def test_a_keys_terms_are_dropped_or_erased_together(self, store: Store) -> None:
        for key in ("a/1", "a/2", "a/3"):
            _index(store, key, Index(1, (7,)), Index(0, (8,)))
        _index(store, "a/2", Index(2, (7,)), Index(None), Index(3, (7,)))
        store.erase("a/3")
        _index(store, "a/4", Index(4, (7,)))
        found = [store.postings(key, [7], 9) for key in ("a/1", "a/2", "a/3", "a/4")]
        assert found == [[[1]], [[3]], [[]], [[4]]]
        assert store.having([[(8, 8)]], _ANY, 9) == [[("a/1", 0, 8)]]

    def test_a_filled_store_has_the_terms_that_it_was_given(self, store: Store) -> None:
        store.fill([("a/1", Snapshot(3, terms=[Index(1, (7,)), Index(0, (8,))]))])
        assert store.postings("a/1", [7], 9) == [[1]]
        assert store.having([[(8, 8)]], _ANY, 9) == [[("a/1", 0, 8)]]

    def test_an_erased_key_has_no_records_and_repeats_no_version(self, store: Store) -> None:
        _write(store, "a/2", {"x": b"kept"})
        _write(store, "a/1", {"x": b"1", "tag/t": b"1"})
        last = _write(store, "a/1", {"y": b"2"})
        store.erase("a/1")
        store.erase("a/unknown")
        assert (store.load("a/1").records, store.tagged(TagQuery("a", "t", 9))) == ({}, [])
        assert store.commit([Commit(key="a/1", version=last)]) == [False]
        assert _write(store, "a/1", {"x": b"3"}) > last
        assert store.changes("a/1", last) == Changes(store.version("a/1"), None, {"x": b"3"})
        assert store.load("a/2") == Snapshot(1, None, {"x": b"kept"})

    def test_an_erased_key_leaves_no_name_timer_or_task(self, store: Store) -> None:
        store.commit([Commit(key="a/1", version=0, due=0, tasks=[_task("t", topic="x")])])
        store.erase("a/1")
        assert (store.load("a/1"), store.keys("a"), store.tasks()) == (Snapshot(), [], [])
        assert store.claim(_claim("me", 9)).keys == []

    def test_a_health_check_leaves_a_sound_store_as_it_was(self, store: Store) -> None:
        _write(store, "a/1", {"x": b"1"})
        store.check_health()
        dumped: list[Dumped] = []
        store.dump(dumped.append)
        assert (dumped, store.damaged()) == ([("a/1", Snapshot(1, None, {"x": b"1"}))], [])

    def test_a_journal_is_read_by_topic_or_person_and_backwards(self, store: Store) -> None:
        rows = [LogRow("j", 0, b"%d" % n, f"t{n % 2}", person=f"p{n % 3}") for n in range(7)]
        store.commit([Commit(key="", logs=[*rows, LogRow("other", 0, b"9", "t0", person="p0")])])
        assert _bodies(store, LogQuery("j", 9, topic="t1")) == [b"1", b"3", b"5"]
        assert _bodies(store, LogQuery("j", 9, topic="t0", person="p0")) == [b"0", b"6"]
        page = store.log(LogQuery("j", 2, person="p0"))
        assert [(row.body, row.person) for row in page] == [(b"3", "p0"), (b"6", "p0")]
        start, end = page[0].seq, page[1].seq
        assert _bodies(store, LogQuery("j", 2, before=start)) == [b"1", b"2"]
        assert _bodies(store, LogQuery("j", 9, after=start, before=end)) == [b"4", b"5"]
        store.prune_log("j", 2, 0)
        assert _bodies(store, LogQuery("j", 9, person="p0")) == [b"6"]

    def test_a_purge_drops_a_persons_tasks_and_rows_under_every_key(self, store: Store) -> None:
        kept = _task("kept", topic="t", person="stays")
        tasks = [_task("t", topic="t", person="gone"), kept]
        logs = [LogRow("j", 0, b"1", "t", person="gone"), LogRow("j", 0, b"2", "t")]
        store.commit([Commit(key="a/1", logs=logs, tasks=tasks)])
        assert store.tasks_of("stays") == [kept]
        store.commit([Commit(key="b/1", purged_people=["gone"], scrub=True)])
        assert (store.tasks(), _bodies(store, LogQuery("j", 9, topic="t"))) == ([kept], [b"2"])

    def test_a_purged_row_takes_along_the_task_that_repeats_it(self, store: Store) -> None:
        gone, kept = _task("gone", topic="t"), replace(_task("kept", topic="t"), body=b"2")
        logs = [LogRow("j", 0, task.body, "t") for task in (gone, kept)]
        store.commit([Commit(key="a/1", logs=logs, tasks=[gone, kept])])
        first = store.log(LogQuery("j", 9))[0].seq
        store.commit([Commit(key="", purged_rows=[first, first, first + 99], scrub=True)])
        assert (store.tasks(), _bodies(store, LogQuery("j", 9, topic="t"))) == ([kept], [b"2"])

    def test_a_filled_store_knows_its_people_and_tags(self, store: Store) -> None:
        row = LogRow("j", 3, b"1", seq=4, person="p")
        rows: list[Dumped] = [("a/1", Snapshot(7, None, {"tag/t": b"1"})), _task("t", person="p")]
        store.fill([*rows, row])
        dumped: list[Dumped] = []
        store.dump(dumped.append)
        assert (dumped, store.log(LogQuery("j", 9, person="p"))) == ([*rows, row], [row])
        assert store.tagged(TagQuery("a", "t", 9)) == [(b"1", "a/1")]
        assert store.changes("a/1", 6).records == {"tag/t": b"1"}

    def test_keys_are_listed_by_kind(self, store: Store) -> None:
        store.commit([Commit(key=key, version=0) for key in ("a/b", "ab/1", "a/B/2", "b/1")])
        assert store.keys("a") == ["a/B/2", "a/b"]

    def test_a_stale_commit_is_skipped_whole_and_spares_its_batch(self, store: Store) -> None:
        store.commit([Commit(key="a/1", version=0)])
        logs = [LogRow("j", 0, b"1")]
        stale = Commit(key="a/1", version=0, records={"x": b"1"}, tasks=[_task("t")], logs=logs)
        ahead = Commit(key="a/3", version=5)
        assert store.commit([stale, Commit(key="a/2", version=0), ahead]) == [False, True, False]
        assert store.load("a/1") == Snapshot(1)
        assert (store.tasks(), store.log(LogQuery("j", 9))) == ([], [])

    def test_all_survives_a_reopening(self, store: Store, make_store: MakeStore) -> None:
        task, logs = _task("t", topic="x", owner="me", attempts=1), [LogRow("j", 1, b"1")]
        store.commit([Commit(key="a/1", version=0, records={"x": b"1"}, tasks=[task], logs=logs)])
        store.close()
        with closing(make_store()) as again:
            again.open()
            assert again.load("a/1").records == {"x": b"1"}
            assert (again.tasks(), _bodies(again, LogQuery("j", 9))) == ([task], [b"1"])

    def test_tasks_are_added_once_rescheduled_and_finished(self, store: Store) -> None:
        store.commit([Commit(key="a/1", tasks=[_task("t"), _task("u")])])
        parked = _task("u", None, attempts=5, reason="error")
        store.commit([Commit(key="a/1", tasks=[_task("t", 9)], rescheduled=[parked, _task("v")])])
        assert store.tasks() == [_task("t"), parked]
        store.commit([Commit(key="a/1", finished=["t", "unknown"])])
        assert store.tasks() == [parked]
        assert store.claim(_claim("me", 1e9)).tasks == []
        assert store.version("a/1") == 0

    def test_a_claim_leases_what_is_due_and_of_its_kinds(self, store: Store) -> None:
        tasks = [_task("t", 5), _task("later", 12), _task("other", 0, kind="Other")]
        due = {"a/1": 10, "a/2": 11, "b/1": 0}
        store.commit([Commit(key=key, version=0, due=at) for key, at in due.items()])
        store.commit([Commit(key="a/1", tasks=tasks)])
        work = store.claim(_claim("me", 10))
        assert (work.keys, work.next_due) == (["a/1"], 11)
        assert work.tasks == [_task("t", 30, attempts=1, owner="me")]
        again = store.claim(_claim("you", 10))
        assert (again.keys, again.tasks, store.version("a/1")) == ([], [], 1)
        lapsed = store.claim(_claim("you", 30))
        assert "a/1" in lapsed.keys and _task("t", 50, attempts=2, owner="you") in lapsed.tasks

    def test_a_claim_takes_the_earliest_up_to_its_limit(self, store: Store) -> None:
        store.commit([Commit(key="a/1", tasks=[_task(f"t{n}", 9 - n) for n in range(5)])])
        work = store.claim(_claim("me", 10, limit=2))
        assert ([task.id for task in work.tasks], work.next_due) == (["t4", "t3"], 7)

    def test_only_the_holder_renews_or_releases_a_lease(self, store: Store) -> None:
        store.commit([Commit(key="a/1", tasks=[_task("t")])])
        store.claim(_claim("me", 0))
        store.renew("me", [("a/1", "t")], 40)
        store.renew("you", [("a/1", "t")], 99)
        store.release("you", 1)
        assert store.tasks() == [_task("t", 40, attempts=1, owner="me")]
        store.release("me", 2)
        assert store.tasks() == [_task("t", 2)]

    def test_a_lock_has_one_holder_until_it_ends(self, store: Store) -> None:
        assert store.lock("poller", "me", 0, 20)
        assert not store.lock("poller", "you", 10, 30)
        assert store.lock("other", "you", 10, 30)
        assert store.lock("poller", "me", 10, 30)
        assert not store.lock("poller", "you", 25, 45)
        assert store.lock("poller", "me", 26, 26)
        assert store.lock("poller", "you", 26, 46)
        assert store.lock("poller", "me", 46, 66)

    def test_a_journal_is_read_by_cursor_time_and_limit(self, store: Store) -> None:
        rows = [LogRow("j", n, b"%d" % n) for n in range(5)]
        store.commit([Commit(key="", logs=[*rows, LogRow("other", 9, b"9")])])
        assert _bodies(store, LogQuery("j", 2)) == [b"3", b"4"]
        first = store.log(LogQuery("j", 1, after=0))[0]
        assert _bodies(store, LogQuery("j", 2, after=first.seq)) == [b"1", b"2"]
        assert _bodies(store, LogQuery("j", 9, since=3)) == [b"3", b"4"]

    def test_pruning_keeps_the_newest_and_never_reuses_a_cursor(self, store: Store) -> None:
        logs = [LogRow("j", n, b"%d" % n) for n in range(5)]
        tasks = [_task("old"), _task("new", created=9), _task("other", kind="Other")]
        store.commit([Commit(key="a/1", logs=logs, tasks=tasks)])
        last = store.log(LogQuery("j", 1))[0].seq
        store.prune_log("j", 3, 0)
        assert _bodies(store, LogQuery("j", 9)) == [b"2", b"3", b"4"]
        store.prune_log("j", 3, 99)
        store.prune_tasks("Job", 5)
        store.commit([Commit(key="", logs=[LogRow("j", 100, b"5")])])
        assert [row.seq > last for row in store.log(LogQuery("j", 9))] == [True]
        assert [task.id for task in store.tasks()] == ["other", "new"]

    def test_a_purge_drops_a_topics_tasks_and_rows_under_every_key(self, store: Store) -> None:
        logs = [LogRow("j", 0, b"1", "gone"), LogRow("j", 0, b"2", "kept")]
        store.commit([Commit(key="b/1", logs=logs, tasks=[_task("t", key="b/1", topic="gone")])])
        after = _task("after", topic="gone")
        store.commit([Commit(key="a/1", purged_topics=["gone"], tasks=[after], scrub=True)])
        assert (store.tasks(), _bodies(store, LogQuery("j", 9))) == ([after], [b"2"])

    def test_a_dump_gives_back_what_filled_the_store(self, store: Store) -> None:
        rows: list[Dumped] = [
            ("a/1", Snapshot(7, 12.5, {"x": b"1"})),
            ("a/2", Snapshot(1)),
            _task("t", attempts=2, reason="error"),
            LogRow("j", 3, b"1", "topic", seq=40),
        ]

        def cut_off() -> Iterator[Dumped]:
            yield from rows
            raise EOFError

        with pytest.raises(EOFError):
            store.fill(cut_off())
        store.fill(rows)
        dumped: list[Dumped] = []
        store.dump(dumped.append)
        assert dumped == rows
        with pytest.raises(StoreError, match="not empty"):
            store.fill([])
        store.commit([Commit(key="", logs=[LogRow("j", 4, b"2")])])
        assert _bodies(store, LogQuery("j", 9, after=40)) == [b"2"]
        assert store.claim(_claim("me", 13)).keys == ["a/1"]

    def test_rivals_lose_no_update_and_share_no_task(
        self, store: Store, make_store: MakeStore
    ) -> None:
        store.commit([Commit(key="a/1", tasks=[_task(f"t{n}") for n in range(40)])])

        def compete(name: str) -> list[str]:
            rival, taken = make_store(), []
            rival.open()
            for _ in range(10):
                applied = False
                while not applied:
                    seen = rival.load("a/count")
                    count = b"%d" % (int(seen.records.get("n", b"0")) + 1)
                    commit = Commit(key="a/count", version=seen.version, records={"n": count})
                    [applied] = rival.commit([commit])
                taken += [task.id for task in rival.claim(_claim(name, 0, limit=2)).tasks]
            rival.close()
            return taken

        # A store that does not block is only ever called from one thread.
        with ThreadPoolExecutor(4 if store.blocking else 1) as pool:
            taken = [task_id for ids in pool.map(compete, "abcd") for task_id in ids]
        assert store.load("a/count").records == {"n": b"40"}
        assert sorted(taken) == sorted(f"t{n}" for n in range(40))
