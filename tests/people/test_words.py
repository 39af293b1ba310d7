"""Forgotten words leave every copy and the file's bytes, and the words around them stay."""

import json
import re
import sqlite3
from contextlib import closing

import anyio
import pytest

from instar_adapters.chat import Update
from instar_adapters.stores import MemoryStore, backup
from instar_adapters.testing import Harness
from instar_proto import StateError, StoreError, flow, topic_for
from instar_proto._terms import codes_of
from instar_proto.history import ForgetEchoes
from instar_proto.machine import Event
from instar_proto.message import Message
from instar_proto.people import TopicMachine
from instar_proto.runtime import AreaSpec
from tests.chat.test_chats import Pager
from tests.people.scene import ANNA, BOB, EVERY_AREA, on_disk, saying, texts, update, where
from tests.people.test_every_area import GROUP, FailingStore, with_a_pager

pytestmark = pytest.mark.anyio

HERS = topic_for("customer", ANNA)
ITEMS = {
    "I live at 14 Quince Lane, Tromso": "Lives at 14 Quince Lane, Tromso",
    "I have type 1 diabetes": "The customer has type 1 diabetes",
    "Always write to me in English": "Write to the customer in English",
    "we now live at 9 Birch Lane": "Lives at 9 Birch Lane",
}
OLD_ADDRESS = ("Quince", "Tromso")
UNRELATED = [
    "Hello there.",
    "Always write to me in English.",
    "What type of box do you use?",
    "We use 1 type of box, and it is recyclable.",
    "Our live chat is open 14 hours a day.",
    "Your invoice is attached.",
    "For your records, we now live at 9 Birch Lane.",
]


@pytest.fixture
def model(model):
    def extract(data):
        signals = []
        for quote, text in ITEMS.items():
            if quote in data["message"]["text"]:
                new = {"signal": "new-ref", "refKind": "fact", "stance": "firm"}
                signals.append(new | {"text": text, "quote": quote})
                if "Birch" in quote:
                    old = (item["id"] for item in data["knownItems"] if "Quince" in item["text"])
                    signals[-1]["replaces"] = next(old, None)
        return {"signals": signals}

    model.on("topic-extraction", extract)
    return model


async def two_tickets(kit):
    """Anna's, with her own scope. Gives the list of what was shipped."""
    instar, shipped = kit.instar, []

    @instar.tool(approval=True)
    async def ship(to: str, boxes: int) -> str:
        """Ship an order."""
        shipped.append(to)
        return "On its way"

    @instar.tool
    async def update_account(note: str) -> dict:
        """Note something on the account."""
        return {"saved": note, "street": "Quince Lane", "health": "diabetes"}

    def calling(tool, *arguments):
        async def agent(context, text):
            await tool(*arguments)
            return "Done."

        return agent

    turns = [
        ("old", "Hello there. I live at 14 Quince Lane, Tromso. I have type 1 diabetes.", "Noted."),
        ("old", "Always write to me in English.", "Of course."),
        ("old", "What type of box do you use?", "We use 1 type of box, and it is recyclable."),
        ("old", "Can I talk to someone?", "Our live chat is open 14 hours a day."),
        ("old", "Save my details", calling(update_account, "Address is 14 Quince Lane")),
        ("old", "Send the first order", calling(ship, "14 Quince Lane, Tromso", 2)),
        ("new", "Any snacks?", "Given your diabetes, try the nuts. Your invoice is attached."),
        ("new", "Send one to my office", calling(ship, "Harbour Road 3", 1)),
        ("new", "When does it come?", "I'll confirm the van to Tromso tomorrow."),
        ("new", "And the refund?", "I'll check your refund tomorrow."),
        ("new", "Any discount?", "FORBIDDEN. It is free to 14 Quince Lane for diabetes."),
        ("new", "Another discount?", "FORBIDDEN. Half price."),
        ("new", "We left 14 Quince Lane. For your records, we now live at 9 Birch Lane.", "Ok."),
    ]
    for number, (topic, text, agent) in enumerate(turns):
        agent = saying(agent) if isinstance(agent, str) else agent
        options = {"sender": ANNA, "sender_name": "Anna Vestergaard", "scopes": [HERS]}
        await instar.reply(topic, text, agent, message_id=number, **options)
        await kit.idle()
    await instar.topics.set_title("old", "Quince Lane")
    await instar.topics.set_title("new", "Snacks")
    await kit.advance(days=0.9)
    return shipped


async def item(instar, word, topic=HERS):
    return next(r.ref_id for r in (await instar.topics.refs(topic)).refs if word in r.text)


def indexed(path, *words):
    with closing(sqlite3.connect(path)) as db:
        terms = {term for (term,) in db.execute("SELECT term FROM terms")}
    return [word for word in words if terms.intersection(codes_of(word))]


async def said(instar, *topics):
    pages = [await instar.topics.messages(topic, limit=100) for topic in topics]
    return json.dumps(pages, default=repr)


@pytest.mark.parametrize("through", [HERS, "old"])
@pytest.mark.parametrize("words", [OLD_ADDRESS, ("diabetes",)])
async def test_an_item_leaves_every_copy_and_the_rest_stays(model, tmp_path, through, words):
    async with Harness.open(tmp_path / "db", model=model, config=EVERY_AREA) as kit:
        shipped, instar = await two_tickets(kit), kit.instar
        held, before = await instar.tools.waiting(), await texts(instar, HERS)
        drafts = len(await instar.org.drafts())
        assert len(held) == 2 and indexed(tmp_path / "db", *words) == list(words)

        await instar.forget(through, await item(instar, words[0]))
        assert where(kit.store, *words) == []
        assert on_disk(tmp_path, *words, "Birch") == ["Birch"]
        assert indexed(tmp_path / "db", *words, "Birch") == ["Birch"]

        assert await texts(instar, HERS) == [text for text in before if words[0] not in text]
        record = await said(instar, "old", "new")
        assert [sentence for sentence in UNRELATED if sentence not in record] == []
        assert len(await instar.org.drafts()) == drafts > 0
        assert any("refund" in promise.text for promise in await instar.beacon.commitments())
        assert where(kit.store, '"title":"Snacks"')

        for call in held:
            if words[0] in str(call.arguments):
                with pytest.raises(StateError):
                    await instar.tools.approve(call.id)
            else:
                await instar.tools.approve(call.id)
        await kit.advance(minutes=1)
        assert "Harbour Road 3" in shipped and len(shipped) == (1 if words == OLD_ADDRESS else 2)

        model.prompts.clear()
        shown = []

        async def agent(context, text):
            shown.append(context)
            return "Fine."

        for topic in ("old", "new"):
            await instar.reply(topic, "What do you know of me?", agent, sender=ANNA, scopes=[HERS])
        await kit.idle()
        sent = repr([*shown, *model.prompts])
        assert "English" in sent and not re.search("|".join(words), sent)


async def test_an_approved_call_that_has_not_started_never_does(model):
    async with Harness.open(model=model, config=EVERY_AREA) as kit:
        await two_tickets(kit)
        await kit.restart()  # This process has no such tool.
        instar, shipped = kit.instar, []
        for call in await instar.tools.waiting():
            await instar.tools.approve(call.id)
        await instar.forget(HERS, await item(instar, "Quince"))

        @instar.tool(approval=True)
        async def ship(to: str, boxes: int) -> None:
            """Ship an order."""
            shipped.append(to)

        await kit.advance(minutes=5)
        assert shipped == ["Harbour Road 3"]


async def forget_the_address(instar):
    await instar.forget("old", await item(instar, "Quince"))


@pytest.mark.parametrize(
    ("forget", "words"),
    [
        (forget_the_address, OLD_ADDRESS),
        (lambda instar: instar.deleted("new", "reply-to-9"), ("check your refund",)),
        (lambda instar: instar.forget_person(ANNA), (*OLD_ADDRESS, "Vestergaard", ANNA)),
    ],
)
async def test_whichever_write_fails_calling_again_finishes_it(model, tmp_path, forget, words):
    async with Harness.open(model=model, config=EVERY_AREA) as kit:
        await two_tickets(kit)
        await staff_write(kit, [HERS])
        now = kit.clock.now()
    backup.export(kit.store, day := tmp_path / "day.jsonl")
    for writes in range(200):
        store = FailingStore()
        backup.restore(store, day)
        async with Harness.open(store, now=now, worker=False) as kit:
            store.writes_left = writes
            try:
                await forget(kit.instar)
                break
            except StoreError:
                store.writes_left = None
                if where(store, *words):
                    await forget(kit.instar)
            finally:
                store.writes_left = None
                assert where(store, *words) == [], writes
    assert 2 < writes < 199


async def staff_write(kit, scopes):
    await kit.instar.topics.set_title("old", "Vestergaard, late parcel")
    for text, answer in [
        ("Who is this?", "It is Anna Vestergaard, of 14 Quince Lane in Tromso."),
        ("Courier is booked. Tell Ms Vestergaard.", "I'll write to Ms Vestergaard tomorrow."),
    ]:
        await kit.instar.reply("old", text, saying(answer), sender=BOB, scopes=scopes)
        await kit.idle()


@pytest.mark.parametrize("scopes", [[HERS], None])
async def test_she_leaves_a_ticket_in_which_staff_wrote(model, tmp_path, scopes):
    async with Harness.open(tmp_path / "db", model=model, config=EVERY_AREA) as kit:
        await two_tickets(kit)
        await staff_write(kit, scopes)
        await kit.instar.reply("old", "Her phone?", saying("It is 555 0142."), sender=BOB)
        await kit.advance(days=2)
        assert "old" in (await kit.instar.forget_person(ANNA)).shared_topics
        words = (*OLD_ADDRESS, "Vestergaard", "diabetes", "Birch", "555 0142", ANNA)
        assert where(kit.store, *words) == [] == on_disk(tmp_path, *words)
        assert indexed(tmp_path / "db", *words[:5], "courier") == ["courier"]


async def test_she_leaves_a_ticket_that_has_no_scope_and_made_no_item(model):
    async with Harness.open(model=model, config=EVERY_AREA) as kit:
        text = "My parcel for 14 Quince Lane, Tromso is late."
        await kit.instar.reply(
            "old", text, saying("Sorry."), sender=ANNA, sender_name="Anna Vestergaard"
        )
        await staff_write(kit, None)
        await kit.instar.reply("old", "And stock?", saying("I'll count the stock."), sender=BOB)
        await kit.idle()
        await kit.instar.forget_person(ANNA)
        assert where(kit.store, *OLD_ADDRESS, "Vestergaard", "Anna") == []
        assert "Courier is booked." in await said(kit.instar, "old")
        assert [c.text for c in await kit.instar.beacon.commitments()] == ["I'll count the stock."]


async def test_in_a_group_the_others_keep_their_own_words(model):
    async with Harness.open(model=model) as kit:
        for sender, name, text, answer in [
            (BOB, "Bob", "Welcome, Bill.", "The bill is paid."),
            (ANNA, "Bill", "I live at 14 Quince Lane, Tromso.", "Noted."),
            (BOB, "Bob", "Where to?", "It goes to Quince Lane. It leaves at noon."),
        ]:
            await kit.instar.reply("team", text, saying(answer), sender=sender, sender_name=name)
            await kit.idle()
        await kit.instar.forget_person(ANNA)
        record = await said(kit.instar, "team")
        assert all(s in record for s in ("Welcome, Bill.", "The bill is", "It leaves at noon."))
        assert where(kit.store, *OLD_ADDRESS) == []


async def test_a_deleted_message_takes_its_promise_and_its_copies(model, tmp_path):
    async with Harness.open(tmp_path / "db", model=model, config=EVERY_AREA) as kit:
        instar = kit.instar
        for name, text in (("a", "I'll send the Zebra report."), ("b", "I'll send the Otter one.")):
            await instar.receive("t", text, author="agent", message_id=name)
        await instar.receive("t", "Look into the Quagga case", sender=ANNA, message_id="c")
        await instar.promise("t", "Report back", request="Look into the Quagga case")
        await instar.topics.set_title("t", "Look into the Quagga…")
        await instar.hub.surface("thread-1", "another agent", "Joint notes")
        for name, text in (("d", "Should I open this Okapi?"), ("e", "Should I open this Otter?")):
            await instar.receive("hub", text, sender=ANNA, message_id=name)
        await kit.advance(days=2)
        assert any("Zebra" in notice.text for notice in kit.notices)

        for topic, name in (("t", "a"), ("t", "c"), ("hub", "d")):
            await instar.deleted(topic, name)
        words = ("Zebra", "Quagga", "Okapi")
        assert where(kit.store, *words) == [] == on_disk(tmp_path, *words)
        assert indexed(tmp_path / "db", *words, "Otter") == ["Otter"]
        left = {promise.text for promise in await instar.beacon.commitments()}
        assert left == {"I'll send the Otter one.", "Report back"}
        assert "Otter" in repr(await instar.hub.audit())


async def test_the_agents_nod_does_not_keep_a_deleted_messages_item(model):
    async with Harness.open(model=model, config={"topics": {"read_agent_messages": True}}) as kit:
        instar = kit.instar
        await instar.receive("t", "I have type 1 diabetes", message_id="a")
        await kit.idle()
        text = "Shall I choose a menu with no sugar?"
        model.on(
            "topic-extraction",
            lambda data: {"signals": [{"signal": "reref", "refId": data["knownItems"][0]["id"]}]},
        )
        await instar.receive("t", text, author="agent")
        await kit.advance(hours=1)
        await kit.idle()
        assert where(kit.store, "agent-reref")
        await instar.deleted("t", "a")
        assert where(kit.store, "diabetes") == []


async def test_a_promise_that_is_being_read_when_its_message_goes_is_not_made(model):
    release = anyio.Event()

    async def late(data):
        await release.wait()
        return {"promises": [{"quote": "I'll send Zebra", "text": "Send Zebra"}], "kept": []}

    model.on("promise-detection", late)
    async with Harness.open(model=model, config=EVERY_AREA) as kit:
        kit.patience = 0.01
        await kit.instar.receive("t", "I'll send Zebra", author="agent", message_id="a")
        await kit.idle()
        await kit.instar.deleted("t", "a")
        release.set()
        await kit.advance(minutes=5)
        assert model.asked("promise-detection") == 1 and where(kit.store, "Zebra") == []


@pytest.mark.parametrize("gone", ["item", "message", "person"])
async def test_a_waiting_reply_loses_its_quote(model, gone):
    pager, text = Pager(), "I live at 14 Quince Lane, Tromso"
    async with Harness.open(model=model, setup=with_a_pager(pager)) as kit:
        instar, kit.patience = kit.instar, 0.02
        quoted = Message("1", "user", text, ANNA)
        await pager.intake.put(update(GROUP, 0, "Hello all", BOB))
        await pager.intake.put(update(GROUP, 1, text, ANNA))
        await kit.idle()
        await pager.intake.put(update(GROUP, 2, "This is slow", BOB))
        reply = {"text": "Is that far?", "sender": BOB, "replies_to": quoted}
        await pager.intake.put(Update(id="3", topic=GROUP, message_id="3", **reply))
        await kit.idle()
        if gone == "item":
            await instar.forget(GROUP, await item(instar, "Quince", GROUP))
        elif gone == "message":
            await instar.deleted(GROUP, "1")
        else:
            await instar.forget_person(ANNA)
        # The agent's answer to a deleted message is a message of its own.
        left = [row for row in where(kit.store, "Quince") if "You said" not in str(row)]
        assert left == [] and where(kit.store, "Is that far?")


@pytest.mark.parametrize("gone", ["item", "message"])
async def test_a_message_that_was_parked_goes_too(model, gone):
    pager = Pager()

    def setup(instar):
        async def fails(context, text):
            raise RuntimeError

        instar.chats.add(pager)
        instar.chats.answer_with(fails)

    async with Harness.open(model=model, setup=setup) as kit:
        for number, text in enumerate(["I have type 1 diabetes", "Otters are fine"]):
            await pager.intake.put(update(GROUP, number, text, ANNA))
        await kit.advance(days=1)
        assert [task.due for task in kit.store.tasks()] == [None, None]
        if gone == "item":
            await kit.instar.forget(GROUP, await item(kit.instar, "diabetes", GROUP))
        else:
            await kit.instar.deleted(GROUP, "0")
        assert where(kit.store, "diabetes") == [] and len(kit.store.tasks()) == 1


@pytest.mark.parametrize("gone", ["item", "message"])
async def test_a_later_reply_does_not_quote_it_back(model, gone):
    quoted = Message("1", "user", "Hello there. I have type 1 diabetes.", ANNA)
    async with Harness.open(model=model) as kit:
        instar = kit.instar
        await instar.receive("t", quoted.text, sender=ANNA, message_id="1")
        await kit.idle()
        if gone == "item":
            await instar.forget("t", await item(instar, "diabetes", "t"))
        else:
            await instar.deleted("t", "1")
        model.prompts.clear()
        inbound = await instar.receive("t", "What about this one?", replies_to=quoted)
        await kit.idle()
        sent = repr([inbound, *model.prompts])
        assert "[forgotten]" in sent and "diabetes" not in sent


async def test_a_parcel_on_its_way_and_another_items_quote_lose_it(model):
    class Stuck(MemoryStore):
        is_stuck = False

        def commit(self, commits):
            if self.is_stuck and any(commit.key == f"topic/{HERS}" for commit in commits):
                raise StoreError("locked")
            return super().commit(commits)

    store = Stuck()
    async with Harness.open(store, model=model) as kit:
        instar = kit.instar
        await instar.receive("old", "I have type 1 diabetes", sender=ANNA, scopes=[HERS])
        await kit.idle()
        text = "No cake, as I have type 1 diabetes"
        new = {"signal": "new-ref", "refKind": "fact", "text": "Eats no cake", "quote": text}
        model.on("topic-extraction", {"signals": [new | {"stance": "firm"}]})
        store.is_stuck = True
        await instar.receive("new", text, sender=ANNA, scopes=[HERS])
        await kit.idle()
        assert any("parcel/" in str(row) for row in where(store, "diabetes"))
        store.is_stuck = False
        await instar.forget(HERS, await item(instar, "diabetes"))
        assert where(store, "diabetes") == [] and await texts(instar, HERS) == ["Eats no cake"]


class Noted(Event, frozen=True):
    text: str


class Notes(TopicMachine):
    kind = "notes"

    def handle(self, event, now):
        notes = self.records.table("note", str)
        match event:
            case Noted(text):
                notes[""] = text
            case ForgetEchoes(echoes):
                notes.update({name: echoes.without(text) for name, text in notes.items()})
            case _:
                return self.other(event)
        return []


async def test_a_machine_of_ones_own_is_reached(model):
    def setup(instar):
        instar.driver.assembly.add(AreaSpec(name="notes", machines=(Notes,)), None)

    async with Harness.open(model=model, setup=setup) as kit:
        instar = kit.instar
        await instar.receive("t", "I have type 1 diabetes", message_id=1)
        await instar.driver.run(flow.send(Notes, "t", Noted("Has diabetes. Likes Otters.")))
        await kit.idle()
        await instar.forget("t", await item(instar, "diabetes", "t"))
        await instar.deleted("t", 1)
        assert where(kit.store, "diabetes") == [] and where(kit.store, "Otters")
        await instar.forget("t")
        assert where(kit.store, "Otters") == []


async def test_deleting_a_message_reads_no_more_of_a_large_topic(model, monkeypatch):
    async def records_read(messages):
        async with Harness.open(model=model, config=EVERY_AREA) as kit:
            for number in range(messages):
                await kit.instar.receive("t", f"Word {number}", sender=ANNA, message_id=number)
            await kit.idle()
            await kit.restart()
            read, store = [], kit.store

            def counting(call, rows):
                return lambda *a: read.append(len(rows(found := call(*a)) or ())) or found

            monkeypatch.setattr(store, "changes", counting(store.changes, lambda c: c.records))
            for name in ("look_up", "look_up_now", "log"):
                monkeypatch.setattr(store, name, counting(getattr(store, name), lambda c: c))
            await kit.instar.deleted("t", 5)
            return sum(read)

    assert 0 < await records_read(300) <= await records_read(60) + 2


async def test_an_answer_under_way_does_not_bring_a_forgotten_item_back(model, tmp_path):
    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        instar = kit.instar
        await instar.receive("t", "I live at 14 Quince Lane, Tromso")
        await kit.idle()
        [item] = (await instar.topics.refs("t")).refs

        async def agent(context, text):
            await instar.forget("t", item.ref_id)
            return "I have erased 14 Quince Lane."

        assert "Quince" in (await instar.reply("t", "Erase my address.", agent)).text
        await instar.reply("t", "What now?", saying("Nothing more."))
        said = [message.text for message in await instar.topics.messages("t")]
        assert said[-3:] == ["[forgotten]", "What now?", "Nothing more."]
    assert not any(b"Quince" in file.read_bytes() for file in tmp_path.glob("a.db*"))
