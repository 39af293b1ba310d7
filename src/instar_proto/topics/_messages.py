"""A topic's messages as callers are shown them: the newest, or the best for a query."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, history
from instar_proto.flow import Flow
from instar_proto.history import Entry
from instar_proto.history._passages import passages
from instar_proto.history._search import query_terms
from instar_proto.message import Author
from instar_proto.times import iso
from instar_proto.topics._taken_back import Said, judge, said_in
from instar_proto.topics.machine import Topic

MAX_MESSAGES = 1000


class MessageView(Struct, frozen=True, rename="camel"):
    """One message of the record, redacted."""

    seq: int
    """Its place in the conversation. Pass it as `before` for the page before."""
    message_id: str
    author: Author
    text: str | None
    """None if a gate refused it, unless such words were asked for."""
    at: str
    sender: str | None
    sender_name: str | None
    delivered: bool
    """Whether the gates let it through to the agent."""
    reason: str | None
    """A gate's code for why they did not."""
    stranger: bool
    """Its sender had no role, so its words are no evidence."""
    passage: str | None = None
    """In a search, the part of it that matched best."""
    taken_back: tuple[str, ...] = ()
    """In a search, its sentences that no longer hold: those of a retired item, and the answer."""


def messages(
    topic: str, before: int | None, limit: int, with_refused: bool
) -> Flow[list[MessageView]]:
    """The newest messages before a `seq`, oldest first."""

    def view(machine: Topic, now: float) -> list[MessageView]:
        record = machine.history
        rows = record.before(before, page=limit + 4) if record.retention.seconds else ()
        kept = islice((entry for entry in rows if record.is_kept(entry, now)), limit)
        return [message_view(entry, with_refused) for entry in kept][::-1]

    return (yield from flow.read(Topic, topic, view, queued=True))


def search_messages(topic: str, query: str, limit: int) -> Flow[list[MessageView]]:
    """The messages that bear most on a query, best first. None of them was refused."""

    def with_answered(machine: Topic, _: float) -> list[Said]:
        machine.history.fetch(each.entry.answers or each.entry.seq - 1 for each in found)
        return [said_in(topic, machine.history, each.entry) for each in found]

    found = yield from history.search(topic, query, limit)
    said = (yield from flow.read(Topic, topic, with_answered, queued=True)) if found else []
    yield from judge(said, query_terms(query))
    views = []
    for each, one in zip(found, said, strict=True):
        text = each.entry.text
        spans = (span for part in passages(text) for span in one.taken_back(*part))
        stale = tuple(text[start:end] for start, end in spans)
        passage = text[each.start : each.end]
        views.append(replace(message_view(each.entry, False), passage=passage, taken_back=stale))
    return views


def message_view(entry: Entry, with_refused: bool) -> MessageView:
    verdict = entry.verdict
    return MessageView(
        entry.seq,
        entry.id,
        entry.author,
        entry.text if with_refused or not entry.is_refused else None,
        iso(entry.at),
        entry.sender,
        entry.name,
        verdict.deliver,
        verdict.reason,
        verdict.is_stranger,
    )
