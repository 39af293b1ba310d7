"""Taking a forgotten item's words out of a topic's record."""

from itertools import islice

from msgspec.structs import replace

from instar_proto.history import Entry, History
from instar_proto.history._echoes import FORGOTTEN, spans_of
from instar_proto.history._history import RECENT
from instar_proto.topics._intake import Intake
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import Unsay


def unsay(state: TopicState, intake: Intake, event: Unsay) -> None:
    history, echoes = state.history, event.echoes
    history.fetch_named(event.quotes)
    history.fetch(event.candidates)
    others = [*map(history.get, event.candidates), *history.unindexed()]
    for seq in sorted({entry.seq for entry in others if entry}):
        if (entry := history.get(seq)) and entry.text:
            history.amend(entry, text=echoes.without(entry.text, loosely=entry.author != "user"))
    for message_id, quotes in event.quotes.items():
        if (entry := history.find(message_id)) and entry.text:
            is_found = any(spans_of(quote, entry.text) for quote in quotes)
            text = echoes.without(entry.text, quotes=quotes)
            # If nothing shows which of its sentences the item rests on, any of them may be.
            history.amend(entry, text=text if is_found or FORGOTTEN in text else FORGOTTEN)
            for answer in answers_to(history, entry) if entry.author == "user" else ():
                history.amend(answer, text=FORGOTTEN)
                history.drop_turn(entry.seq)
    history.rewrite_details(echoes)
    for table in (state.backlog.saved, state.backlog.aside):
        for name, waiting in list(table.items()):
            if quoted := waiting.message.replies_to:
                quoted = replace(quoted, text=echoes.without(quoted.text))
            waiting.message, waiting.signals = replace(waiting.message, replies_to=quoted), None
            table[name] = waiting
    state.summary.clear()  # It may repeat the item in any words.
    intake.interrupt()


def answers_to(history: History, entry: Entry) -> list[Entry]:
    """The agent's messages that name this one, or that follow it and name none."""
    found, is_next = [], True
    for later in islice(history.after(entry.seq), RECENT):
        is_next &= later.author != "user"
        is_its = later.answers == entry.seq or (is_next and later.answers is None)
        if later.author == "agent" and later.text and is_its:
            found.append(later)
    return found
