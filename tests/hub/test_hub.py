"""The hub gate and the binder, from `Instar.receive` to a host's topics and to Telegram."""

import json

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.config import load_config
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto import ConfigError, NotFound, StoreError, UsageError
from instar_proto.runtime import MemoryStore
from tests.support.http import client_for
from tests.support.telegram import FORUM, fake_telegram

pytestmark = pytest.mark.anyio

SUBJECT = "Two invoices were charged twice last Friday night"
NAME = "Two invoices were charged twice last"


def config(mode="enforce", topic=1):
    return {"hub": {"mode": mode, "topic": topic}}


def hub_model():
    """Takes "open this", "tie this to NAME" and a yes to an offer for commands."""

    def judge(data):
        text, last = data["message"], data["context"][-1]["text"] if data["context"] else ""
        tied = [t["id"] for t in data["topics"] if text == f"tie this to {t['name']}"]
        opens = text.endswith("open this") or (text == "yes" and "Shall I open" in last)
        intent = "tie" if tied else "open" if opens else None
        return {"intent": intent, "targetTopicId": next(iter(tied), None), "confidence": 0.95}

    model = ScriptedModel()
    model.on("hub-intent", judge)
    model.on("permission-intent", {"action": "chat", "tier": 0})
    return model


class Forum:
    """A host's own chat."""

    def __init__(self, names=None):
        self.topics = names or {1: "Hub", 7: "Roadmap"}
        self.posts = []
        self.is_down = False

    def __call__(self, instar):
        instar.hub.use_topics(names=self.names, create=self.create, post=self.post)

    async def names(self):
        return self.topics

    async def create(self, name):
        if self.is_down:
            raise ConnectionError
        self.topics[number := 100 + len(self.topics)] = name
        return number

    async def post(self, topic, text):
        self.posts.append((topic, text))


def running(forum, db=":memory:", mode="enforce", model=None, **more):
    return Harness.open(db, model=model or hub_model(), config=config(mode) | more, setup=forum)


async def bindings(kit):
    await kit.idle()
    return {each.thread_id: each.topic for each in await kit.instar.hub.conversations()}


async def test_a_command_is_consumed_and_binds_once_however_often_it_comes(tmp_path):
    forum, results = Forum(), []

    async def receive():
        results.append(await kit.instar.receive(1, "open this", message_id="m"))

    async with running(forum, tmp_path / "a.db") as kit:
        await kit.instar.hub.surface("old", "planner-bot", "Milestones")
        for _ in range(2):
            await kit.instar.hub.surface("new", "ledger-bot", SUBJECT, summary="It wants a refund.")
        async with anyio.create_task_group() as group:
            group.start_soon(receive)
            group.start_soon(receive)
        await kit.idle()
        await kit.restart()
        await receive()
        assert await bindings(kit) == {"old": None, "new": "102"}
        assert [row.entry.decision for row in await kit.instar.hub.audit()] == ["swallow"]
        [command] = await kit.instar.topics.messages(1)
        assert command.text is None and not (await kit.instar.topics.refs(1)).refs
    assert {(r.deliver, r.reason, r.reply) for r in results} == {(False, "command-open", None)}
    assert forum.topics[102] == NAME
    assert sorted(topic for topic, _ in forum.posts) == ["1", "1", "1", "102"]
    assert dict(forum.posts)["102"].endswith("It wants a refund.")


@pytest.mark.parametrize("failing_commit", [1, 2])
async def test_a_command_that_runs_again_takes_the_same_conversation(failing_commit):
    class Flaky(MemoryStore):
        commits = -1000

        def commit(self, commits):
            self.commits += any(commit.key == "hub/" for commit in commits)
            ends_task = any(commit.finished and commit.key == "arrivals/1" for commit in commits)
            if self.commits == 2 and (failing_commit == 1 or ends_task):
                self.commits += 1
                raise StoreError("the disk is full")
            return super().commit(commits)

    forum, store = Forum(), Flaky()
    async with running(forum, store) as kit:
        await kit.instar.hub.surface("old", "planner-bot", "Milestones")
        await kit.instar.hub.surface("new", "ledger-bot", SUBJECT)
        store.commits = 0
        await kit.instar.receive(1, "open this")
        await kit.advance(minutes=5)
        assert store.commits > 2
        assert await bindings(kit) == {"old": None, "new": "102"}
    assert len(forum.topics) == 3


@pytest.mark.parametrize("roadmap", [7, "plans", "chat:-5:7"])
async def test_a_tie_reaches_a_topic_whatever_its_id_looks_like(roadmap):
    async with running(Forum({"3": "Hiring", roadmap: "Roadmap"})) as kit:
        await kit.instar.hub.surface("t", "planner-bot")
        await kit.instar.receive(1, "tie this to Roadmap")
        assert await bindings(kit) == {"t": str(roadmap)}
        assert (await kit.instar.hub.audit())[0].entry.target_topic_id == roadmap


async def test_a_yes_to_the_agents_offer_is_a_command():
    async def agent(context, text):
        return "Shall I open this as its own topic?"

    async with running(Forum()) as kit:
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        await kit.instar.reply(1, "what now?", agent)
        assert (await kit.instar.reply(1, "yes", agent)).text is None
        assert await bindings(kit) == {"t": "102"}


@pytest.mark.parametrize(
    ("mode", "topic", "text", "author", "audited"),
    [
        ("live", 1, "wait, should I open this?", "user", ["pass"]),
        ("live", 1, "nice weather", "user", ["pass"]),
        ("observe", 1, "open this", "user", ["would-swallow"]),
        ("live", 1, "open this", "system", []),
        ("live", 7, "open this", "user", []),
        ("dry-run", 1, "open this", "user", ["would-swallow"]),
        ("off", 1, "open this", "user", []),
    ],
)
async def test_all_else_reaches_the_agent(mode, topic, text, author, audited):
    async with running(Forum(), mode=mode) as kit:
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        assert (await kit.instar.receive(topic, text, author=author)).deliver
        assert await bindings(kit) == {"t": None}
        assert [row.entry.decision for row in await kit.instar.hub.audit()] == audited


async def test_under_enforcement_a_contributor_commands_the_hub_and_a_stranger_does_not():
    roles = {"mode": "enforce", "users": {"U2": "contributor"}}
    async with running(Forum(), permissions=roles) as kit:
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        await kit.instar.receive(1, "open this", sender="U9")
        assert await bindings(kit) == {"t": None}
        await kit.instar.receive(1, "open this", sender="U2")
        assert await bindings(kit) == {"t": "102"}
        await kit.instar.hub.surface("u", "planner-bot")
        await kit.instar.receive(1, "tie this to Roadmap", sender="U2")
        assert (await bindings(kit))["u"] == "7"


def says(**reply):
    model = ScriptedModel()
    model.on("hub-intent", {"intent": "tie", "targetTopicId": 7, "confidence": 0.95} | reply)
    return model


@pytest.mark.parametrize(
    ("text", "picked", "tied"),
    [
        ("tie the Budget conversation to the roadmap", 1, "budget"),
        ("tie the Budget conversation to the roadmap", None, "budget"),
        ("tie the one from finance-bot to the roadmap", None, "budget"),
        ("häng das erste an die Roadmap", 1, "budget"),
        ("tie this to the roadmap", None, "contract"),
        ("tei this to the roadmap", None, "contract"),
        ("tie the Budget conversation to the roadmap", 2, None),
        ("tie Budget and the contract dispute to the roadmap", None, None),
        ("tie the hiring one to the roadmap", 9, None),
        ("tie the holiday one to the roadmap", None, None),
    ],
)
async def test_a_command_takes_the_conversation_that_it_names_and_doubt_passes(text, picked, tied):
    async with running(Forum(), model=says(conversation=picked)) as kit:
        await kit.instar.hub.surface("budget", "finance-bot", "Budget")
        await kit.instar.hub.surface("rota", "office-bot", "Holiday rota for the roadmap team")
        await kit.instar.hub.surface("contract", "legal-bot", "Contract dispute")
        inbound = await kit.instar.receive(1, text)
        bound = [thread for thread, topic in (await bindings(kit)).items() if topic]
    assert (inbound.deliver, bound) == (tied is None, [tied] if tied else [])


async def test_while_nothing_waits_nothing_is_a_command_and_no_model_is_asked():
    model = says()
    async with running(Forum(), model=model) as kit:
        assert (await kit.instar.receive(1, "tie this to the roadmap")).deliver
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        await kit.instar.hub.bind("open")
        assert (await kit.instar.receive(1, "tie this to the roadmap")).deliver
    assert model.asked("hub-intent") == 0


@pytest.mark.parametrize("earlier", ["a", "ab"])
async def test_a_command_never_takes_a_conversation_that_came_after_it(earlier):
    async def slowly(data):
        await kit.clock.sleep(2)
        return {"intent": "open", "confidence": 0.95}

    model = ScriptedModel()
    model.on("hub-intent", slowly)
    async with running(Forum(), model=model) as kit:
        for thread in earlier:
            await kit.instar.hub.surface(thread, "ledger-bot", SUBJECT)
        async with anyio.create_task_group() as group:
            group.start_soon(kit.instar.receive, 1, "open this")
            await kit.advance(1)
            await kit.instar.hub.surface("late", "planner-bot", "Milestones")
            await kit.advance(1)
        assert [thread for thread, topic in (await bindings(kit)).items() if topic] == [earlier[-1]]


async def test_a_conversation_that_was_bound_meanwhile_is_not_moved():
    async def meanwhile(data):
        await kit.instar.hub.bind("open")
        return {"intent": "tie", "targetTopicId": 7, "confidence": 0.95}

    forum, model = Forum(), ScriptedModel()
    model.on("hub-intent", meanwhile)
    async with running(forum, model=model) as kit:
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        await kit.instar.receive(1, "tie this to the roadmap")
        assert await bindings(kit) == {"t": "102"}
    assert forum.posts[-1][1] == "I couldn't tie that: that conversation is no longer waiting."


async def test_a_failed_bind_is_told_in_the_hub_and_can_be_asked_for_again():
    forum = Forum()
    async with running(forum) as kit:
        await kit.instar.hub.surface("t", "ledger-bot", SUBJECT)
        forum.is_down = True
        await kit.instar.receive(1, "open this")
        assert await bindings(kit) == {"t": None}
        assert forum.posts[-1][1].startswith("I couldn't open that")
        forum.is_down = False
        await kit.instar.receive(1, "open this")
        assert await bindings(kit) == {"t": "102"}


@pytest.mark.parametrize(
    ("subject", "own_name", "name"),
    [
        ("Hi", None, "ledger-bot 01234567"),
        ("Use key sk-live123 for this", None, "ledger-bot 01234567"),
        ("x" * 50, None, "x" * 40),
        ("ROADMAP", None, "Roadmap"),
        (SUBJECT, "Double charges", "Double charges"),
    ],
)
async def test_the_name_of_an_opened_topic(subject, own_name, name):
    forum = Forum()
    async with running(forum) as kit:
        await kit.instar.hub.surface("0123456789", "ledger-bot", subject, topic_name=own_name)
        bound = await kit.instar.hub.bind("open")
        await kit.idle()
    assert bound.topic_name == forum.topics[int(bound.topic)] == name
    assert "sk-live" not in str(forum.posts)


async def test_a_thread_that_was_never_surfaced_can_be_bound_but_never_waits():
    async with running(Forum()) as kit:
        with pytest.raises(UsageError):
            await kit.instar.hub.bind("tie", thread_id="t")
        with pytest.raises(NotFound):
            await kit.instar.hub.bind("open")
        assert await bindings(kit) == {}
        await kit.instar.hub.bind("tie", thread_id="t", topic_name="roadmap")
        assert (await kit.instar.hub.surface("t", "ledger-bot")).topic == "7"


async def test_text_leaves_by_deletion_by_age_and_by_forgetting(tmp_path):
    def on_disk(word):
        return any(word in path.read_bytes() for path in tmp_path.glob("a.db*"))

    async with running(Forum(), tmp_path / "a.db", topics={"enabled": False}) as kit:
        await kit.instar.receive(1, "a zeppelin", message_id="m")
        await kit.instar.deleted(1, "m")
        assert not on_disk(b"zeppelin")
        await kit.instar.receive(1, "a blimp")
        assert on_disk(b"blimp")
        await kit.advance(days=1)
        assert not on_disk(b"blimp")
        await kit.instar.hub.surface("t", "ledger-bot", "a dirigible")
        await kit.instar.receive(1, "should I open the dirigible?")
        await kit.idle()
        assert on_disk(b"dirigible")
        await kit.instar.forget(1)
        assert not on_disk(b"dirigible")


async def test_the_routes_and_the_panel():
    forum = Forum()
    async with running(forum, mode="dry-run") as kit, client_for(kit.instar) as client:

        async def bind(**body):
            return await client.post("/threadline/hub/bind", json=body)

        assert (await bind(action="open")).status_code == 404
        for thread in "ab":
            body = {"threadId": thread, "peer": "<i>bot", "subject": SUBJECT}
            await client.post("/threadline/hub/conversations", json=body)
        assert (await bind(action="close")).status_code == 400
        assert (await bind(action="open")).status_code == 409
        assert (await bind(action="tie", threadId="a")).status_code == 400
        forum.is_down = True
        assert (await bind(action="open", autoPick=True)).status_code == 500
        assert (await bind(action="tie", threadId="a", targetTopicId=7)).json() == {
            "ok": True,
            "action": "tie",
            "threadId": "a",
            "topicId": 7,
            "topicName": "Roadmap",
        }
        listed = (await client.get("/threadline/hub/conversations")).json()["conversations"]
        assert [each["bound"] for each in listed] == [True, False]
        for text in ("open this", "is it open?"):
            await kit.instar.receive(1, text)
        page = (await client.get("/threadline/hub/audit?commands=true")).json()
        assert (page["summary"]["total"], page["summary"]["wouldSwallow"]) == (2, 1)
        assert [row["preview"] for row in page["records"]] == ["open this"]
        shown = (await client.get("/dashboard")).text
        assert "&lt;i&gt;bot" in shown and "Would be obeyed" in shown


async def test_with_no_chat_a_tie_by_id_works_and_an_open_says_what_is_missing():
    async with Harness.open(config=config()) as kit, client_for(kit.instar) as client:
        await kit.instar.hub.surface("t", "ledger-bot")
        refused = await client.post("/threadline/hub/bind", json={"action": "open"})
        assert refused.status_code == 503 and "no configured chat" in refused.text
        assert (await kit.instar.hub.bind("tie", topic=7)).topic == "7"


async def test_the_whole_way_through_telegram(monkeypatch):
    heard = []

    async def agent(context, text):
        heard.append(text)
        return "Noted."

    def setup(instar):
        instar.chats.answer_with(agent)

    async with fake_telegram(monkeypatch) as telegram:
        settings = config(topic=f"telegram:{FORUM}:5") | {"telegram": telegram.settings()}
        async with Harness.open(model=hub_model(), config=settings, setup=setup) as kit:
            roadmap = await telegram.open_topic("Roadmap")
            await kit.instar.hub.surface("a", "planner-bot", "Milestones")
            await kit.instar.hub.surface("b", "ledger-bot", SUBJECT)
            for text in ("open this", "tie this to Roadmap"):
                await telegram.say(text, chat=FORUM, thread=5)
                await kit.idle()
            await telegram.until_sent(6)
            [opened] = [thread for (_, thread), name in telegram.topics.items() if name == NAME]
            assert await bindings(kit) == {
                "a": f"telegram:{FORUM}:{roadmap}",
                "b": f"telegram:{FORUM}:{opened}",
            }
    assert sorted(sent.thread for sent in telegram.sent) == [5, 5, 5, 5, roadmap, opened]
    assert heard == []


def test_the_command_line(cli, tmp_path):
    (tmp_path / "instar.toml").write_text('[hub]\nmode = "dry-run"\ntopic = 1\n')

    async def try_out():
        async with Instar.open(config="instar.toml", db="instar.db", model=hub_model()) as instar:
            await instar.hub.surface("t", "ledger-bot", SUBJECT)
            for text in ("open this", "is it open?"):
                await instar.receive(1, text)

    assert "no decisions" in cli("hub", "audit")[1]
    anyio.run(try_out)
    _, out, _ = cli("hub", "audit", "--commands")
    assert "Going live would have consumed: 1" in out and "is it open" not in out
    assert json.loads(cli("hub", "audit", "--json")[1])["summary"]["passed"] == 1
    assert "waiting" in cli("hub", "list")[1]


def test_a_mode_needs_the_hubs_topic():
    with pytest.raises(ConfigError, match="needs topic"):
        load_config({"hub": {"mode": "live"}})
