"""Taking forgotten words out of a topic's record."""

from itertools import islice

from msgspec.structs import replace

from instar_proto.history._echoes import FORGOTTEN
from instar_proto.history._history import RECENT, History
from instar_proto.history._rows import Entry
from instar_proto.topics._capture.intake import Intake
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import ForgetWords


def forget_words(state: TopicState, intake: Intake, event: ForgetWords, now: float) -> None:
    """Remove forgotten words from a topic's messages, drafts, calls, quotes, title and summary."""
    history, words, echoes = state.history, event.words, event.words.echoes
    history.fetch_named(words.quotes)
    history.fetch(event.candidates)
    sources = [entry.seq for entry in map(history.find, words.quotes) if entry]
    for seq in sorted({*event.candidates, *sources}):
        if (entry := history.get(seq)) and entry.text:
            text = words.message_without(entry.id, entry.text, loosely=entry.author != "user")
            history.amend(entry, text=text)
            if seq in sources and entry.author == "user":
                for answer in answers_to(history, entry):
                    history.amend(answer, text=FORGOTTEN)
                history.drop_turn(seq)
    history.rewrite_details(echoes)
    state.head.words_forgotten_to = history.cursors.last
    for table in (state.backlog.saved, state.backlog.aside):
        for name, waiting in list(table.items()):
            quoted = words.quoted_without(waiting.message.replies_to)
            waiting.message, waiting.signals = replace(waiting.message, replies_to=quoted), None
            waiting.read_to = waiting.cut_at = 0  # Its text may have shifted.
            table[name] = waiting
    for ref_id in filter(state.beliefs.refs.__contains__, event.ref_ids):
        state.remove_ref(ref_id, now)
    state.beliefs.unquote(
        lambda event: echoes.is_in(f"{event.quote or ''}\n{event.reason or ''}", loosely=False)
    )
    if echoes.is_anywhere_in(state.head.title):
        state.head.title = ""
    state.summary.clear()  # It may repeat them in any words.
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
