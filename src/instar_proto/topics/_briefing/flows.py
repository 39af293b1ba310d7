"""The flow that makes a topic's briefing. It fails open: a broken store stops no reply."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.history._rows import Briefed
from instar_proto.message import scopes_for
from instar_proto.text import block, one_line, without_blocks
from instar_proto.topics._briefing.passages import Passage
from instar_proto.topics._briefing.recall import RecallRange, earlier, is_small_talk, recall_range
from instar_proto.topics._briefing.text import MAX_ITEM_CHARACTERS, Briefing
from instar_proto.topics._checking.verdict import MESSAGE
from instar_proto.topics._items.embedding import meaning_of
from instar_proto.topics._items.vectors import Meaning
from instar_proto.topics._scopes.flows import offers
from instar_proto.topics.events import TurnNoted
from instar_proto.topics.machine import Topic

_FOUND_LATE = {
    True: '- It went against "{}". Put that right, unless the user has just changed it.',
    False: '- It relied on "{}", which is unconfirmed. Ask the user whether that is right.',
}


def briefing(
    topic: str,
    *,
    queued: bool = False,
    about: str | None = None,
    budget: int | None = None,
    scopes: Sequence[str | int] | None = None,
    message_id: str | None = None,
    sender: str | None = None,
    rules: Sequence[str] = (),
) -> Flow[str]:
    """The topic's briefing. With a `message_id`, that message's turn notes what was in it.

    `about` is embedded only if there are messages to recall, or items that do not fit.
    """

    def read(meaning: Meaning | None) -> Flow[tuple[Briefing, float | None]]:
        def view(machine: Topic, now: float) -> tuple[Briefing, float | None]:
            made = machine.briefing(
                now,
                about=about,
                budget=budget,
                meaning=meaning,
                beside=beside,
                earlier=quotes,
                rules=rules,
            )
            found_late.update(machine.state.head.found_late)
            return made, machine.embed_wait

        quotes: list[Passage] = []
        if about and seen.is_open:
            with suppress(StoreError):  # The items are briefed all the same.
                quotes = yield from earlier(topic, seen, about, named, meaning, message_id)
        beside = yield from offers(topic, named, about or "", meaning, budget, queued=queued)
        return (yield from flow.read(Topic, topic, view, queued=queued))

    about, named = about and without_blocks(about), scopes_for(topic, scopes)
    found_late: dict[str, bool] = {}
    try:
        seen, meaning = RecallRange(0, None), None
        if about and not is_small_talk(about):
            look = partial(recall_range, named, message_id, sender)
            with suppress(StoreError):
                seen = yield from flow.read(Topic, topic, look, queued=queued)
        if about and seen.is_open:
            meaning = yield from meaning_of(
                topic, about, seen.embed_wait, named, messages_to=seen.last
            )
        brief, wait = yield from read(meaning)
        crowded = about if about and brief.omitted and not seen.is_open else ""
        if meaning := (yield from meaning_of(topic, crowded, wait, named)):
            brief, _ = yield from read(meaning)
        last_reply = yield from _on_last_reply((topic, *named), found_late)
    except StoreError:
        return ""
    if brief.text:
        served = {
            "capture.briefing_served": 1,
            "capture.briefing_refs_settled": len(brief.settled.shown),
            "capture.briefing_refs_tentative": len(brief.tentative.shown),
        }
        yield from flow.tally(Topic, topic, served)
        if message_id is not None:
            briefed = Briefed(brief.by_holder, brief.quoted, brief.places, brief.omitted)
            yield from flow.note(Topic, topic, TurnNoted(message_id, briefed))
    return "\n\n".join(filter(None, (brief.text, last_reply)))


def _on_last_reply(holders: Sequence[str], found: dict[str, bool]) -> Flow[str]:
    """The note on what a late check found in the agent's last reply.

    Items are looked up only now, so that one that has since gone is not brought back.
    """

    def view(machine: Topic, now: float) -> list[str]:
        refs = filter(None, map(machine.beliefs.refs.get, found))
        standing = (ref for ref in refs if machine.beliefs.holds(ref, now))
        return [
            _FOUND_LATE[found[ref.id]].format(one_line(ref.text, MAX_ITEM_CHARACTERS))
            for ref in standing
        ]

    lines = ["- It went against the message that it answered. Put that right."] * (MESSAGE in found)
    for holder in dict.fromkeys(holders) if found else ():
        lines += yield from flow.read(Topic, holder, view, queued=True)
    return block("NOTE ON YOUR LAST REPLY", lines) if lines else ""
