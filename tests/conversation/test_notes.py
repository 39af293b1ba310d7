"""A session is told the whole briefing once, and after that only what is new."""

import pytest

from instar_adapters import Instar
from instar_adapters.testing import ScriptedModel, VirtualClock
from instar_proto import flow
from instar_proto._notes import machine as _sent_notes
from instar_proto._notes.thread import next_note, session_note
from instar_proto.machine import Tick
from instar_proto.text import digest, without_blocks
from instar_proto.times import DAY

pytestmark = pytest.mark.anyio

WINS = "newest message wins"


async def note(instar, about=None, session="s", topic="t", scopes=(), **options):
    briefing = await instar.briefing(topic, about=about, scopes=scopes)
    told = session_note(topic, session, briefing, about=about, scopes=scopes, **options)
    return await instar.driver.run(told)


async def test_a_later_note_has_only_what_was_added_changed_or_ended():
    async with Instar.open(":memory:", model="offline") as instar:
        record = instar.topics.record
        await record("t", "We host in Dublin", settled=True)
        blue, task = await record("t", "The logo is blue"), await record("t", "Pay", kind="task")
        whole = await note(instar)
        assert whole.startswith(await instar.briefing("t")) and WINS in whole
        assert await note(instar, "Go on") == ""

        await instar.topics.confirm("t", blue)
        await instar.topics.retract("t", task)
        await record("t", "We ship in May (or June)", settled=True)
        later = await note(instar, "Go on")
        assert "Dublin" not in later and WINS in later
        assert not without_blocks(f"{whole}\n{later}").strip()
        assert later.index("SETTLED") < later.index("blue") < later.index("WITHDRAWN")
        assert "May" in later and "Pay" in later.partition("WITHDRAWN")[2]
        assert await note(instar, "Go on") == ""

        assert "Dublin" in await note(instar, session="another")
        assert "Dublin" in await note(instar, is_fresh=True)


def test_a_line_that_has_gone_is_said_once_and_may_come_back():
    one, both = (f"CONSTRAINTS (mandatory):\n- No lies{more}" for more in ("", "\n- No jokes"))
    notes = []
    for briefing in (both, one, one, both):
        notes.append(next_note(briefing, notes))
    assert "NO LONGER HOLDS" in notes[1] and "No jokes" in notes[1] and notes[2] == ""
    assert "No jokes" in notes[3] and "NO LONGER" not in notes[3] and "lies" not in notes[3]


async def test_an_item_that_is_crowded_out_still_holds_and_is_told_when_it_bears():
    config = {"topics": {"briefing_chars": 1500}}
    async with Instar.open(":memory:", model="offline", config=config) as instar:
        for n in range(120):
            await instar.topics.record("t", f"Service number{n} listens on port {n}", settled=True)
        notes = [await note(instar, f"Tell me of number{n}") for n in (5, 60, 70)]
    assert "number60 " not in notes[0] and "number60 " in notes[1] and "number70 " in notes[2]
    assert "NO LONGER" not in "".join(notes) and len(notes[2]) < 400


@pytest.mark.parametrize("way", ["topic", "item", "message", "edit", "person", "scope", "time"])
async def test_forgetting_removes_the_notes_in_every_topic_that_was_told(tmp_path, way):
    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    model, clock = ScriptedModel(), VirtualClock()
    config = {"topics": {"history_days": 2}}
    async with Instar.open(tmp_path / "a.db", model=model, clock=clock, config=config) as instar:
        await instar.receive("a", "Hello", sender="ben", scopes=["team"])
        await instar.receive("a", "We met in Tromso", sender="ann", message_id=1, scopes=["team"])
        item = await instar.topics.record("a", "We met in Tromso")
        for topic in "ab":
            await instar.driver.run(session_note(topic, "s", "Tromso, NOTED", scopes=["team"]))
        assert b"NOTED" in stored()
        if way == "time":
            clock.jump_to(clock.now() + 2 * DAY)
            for topic in "ab":
                await instar.driver.run(flow.send(_sent_notes.SentNotes, digest(topic), Tick()))
        else:
            await {
                "topic": lambda: instar.forget("a"),
                "item": lambda: instar.forget("a", item),
                "message": lambda: instar.deleted("a", 1),
                "edit": lambda: instar.edited("a", 1, "We met"),
                "person": lambda: instar.forget_person("ann"),
                "scope": lambda: instar.forget("team"),
            }[way]()
        assert b"NOTED" not in stored()
        assert "replaces" in await instar.driver.run(session_note("b", "s", "Oslo"))


async def test_a_full_store_keeps_the_notes_of_the_sessions_in_use(monkeypatch):
    monkeypatch.setattr(_sent_notes, "MAX_BYTES", 4000)
    async with Instar.open(":memory:", model="offline", clock=(clock := VirtualClock())) as instar:
        for n in range(30):
            clock.jump_to(clock.now() + 1)
            await instar.driver.run(session_note("t", f"once {n}", "x" * 300))
            text = await instar.driver.run(session_note("t", "busy", f"Today is {n // 3}."))
            assert ("replaces" in text) == (n == 0)
        assert "replaces" in await instar.driver.run(session_note("t", "once 0", "x" * 300))
