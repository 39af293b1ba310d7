"""The index through which topics are listed and searched."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.stores import SQLiteStore
from instar_adapters.testing import Harness
from instar_proto._terms import codes_of
from instar_proto.beacon import flows as promises
from instar_proto.machine import Index
from instar_proto.message import Message
from instar_proto.records import Records
from instar_proto.topics import Topic, events
from instar_proto.topics._search import latest
from tests.support.http import client_for
from tests.support.search import found
from tests.support.stores import FORMAT_1

pytestmark = pytest.mark.anyio


class Watched(SQLiteStore):
    """Notes the topics whose records are read."""

    def __init__(self, path):
        super().__init__(path)
        self.read = set()

    def load(self, key):
        self.read.add(key)
        return super().load(key)

    def changes(self, key, since, without=()):
        self.read.add(key)
        return super().changes(key, since, without)

    def topics_read(self):
        return {key for key in self.read if key.startswith("topic/")}


async def test_a_list_loads_no_topic_and_a_search_only_its_matches(tmp_path):
    store = Watched(tmp_path / "a.db")
    texts = ("We deploy on Fridays.", "We deploy from Oslo.", "予算は五万円", "Серверы в Москве")
    async with Harness.open(store) as kit:
        for number, text in enumerate(texts):
            await kit.instar.topics.record(f"t{number}", text)
        await kit.instar.topics.set_title("t0", "Release plan")
        searches = {"": "", "deployment oslo": "t1", "予算": "t2", "москве": "t3", "plans": "t0"}
        for query, match in (searches | {"t3": "t3", "oslo fridays": ""}).items():
            await kit.restart()
            store.read.clear()
            async with client_for(kit.instar) as client:
                page = await client.get("/dashboard", params={"q": query})
            assert store.topics_read() == ({f"topic/{match}"} if match else set())
            assert f"topic={match}" in page.text or (query and not match)


@pytest.mark.parametrize("whole", [True, False])
async def test_what_is_forgotten_leaves_the_index_and_the_file(tmp_path, whole):
    async with Harness.open(tmp_path / "a.db") as kit:
        topics = kit.instar.topics
        await topics.record("t", "We host in Oslo.")
        gone = await topics.record("t", "We host a zanzibar.")
        await topics.set_title("t", "Zanzibar" if whole else "Hosting")
        await kit.restart()
        await kit.instar.forget("t", None if whole else gone)
        run = kit.instar.driver.run
        assert await found(kit.instar, "zanzibar") == []
        assert await found(kit.instar, "host") == (
            [] if whole else ["Hosting (t)", "We host in Oslo."]
        )
        previews = [each.preview for each in await run(latest(9))]
        assert previews == ([] if whole else ["We host in Oslo."])
        assert not any(b"anzib" in file.read_bytes() for file in tmp_path.iterdir())


_STEPS = st.lists(
    st.tuples(
        st.sampled_from(["record", "retract", "forget", "forget-all", "title", "hear", "restore"]),
        st.sampled_from(["red fox", "red hen", "old hen", ""]),
    ),
    max_size=14,
)


@given(_STEPS)
def test_the_stored_tags_and_terms_are_always_those_of_the_state(steps):
    ids, saved = (f"{number:032x}" for number in range(999)), {}
    topic, indexed = Topic("t", ids.__next__), set()
    for now, (step, text) in enumerate(steps):
        ref = topic.beliefs.with_text(text)
        event = {
            "record": text and events.Record(text),
            "retract": ref and events.Retract(ref.id),
            "forget": ref and events.Forget(ref.id),
            "forget-all": events.Forget(),
            "title": events.Titled(text),
            "hear": events.Heard(Message(str(now), "user", "ok")),
        }.get(step)
        for change in topic.handle(event, now) if event else ():
            if isinstance(change, Index) and change.document is None:
                indexed.clear()
            elif isinstance(change, Index) and change.document <= 0:
                indexed -= {(change.document, term) for term in change.removed}
                indexed |= {(change.document, term) for term in change.added}
        saved = {k: v for k, v in (saved | topic.records.take_changes()).items() if v}
        fresh = Topic("t", ids.__next__, records=Records(saved))
        texts = [ref.text for ref in fresh.beliefs.refs.values()]
        texts += [f"t {fresh.listed.title}"] if fresh.listed else []
        tags = dict(fresh.records.tags)
        assert {term for _, term in indexed} == set(codes_of(" ".join(texts)))
        assert tags.get("active") == (fresh.listed and fresh.listed.value)
        topic = fresh if step == "restore" else topic


async def test_a_store_of_format_1_is_listed_and_searched(tmp_path):
    old = shutil.copy(FORMAT_1 / "store.sqlite", tmp_path / "old.db")
    async with Harness.open(old, worker=False, config={"beacon": {"enabled": True}}) as kit:
        topics, run = kit.instar.topics, kit.instar.driver.run
        listed = await run(latest(99))
        # All that "support" has is a refusal.
        assert sorted(["support", *(each.topic for each in listed)]) == await topics.names()
        for each in listed:
            assert each == await topics.read(each.topic, lambda machine, _: machine.listed)
            for ref in (await topics.refs(each.topic)).refs:
                assert ref.text in await found(kit.instar, ref.text)
        pending = await kit.instar.beacon.commitments(only_pending=True)
        assert pending and set(await run(promises.owing(99))) == {p.topic or "" for p in pending}


def test_track_gives_a_topic_its_files_name(cli, tmp_path):
    (tmp_path / "予算.txt").write_text("User: We host in Oslo.\nAssistant: Noted.\n")
    assert cli("track", "予算.txt")[0] == 0
    store = SQLiteStore(tmp_path / "instar.db")
    store.open()
    [key] = store.keys("topic")
    assert Topic(key[6:], str, records=Records(store.load(key).records)).listed.title == "予算"
    store.close()
