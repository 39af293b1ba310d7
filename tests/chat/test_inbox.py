"""The inbox's rules, on the synchronous host."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.testing import Harness
from instar_proto import conversation, flow, inbox
from instar_proto.errors import AnswerPending, UsageError
from instar_proto.inbox import Answered, Arrived, Handle, Inbox, Named, Say, TopicNames, Update
from instar_proto.machine import NOTICES
from instar_proto.sim import Host
from instar_proto.sim._host import Outcome
from instar_proto.times import DAY, HOUR

TOPIC = "web:1"


class Bot:
    """Handles an update in ten seconds, unless its text is in `failing`."""

    def __init__(self, *, has_handler=True):
        self.host = Host(assemble)
        self.handled, self.said, self.failing = [], [], set()
        self.host.handle(Say, self._say)
        if has_handler:
            self.host.handle(Handle, self.handle)

    def put(self, text, topic=TOPIC, **more):
        update = Update(**{"id": text, "topic": topic, "message_id": text, "text": text} | more)
        return self.send(Arrived(update), topic)

    def send(self, event, topic=TOPIC):
        return self.host.run(flow.send(Inbox, topic, event))

    def stored(self):
        rows = self.host.store.load(f"inbox/{TOPIC}").records.values()
        return b"".join([*rows, *(task.body for task in self.host.store.tasks())])

    def handle(self, task):
        self.handled.append(task.update.text)
        return Outcome(after=10, failure="error" if task.update.text in self.failing else None)

    def _say(self, task):
        self.said.append(task.text)
        return Outcome(after=1)


def assemble(new_id):
    assembly = conversation.assemble(conversation.Config(), new_id)
    assembly.add(inbox.SPEC, None)
    return assembly


def test_a_failing_update_holds_up_only_its_own_topic_and_only_until_it_is_parked():
    bot = Bot()
    bot.failing.add("bad")
    bot.put("bad"), bot.put("next"), bot.put("elsewhere", "web:2")
    bot.host.advance(HOUR)
    assert bot.handled == ["bad", "elsewhere", "bad", "bad", "bad", "bad", "next"]
    assert [text[:5] for text in bot.said] == ["Sorry"]
    (notice,) = bot.host.run(flow.entries(NOTICES, 10))
    assert (notice.entry.kind, notice.entry.topic) == ("chat-parked", None)
    assert [task.due for task in bot.host.store.tasks() if task.kind == "Handle"] == [None]


@given(st.lists(st.one_of(st.sampled_from("abcdef"), st.integers(0, 40), st.none()), max_size=30))
def test_through_crashes_and_redeliveries_all_is_handled_in_order_and_leaves(steps):
    bot = Bot()
    for step in steps:
        if step is None:
            bot.host.crash()
        elif isinstance(step, str):
            bot.put(step, message_id="1")
        else:
            bot.host.advance(step)
    bot.host.advance(HOUR)
    arrived = list(dict.fromkeys(step for step in steps if isinstance(step, str)))
    assert bot.handled == sorted(bot.handled, key=arrived.index)
    assert list(dict.fromkeys(bot.handled)) == arrived
    assert len(bot.handled) <= len(arrived) + steps.count(None)
    assert b'"text"' not in bot.stored()


def test_an_answer_is_said_once_across_a_crash_and_before_the_next_update():
    bot = Bot()
    bot.put("a"), bot.put("b")
    bot.send(Answered("a", ("one", "two")))
    bot.host.advance(5)
    bot.host.crash()
    bot.host.advance(25)
    bot.send(Answered("a", ("again",)))
    bot.host.advance(HOUR)
    assert (bot.said, bot.handled) == (["one", "two"], ["a", "a", "b"])


def test_a_full_inbox_says_so_once_and_leaves_other_topics_alone():
    bot = Bot(has_handler=False)
    results = [bot.put(f"m{n}") for n in range(inbox.MAX_WAITING + 5)]
    bot.host.advance(60)
    assert results == ["stored"] * (inbox.MAX_WAITING + 1) + ["full"] * 4
    assert len(bot.said) == 1 and bot.put("hello", "web:2") == "stored"


def test_what_nobody_handles_expires():
    bot = Bot(has_handler=False)
    bot.put("first words"), bot.put("second words")
    bot.host.advance(6 * DAY)
    assert b"first words" in bot.stored() and b"second words" in bot.stored()
    bot.host.advance(2 * DAY)
    assert b"words" not in bot.stored()
    assert [row.entry.kind for row in bot.host.run(flow.entries(NOTICES, 9))] == ["chat-expired"]
    assert bot.host.run(flow.read(Inbox, TOPIC, lambda box, _: box.deadline)) is None


def test_ids_are_remembered_for_a_week_however_many_come():
    bot = Bot()
    for n in range(2200):
        bot.put(f"m{n}")
        bot.host.advance(10)
    bot.host.advance(6 * DAY)
    assert bot.put("m0") == "duplicate"
    bot.host.advance(2 * DAY)
    assert len(bot.host.store.load(f"inbox/{TOPIC}").records) < 5


def test_forgetting_removes_what_waits_and_a_redelivery_revives_nothing():
    bot = Bot(has_handler=False)
    bot.put("first words", id="1"), bot.put("second words", id="2")
    bot.host.run(conversation.forget(bot.host.assembly, conversation.Config(), TOPIC))
    assert bot.put("second words", id="2") == "duplicate"
    assert b"words" not in bot.stored()


@pytest.mark.parametrize(
    "wrong",
    [{"id": ""}, {"kind": "poll"}, {"text": "x" * 100_001}, {"at": -1}, {"message_id": "a\n"}],
)
def test_a_bad_update_is_refused_and_stores_nothing(wrong):
    bot = Bot()
    update = Update(**{"id": "1", "topic": TOPIC, "message_id": "1", "text": "hi"} | wrong)
    with pytest.raises(UsageError):
        bot.send(Arrived(update))
    assert bot.stored() == b""


def test_a_chat_keeps_its_newest_names():
    names = TopicNames("web:1")
    for n in range(inbox.MAX_NAMES + 1):
        names.handle(Named(f"web:1:{n}", "name"), n)
    assert [topic.number for topic in names.topics()] == list(range(inbox.MAX_NAMES, 0, -1))


@pytest.mark.anyio
async def test_an_update_that_another_process_is_answering_is_neither_done_nor_parked():
    tries = []

    async def handle(update):
        tries.append(update.id)
        if len(tries) < 8:
            raise AnswerPending

    async with Harness.open(setup=lambda instar: instar.chats.on_message(handle)) as kit:
        update = Update(id="1", topic=TOPIC, message_id="1", text="Hello")
        await kit.instar.driver.run(flow.send(Inbox, TOPIC, Arrived(update)))
        await kit.advance(hours=1)
    assert len(tries) == 8 and not kit.notices
