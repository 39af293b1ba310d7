"""A process that finds another's commit takes in what changed, and ends as a new one would."""

import json
import random
from collections import Counter
from contextlib import closing, suppress

import pytest

from instar_adapters.stores import SQLiteStore
from instar_proto import UsageError, conversation, flow
from instar_proto.machine import Tallied
from instar_proto.message import Message
from instar_proto.records import Records
from instar_proto.routing import Attempt, DoorResult, RoutingSettings
from instar_proto.runtime import Host, MemoryStore
from instar_proto.topics import Topic, TopicHooks, events
from instar_proto.topics._items.beliefs import Beliefs
from instar_proto.topics._items.disputes import open_disputes
from instar_proto.topics._items.evidence import Evidence

CONFIG = conversation.Config(models=RoutingSettings(order=("callable",)))
NOW = 1e9
WORDS = ["Dublin", "Oslo", "billing", "Postgres", "Friday", "refunds", "backups", "staging"]


class Processes:
    """Two hosts on one store. Either may commit just before the other does, or hold posts."""

    def __init__(self, store, seed):
        self.dice, self.store, self.said = random.Random(seed), store, []
        self.hosts = [self.start(), self.start()]
        self.rival, commit = None, store.commit

        def commit_after_the_rival(commits):
            rival, self.rival = self.rival, None
            if rival:
                self.act(rival)
            return commit(commits)

        store.commit = commit_after_the_rival

    def start(self):
        hooks = TopicHooks(rank_of=lambda sender, rank: rank)
        assembly = conversation.assemble(
            CONFIG, lambda: f"{self.dice.getrandbits(128):032x}", hooks
        )
        return Host(assembly, self.store, lambda: NOW, worker=False)

    def run(self, host, work):
        running = host.start(work)
        while requests := host.poll():
            for request in requests:
                is_model = isinstance(request.task, Attempt)
                request.finish(DoorResult("ok", self.answer()) if is_model else None)
        return running.result()

    def item(self):
        names = self.store.load("topic/t").records
        return self.dice.choice(sorted(n[4:] for n in names if n.startswith("ref/")) or ["none"])

    def text(self):
        return "We always use " + " and ".join(self.dice.sample(WORDS, 3))

    def answer(self):
        kind = self.dice.choice(["new-ref", "new-ref", "reref", "affirm", "contradict", "conflict"])
        signal = {"signal": kind, "quote": "We always use", "text": self.text(), "stance": "firm"}
        signal |= {"refKind": "fact", "refId": self.item(), "conflictsWith": self.item()}
        return json.dumps({"signals": [signal | {"replaces": self.item()}]})

    def act(self, host):
        dice, item, rank = self.dice, self.item(), self.dice.randrange(3)
        self.said.append(f"m{len(self.said)}")
        message = Message(self.said[-1], "user", self.text(), f"u{rank}", rank=rank)
        edit = Message(dice.choice(self.said), "user", self.text())
        weights = {
            flow.send(Topic, "t", events.Heard(message)): 30,
            flow.send(Topic, "t", events.Record(self.text(), settled=not rank)): 20,
            flow.send(Topic, "t", events.Confirm(item)): 5,
            flow.send(Topic, "t", events.Retract(item)): 5,
            flow.send(Topic, "t", events.Titled(self.text())): 3,
            flow.send(Topic, "t", events.Edited(edit)): 4,
            flow.send(Topic, "t", events.Deleted(edit.id)): 4,
            flow.send(Topic, "t", events.Forget(item)): 4,
            flow.send(Topic, "t", events.Forget()): 1,
            flow.post(Topic, "t", events.Pin(item, bool(rank))): 8,
            flow.post(Topic, "t", events.Summarised(self.text() if rank else None)): 5,
            flow.post(Topic, "t", Tallied({"reads": 1})): 5,
            flow.erase(Topic, "t"): 1,
        }
        with suppress(UsageError):
            self.run(host, *dice.choices([*weights], [*weights.values()]))

    def seen_by(self, host):
        return self.run(host, flow.read(Topic, "t", everything))


def everything(topic, now):
    beliefs, known = topic.beliefs, topic._tagger._known
    refs = list(beliefs.refs.values())
    whole = {name: t for name, t in topic.records._tables.items() if name not in topic.looked_up}
    return {
        "tables": {name: table.rows for name, table in whole.items()},
        "head": topic.state.head,
        "refs": [(ref, beliefs.evidence(ref.id), beliefs.named(ref.short_id)) for ref in refs],
        "by text": [beliefs.with_text(ref.text) for ref in refs],
        "standing": sorted(beliefs.standing(now), key=lambda each: each[1]),
        "disputes": open_disputes(beliefs),
        "groups": (beliefs.index.groups(), beliefs.index.withdrawn()),
        "words": beliefs.index.words().scores(("dublin", "oslo", "bill")),
        "briefing": topic.briefing(now, about="Dublin").text,
        "tags": (topic.listed, known.standing, known.conflicted),
        "indexed": {name: text for name, text in known.texts.items() if text},
        "next seq": beliefs._seq,
    }


@pytest.mark.parametrize("seed", range(6))
def test_a_topic_that_has_caught_up_equals_one_restored_afresh(tmp_path, seed):
    store = MemoryStore() if seed % 3 else SQLiteStore(tmp_path / "a.db")
    store.open()
    with closing(store):
        world = Processes(store, seed)
        for _ in range(120):
            one, other = world.dice.sample(world.hosts, 2)
            world.rival = other if world.dice.random() < 0.2 else None
            world.act(one)
            world.rival = None
            if world.dice.random() < 0.5:
                world.run(other, flow.send(Topic, "t", Tallied({})))  # It commits what it posted.
                assert world.seen_by(other) == world.seen_by(world.start())


@pytest.mark.parametrize("mishap", [None, "has posted", "loses a race"])
def test_catching_up_reads_and_builds_only_what_changed(mishap):
    store, fetched = MemoryStore(), []
    world, changes = Processes(store, 0), store.changes
    one, other = world.hosts

    def record(host, text):
        return world.run(host, flow.send(Topic, "t", events.Record(text)))

    def beliefs():
        return world.run(one, flow.read(Topic, "t", lambda topic, now: topic.beliefs))

    for number in range(50):
        record(other, f"Service {number} is in Dublin")
    record(one, "Billing is in Oslo")
    before = beliefs()
    record(other, "Staging is in Oslo")
    beliefs()
    store.changes = lambda *args: fetched.append(changes(*args)) or fetched[-1]
    if mishap == "has posted":
        world.run(one, flow.post(Topic, "t", events.Summarised("Hosting")))
    if mishap == "loses a race":
        world.rival, world.act = other, lambda host: record(host, "Backups run on Friday")
        world.run(one, flow.send(Topic, "t", events.Summarised("Hosting")))
    else:
        record(other, "Backups run on Friday")

    assert beliefs() is before and len(before.refs) == 53
    assert 0 < sum(len(each.records) for each in fetched) < 5


def test_evidence_that_another_process_has_replaced_goes_last():
    theirs, ours = Records(), Records()
    writer, reader = Beliefs(records=theirs), Beliefs(records=ours)
    writer.add("r", "fact", "Billing is in Oslo")
    for kind, message in (("user-reref", "a"), ("user-reref", "b"), ("extract-user", "a")):
        writer.fold(Evidence("r", kind, message, NOW))
        ours.catch_up(theirs.take_changes(), (), {})
        reader.catch_up(Counter())
    assert [kept.evidence.message_id for kept in reader.evidence("r")] == ["b", "a"]
