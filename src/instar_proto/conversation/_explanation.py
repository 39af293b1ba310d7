"""The explanation of one turn. Python, HTTP, the command and the page all show this one view.

The record holds a turn by reference, so what has been forgotten since is missing here too.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow
from instar_proto._tools.events import STANDING, Call
from instar_proto._tools.machine import Calls
from instar_proto.errors import DamagedData, NotFound
from instar_proto.flow import Flow
from instar_proto.history._history import RECENT, History
from instar_proto.history._prompts import ModelCall
from instar_proto.history._rows import (
    UNDER_WAY,
    Briefed,
    Called,
    Checked,
    Drafted,
    Entry,
    Figures,
    Reading,
    Remark,
    TurnRow,
    decoded,
)
from instar_proto.machine import NOTICES, Logged, Notice
from instar_proto.message import RELEASED, REPLY_TO, RESTATED, public_topic_id
from instar_proto.org._matrix import HISTORY
from instar_proto.times import iso
from instar_proto.topics import Topic
from instar_proto.topics._briefing.text import PLACE_LETTERS
from instar_proto.topics._capture.batches import is_trivial
from instar_proto.topics._checking.verdict import MESSAGE
from instar_proto.topics._scopes.writes import qualified
from instar_proto.topics._search import MessageView, message_view

MAX_CALLS = 200
_NEAR = 200
"""How many rows are searched for a message's answers, or an answer's message."""
_MAX_NOTICES = 200
_PLACES = {letter: place for place, letter in PLACE_LETTERS.items()}

Fate = Literal[
    "sent",
    "sent-back",
    "held",
    "stopped",
    "not-sent",
    "released",
    "dropped",
    "expired",
    "replaced",
    "under-way",
]


class _View(Struct, frozen=True, rename="camel"):
    """The base of an explanation's parts, whose fields are camel case in JSON."""


class Item(_View, frozen=True):
    """An item that a turn touched. `topic_id` holds it: the conversation, or a scope."""

    ref_id: str
    topic_id: str | int
    text: str
    role: str
    """In a briefing, its section then. In capture, the kind of evidence that the message gave."""
    retired: bool
    """Whether it has been replaced, taken back or done by now."""


class Quote(_View, frozen=True):
    """An earlier message that a briefing quoted from."""

    topic_id: str | int
    message: MessageView


class Briefing(_View, frozen=True):
    """What the agent was told before it wrote."""

    items: tuple[Item, ...] = ()
    messages: tuple[Quote, ...] = ()
    blocks: tuple[str, ...] = ()
    """The titles of its other blocks, such as the organisation's rules."""
    omitted: int = 0
    """How many items there was no room for."""
    removed: int = 0
    """How many of its items and messages have been forgotten or have expired since."""


class Check(_View, frozen=True):
    """What one check said: `arccheck`, which compares with the items, or a reviewer."""

    name: str
    verdict: Literal["pass", "warn", "block", "unchecked"]
    note: str
    items: tuple[Item, ...] = ()


class Cost(_View, frozen=True):
    """What a turn cost: the wait for gates, briefing and checks, and the model calls.

    The calls include capture's, and not the agent's own.
    """

    seconds: float
    model_calls: int
    input_tokens: int
    output_tokens: int

    @classmethod
    def of(cls, figures: Figures) -> "Cost":
        tokens = figures.input_tokens, figures.output_tokens
        return cls(figures.wait_ms / 1000, figures.model_calls, *tokens)


class DraftStory(_View, frozen=True):
    """One draft: what each check said of it, and what became of it."""

    text: str | None
    """The draft's words, or None if it was sent and that message has gone."""
    fate: Fate
    summary: str
    checks: tuple[Check, ...]
    cost: Cost


class CallStory(_View, frozen=True):
    """One tool call: what its checks said, and how it ended."""

    tool: str
    outcome: str
    """`done`, `failed`, the state of a call that was held, or the verdict of its checks."""
    summary: str
    arguments: Any
    result: Any = None
    """What it returned: redacted JSON, or cut text if that was too long."""
    checks: tuple[Check, ...] = ()


class Capture(_View, frozen=True):
    """What was captured from a message.

    `state` is `captured`, or a code for why nothing was. `summary` says it in words.
    """

    state: str
    summary: str
    items: tuple[Item, ...] = ()


class NoticeView(_View, frozen=True):
    """A notice that was raised during a turn, and whom it was for."""

    kind: str
    text: str
    at: str
    to: Literal["conversation", "operator", "agent"]

    @classmethod
    def of(cls, row: Logged[Notice]) -> "NoticeView":
        kind, text, at = row.entry.kind, row.entry.text, iso(row.at)
        if kind == "promise-due":
            return cls(kind, text, at, "agent")
        return cls(kind, text, at, "conversation" if row.entry.topic else "operator")


class Explanation(_View, frozen=True):
    """Why a message was answered as it was, and what was captured from it."""

    topic_id: str | int
    message: MessageView
    summary: str
    """How the turn ended, in a sentence."""
    answers: tuple[MessageView, ...]
    told: str | None
    """What Instar itself told the sender: a refusal, or that the answer is held."""
    briefing: Briefing | None
    """What the agent was told. None if nothing, or if the turn's details are past retention."""
    drafts: tuple[DraftStory, ...]
    calls: tuple[CallStory, ...]
    capture: Capture
    notices: tuple[NoticeView, ...]
    seconds: float | None
    """From when the message was stored until its answer was, the agent's own time included."""
    cost: Cost | None
    prompts: tuple[ModelCall, ...]
    """Empty unless `[topics] keep_prompts` was on."""


class _Facts(Struct, frozen=True):
    """What a topic's own record says of a turn."""

    entry: Entry
    row: TurnRow | None
    answers: list[Entry]
    told: str | None
    called: list[Called]
    prompts: list[ModelCall]
    unread: Capture | None
    holders: list[str]
    until: float | None
    """When the next turn began."""


def explain(topic: str, message_id: str | None, with_refused: bool = False) -> Flow[Explanation]:
    """Explain a message's turn, or with None the latest. Raises `NotFound`."""
    yield from flow.save_notes()
    facts = yield from flow.read(
        Topic, topic, lambda m, now: _facts(m, message_id, now), queued=True
    )
    entry, row = facts.entry, facts.row or TurnRow(0, 0)
    named, briefed, captured = yield from _items(topic, facts)
    briefing = None
    if facts.row and entry.verdict.deliver and row.figures.turns:
        briefing = yield from _briefing(topic, row, briefed)
    ends = yield from _ends(topic, row.drafts)
    stored = yield from flow.read(Calls, topic, partial(_stored, entry.id), queued=True)
    # Each step of a tool loop may have sent a text of its own.
    sent = (answer.text for answer in facts.answers if row.answer and answer.seq >= row.answer)
    drafts = tuple(
        _draft(each, each.text or next(sent, None), facts, ends.get(each.review_id), named)
        for each in row.drafts
    )
    is_shown = with_refused or not entry.is_refused
    return Explanation(
        public_topic_id(topic),
        message_view(entry, with_refused),
        summary_of(entry, facts.row, bool(facts.answers), drafts[-1].fate if drafts else None),
        tuple(message_view(answer, False) for answer in facts.answers),
        facts.told,
        briefing,
        drafts,
        tuple(_calls(row.checks, facts.called, stored, named)),
        _capture(facts, captured),
        (yield from _notices(topic, facts)),
        round(max(0, facts.answers[0].kept_at - entry.kept_at), 3) if facts.answers else None,
        Cost.of(row.figures) if facts.row else None,
        tuple(facts.prompts) if is_shown else (),
    )


def reviewed_drafts(topic: str, message_ids: Collection[str]) -> Flow[dict[str | None, Drafted]]:
    """These messages' drafts, by the id of their reviews."""

    def view(machine: Topic, _: float) -> dict[str | None, Drafted]:
        history = machine.history
        history.fetch_named(message_ids)
        seqs = [entry.seq for entry in map(history.find, message_ids) if entry]
        history.fetch(seqs, "turn")
        return {d.review_id: d for row in map(history.turn, seqs) if row for d in row.drafts}

    return flow.read(Topic, topic, view, queued=True)


def summary_of(
    entry: Entry, row: TurnRow | None, is_answered: bool, end: Fate | None = None
) -> str:
    """How a turn ended. `end` is what became of its last draft, where the row cannot say."""
    if entry.author == "agent":
        return "The agent wrote this by itself, and not in answer to a message that is kept."
    if not entry.verdict.deliver:
        return f"A gate kept it from the agent ({entry.verdict.reason})."
    if row is None:
        return "Its briefing, drafts and checks are past their retention, or were never recorded."
    if row.answer is not None:
        figures = row.counted()
        after = f", after {_counted(figures.sent_back, 'draft')} sent back" * bool(
            figures.sent_back
        )
        if row.sent and row.sent.is_part:
            is_held = any(_fate(draft) == "held" for draft in row.drafts)
            rest = "was held" if is_held else "was stopped, or broke off"
            return f"{_how_sent(row.sent, 'The start of the answer')}{after}. The rest {rest}."
        return f"{_how_sent(row.sent, 'The answer')}{after}."
    if is_answered and row.drafts and _fate(row.drafts[-1]) == "held":
        return "Its draft was held, and released later."
    if is_answered:
        return "The agent's next message is not on record as checked."
    if row.drafts and row.drafts[0].outcome == UNDER_WAY:
        return "Its answer is being streamed, or broke off."
    if row.drafts:
        return (
            f"No answer went out. {_UNSENT[end or _fate(row.drafts[-1])].format('The last draft')}"
        )
    return "No draft was checked, and no answer is on record."


_UNSENT: dict[Fate, str] = {
    "sent-back": "{} was sent back to the agent.",
    "held": "{} was held, for a person or another review.",
    "stopped": "{} was stopped.",
    "under-way": "{} is what has gone out so far of a streamed answer.",
    "not-sent": "{} was free to go, but is not on record as sent.",
    "released": "{} was held, and released later.",
    "dropped": "{} was held, and then dropped.",
    "expired": "{} was held, and waited too long.",
    "replaced": "{} was held, and gave way to a later one.",
}


def _how_sent(sent: Drafted | None, subject: str) -> str:
    if sent is None:
        return f"{subject} went out without being checked"
    if sent.goes_against:
        return f"{subject} went out although it goes against what a user has said"
    if sent.outcome == "pass-exhausted":
        return f"{subject} went out although a reviewer objected"
    if sent.unchecked or sent.outcome == "pass-failopen":
        return f"{subject} went out without a whole check"
    return f"{subject} passed its checks and was sent"


def _fate(draft: Drafted) -> Fate:
    if not draft.text:
        return "sent"
    if draft.outcome == UNDER_WAY:
        return "under-way"
    if draft.outcome in ("hold", "queue"):
        return "held"
    if draft.is_sent_back:
        return "sent-back"
    return "stopped" if draft.outcome.startswith("block") else "not-sent"


def _draft_summary(draft: Drafted, end: Fate | None = None) -> tuple[Fate, str]:
    """What became of a draft, as a code and in words. `end` is that of a stored one."""
    fate = end or _fate(draft)
    return fate, f"{_how_sent(draft, 'It')}." if fate == "sent" else _UNSENT[fate].format("It")


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


# Reading the topic's own record.


def _facts(machine: Topic, message_id: str | None, now: float) -> _Facts:
    history = machine.history
    entry = _message_of(history, message_id, now)
    row = history.turn(entry.seq)
    row = row if row and now < row.kept_at + history.retention.detail_seconds else None
    later, following = _after(history, entry)
    answers = {e.seq: e for e in later if e.answers == entry.seq}
    for each in takewhile(lambda e: e.author != "user", later) if entry.author != "agent" else ():
        if each.answers is None and not each.id.startswith(RELEASED):
            answers[each.seq] = each
    if row and row.drafts:  # It repeats one of them, or our own line.
        answers = {seq: e for seq, e in answers.items() if not e.id.startswith(RESTATED)}
    stored = [draft.review_id for draft in row.drafts if draft.review_id] if row else []
    reply = history.find(REPLY_TO + entry.id)
    first = history.get(row.answer) if row and row.answer else None
    for each in filter(None, [reply, first, *(history.find(RELEASED + i) for i in stored)]):
        answers[each.seq] = each
    since, end = (
        now - history.retention.detail_seconds,
        max([entry.seq, *answers, *(e.seq for e in later)]),
    )
    called = [
        call
        for call in islice(
            takewhile(lambda c: c.after <= end, history.calls_after(entry.seq)), 2 * MAX_CALLS
        )
        if call.kept_at > since
        if call.message_id == entry.id
        or (call.message_id is None and (following is None or call.after < following.seq))
    ]
    return _Facts(
        entry,
        row,
        [e for _, e in sorted(answers.items()) if e.author == "agent" and history.is_kept(e, now)],
        entry.verdict.reply or (reply.verdict.reply if reply else None),
        called[:MAX_CALLS],
        history.prompts.of(entry.seq, now),
        _why_unread(machine, entry),
        [*entry.scopes, *(row.briefed.items if row and row.briefed else ()), *machine.state.scopes],
        following.kept_at if following else None,
    )


def _after(history: History, entry: Entry) -> tuple[list[Entry], Entry | None]:
    """The rows among which a turn may end, and the message that begins the next."""
    later: list[Entry] = []
    following = None
    for each in islice(history.after(entry.seq), _NEAR):
        later.append(each)
        if following is None and each.author == "user" and each.verdict.deliver:
            following = each
        if following and len(later) % RECENT == 0:
            break
    return later, following


def _message_of(history: History, message_id: str | None, now: float) -> Entry:
    """The message that begins a turn. An answer stands for the one that it answers."""
    if message_id is None:
        latest = islice(history.before(), _NEAR)
        entry = next((e for e in latest if history.is_kept(e, now)), None)
    else:
        entry = history.find(message_id)
    if entry is None or not history.is_kept(entry, now):
        what = "messages" if message_id is None else f"message {message_id!r:.80}"
        raise NotFound(f"this topic keeps no {what}")
    if entry.author != "agent":
        return entry
    asked = history.get(entry.answers) if entry.answers else None
    if entry.id.startswith(RELEASED):
        draft_id = entry.id.removeprefix(RELEASED)
        rows = history.turns(range(entry.seq - 1, max(0, entry.seq - _NEAR), -1))
        seq = next((r.seq for r in rows if any(d.review_id == draft_id for d in r.drafts)), 0)
        asked = history.get(seq)
    elif entry.answers is None:
        before = islice(history.before(entry.seq), _NEAR)
        asked = next((e for e in before if e.author == "user" or e.fate == "gone"), None)
    return asked if asked and history.is_kept(asked, now) else entry


def _why_unread(machine: Topic, entry: Entry) -> Capture | None:
    """Why capture has not read a message, if it has not."""
    state = machine.state
    if entry.author == "agent" and not machine.settings.read_agent_messages:
        return Capture("agent", "The agent's own messages are not read.")
    if not entry.verdict.is_kept:
        return Capture("refused", "A gate stopped it, so it was not read.")
    if entry.message.author == "system":
        whose = "Its sender has no role" if entry.verdict.is_stranger else "A program wrote it"
        return Capture("no-evidence", f"{whose}, so its words are no evidence.")
    if aside := state.backlog.aside.get(str(entry.seq)):
        words = f"The model failed on it every time ({aside.failure}), so it was set aside."
        return Capture("set-aside", f"{words} `instar-proto backlog` can retry it.")
    if state.backlog.find(entry):
        why = f" The last try failed ({state.head.last_failure})." if state.head.stall else ""
        return Capture("waiting", f"It waits to be read.{why}")
    if entry.fate == "degraded":
        return Capture(
            "lost", "It was given up unread: no model read it in time, or too many waited."
        )
    return None


# Reading items, from the topic and its scopes.


def _items(
    topic: str, facts: _Facts
) -> Flow[tuple[dict[str, Item], dict[tuple[str, int], Item], list[Item]]]:
    """A turn's items: those that checks named, those briefed, and those captured.

    The first are by id, and the second by the topic that holds them and their `seq`.
    """
    row = facts.row or TurnRow(0, 0)
    ids = {i for d in row.drafts for i in (*d.goes_against, *d.waived, d.relies_on) if i}
    ids.update(i for check in row.checks for i in check.goes_against)
    named: dict[str, Item] = {}
    briefed: dict[tuple[str, int], Item] = {}
    captured: list[Item] = []

    def view(machine: Topic, _: float) -> None:
        holder, refs = "" if machine.name == topic else machine.name, machine.beliefs.refs

        def item(ref_id: str, role: str = "") -> Item:
            ref = refs[ref_id]
            return Item(ref_id, public_topic_id(machine.name), ref.text, role, ref.retired)

        seqs = set(row.briefed.items.get(holder, ())) if row.briefed else set()
        named.update({i: item(i) for i in ids if i in refs})
        briefed.update({(holder, r.seq): item(r.id) for r in refs.values() if r.seq in seqs})
        name = qualified(topic, facts.entry.id) if holder else facts.entry.id
        events = (kept.evidence for kept in machine.beliefs.from_message(name))
        captured.extend(item(e.ref_id, e.kind) for e in events if e.ref_id in refs)

    for holder in islice(dict.fromkeys(filter(None, (topic, *facts.holders))), 32):
        with suppress(DamagedData):
            yield from flow.read(Topic, holder, view, queued=True)
    return named, briefed, captured


def _briefing(topic: str, row: TurnRow, found: dict[tuple[str, int], Item]) -> Flow[Briefing]:
    briefed = row.briefed or Briefed()
    names = [(holder, seq) for holder, seqs in briefed.items.items() for seq in seqs]
    items = [
        replace(found[name], role=_PLACES.get(letter, "item"))
        for name, letter in zip(names, briefed.places.ljust(len(names), "s"), strict=False)
        if name in found
    ]
    quotes = []
    for elsewhere, seq in briefed.messages:

        def view(machine: Topic, now: float, seq: int = seq) -> Entry | None:
            entry = machine.history.get(seq)
            return entry if entry and machine.history.is_kept(entry, now) else None

        with suppress(DamagedData):
            if entry := (yield from flow.read(Topic, elsewhere or topic, view, queued=True)):
                quotes.append(
                    Quote(public_topic_id(elsewhere or topic), message_view(entry, False))
                )
    removed = len(names) + len(briefed.messages) - len(items) - len(quotes)
    blocks = tuple(title.lower() for title in row.blocks)
    return Briefing(tuple(items), tuple(quotes), blocks, briefed.omitted, removed)


def _capture(facts: _Facts, items: list[Item]) -> Capture:
    reading = (facts.row and facts.row.reading) or Reading()
    dropped = {
        "quoted words that are not in the message": reading.unquoted,
        "could not be used: malformed, about no known item, or not the sender's to change": (
            reading.refused
        ),
    }
    why = " ".join(f"{n} of the reader's findings {words}." for words, n in dropped.items() if n)
    if items:
        words = f"It gave evidence for {_counted(len(items), 'item')}. {why}"
        return Capture("captured", words.strip(), tuple(items))
    if facts.unread:
        return facts.unread
    if facts.entry.is_unquotable:
        return Capture("forget-request", "It asked for something to be forgotten.")
    if reading.taken or reading.forwarded:
        where = ", or its scope has not taken it" * bool(reading.forwarded)
        return Capture("removed", f"What was found in it has been removed since{where}.")
    if why:
        return Capture("dropped", f"Nothing was kept. {why}")
    if not (facts.row and facts.row.reading) and is_trivial(facts.entry.text):
        return Capture("trivial", "It is only an acknowledgement, which is not read for items.")
    if reading.is_offline:
        words = "No model read it. The offline reader, which goes by wording, found no statement."
        return Capture("nothing-found", words)
    if facts.row and facts.row.reading:
        return Capture("nothing-found", "A model read it, and found nothing to keep.")
    return Capture("nothing-found", "No item rests on it, and the record does not say why.")


# Describing drafts, calls and notices.


def _ends(topic: str, drafts: tuple[Drafted, ...]) -> Flow[dict[str | None, Fate]]:
    """What became of the drafts that were held, by the id of their reviews."""
    if not any(_fate(draft) == "held" for draft in drafts):
        return {}
    rows = yield from flow.entries(HISTORY, HISTORY.keep_entries, topic=topic)
    return {row.entry.id: row.entry.fate for row in rows if row.entry.fate}


def _draft(
    draft: Drafted, text: str | None, facts: _Facts, end: Fate | None, named: dict[str, Item]
) -> DraftStory:
    if any(answer.id == f"{RELEASED}{draft.review_id}" for answer in facts.answers):
        end = "released"
    checks = (*_arccheck(draft, named), *map(_reviewer, draft.remarks))
    checks = () if draft.outcome == UNDER_WAY else checks
    cost = Cost.of(Figures(*draft.cost))
    return DraftStory(text, *_draft_summary(draft, end), checks, cost)


def _about(named: dict[str, Item], verdict: Any, words: str, ids: tuple[str, ...]) -> Check:
    items = tuple(named[i] for i in ids if i in named)
    gone = f" {len(ids) - len(items)} of them has been removed since." * (len(items) < len(ids))
    return Check("arccheck", verdict, f"{words.format(_counted(len(ids), 'item'))}{gone}", items)


def _clashes(named: dict[str, Item], ids: tuple[str, ...]) -> Iterator[Check]:
    if MESSAGE in ids:
        yield Check("arccheck", "block", "It goes against the message that it answers.")
    if items := tuple(each for each in ids if each != MESSAGE):
        yield _about(named, "block", "It goes against {}.", items)


def _arccheck(draft: Drafted, named: dict[str, Item]) -> Iterator[Check]:
    yield from _clashes(named, draft.goes_against)
    if draft.relies_on:
        yield _about(named, "warn", "It relies on {} that may not hold.", (draft.relies_on,))
    if draft.waived:
        yield _about(named, "pass", "The message or a rule lifts {} here.", draft.waived)
    if draft.unchecked:
        yield Check("arccheck", "unchecked", f"Not checked in full: {draft.unchecked}.")
    elif not (draft.goes_against or draft.relies_on):
        words = "It goes against no item." if draft.is_checked else "There were no items to go by."
        yield Check("arccheck", "pass", words)


def _reviewer(remark: Remark) -> Check:
    if remark.verdict == "abstained":
        return Check(remark.reviewer, "unchecked", f"It gave no verdict ({remark.words}).")
    if remark.verdict == "pass":
        return Check(remark.reviewer, "pass", "It found nothing.")
    words = f"{remark.words or 'It objected.'}{' (It only observes.)' * remark.only_observes}"
    is_binding = remark.verdict == "block" and not remark.only_observes
    return Check(remark.reviewer, "block" if is_binding else "warn", words)


_VERDICTS = {
    "pass": "was allowed",
    "pass-unchecked": "was allowed without a whole check",
    "unauthorised": "was stopped: it is more than the sender's role allows",
    "contradicts-settled": "was stopped: it goes against what a user has said",
    "breaks-rule": "was stopped: it breaks one of the organisation's rules",
    "needs-lookup": "was stopped: it turns on a fact that the agent had not looked up",
    "unchecked": "was stopped: it could not be checked, and may not run unchecked",
    "out-of-limits": "was stopped: its arguments are outside the tool's limits",
}


def checked_call(check: Checked, named: dict[str, Item] | None = None) -> CallStory:
    """The story of a call, from its check."""
    clashes = () if named is None else _clashes(named, check.goes_against)
    checks = (*clashes, *map(_reviewer, check.remarks))
    words = f"It {_VERDICTS.get(check.outcome, 'was stopped')}."
    return CallStory(check.tool, check.outcome, words, decoded(check.arguments), None, checks)


def ended_call(call: Called) -> CallStory:
    """The story of a call that has ended, from the topic's record."""
    outcome: Literal["failed", "done"] = "failed" if call.has_failed else "done"
    said = (decoded(call.arguments), decoded(call.result))
    return CallStory(call.tool, outcome, f"It {STANDING[outcome]}.", *said)


def stored_call(call: Call) -> CallStory:
    """The story of a call, from its state in `Calls`."""
    by = f" {call.by} decided on it." if call.by else ""
    why = f" ({call.outcome})" if call.outcome else ""
    return CallStory(
        call.tool, call.state, f"It {STANDING[call.state]}{why}.{by}", decoded(call.arguments)
    )


def _stored(message_id: str, calls: Calls, _: float) -> list[tuple[Call, Any]]:
    """A message's stored calls, with the results of held ones, which may have run much later."""
    made = [call for call in calls.made_for(message_id) if call.state != "forgotten"][:MAX_CALLS]
    return [
        (c, decoded(calls.outcome(c)) if c.reason and c.state == "done" else None) for c in made
    ]


def _calls(
    checks: tuple[Checked, ...],
    called: list[Called],
    stored: list[tuple[Call, Any]],
    named: dict[str, Item],
) -> Iterator[CallStory]:
    """A turn's calls: the stopped ones, then those that ran, then those that have not."""
    allowed = [check for check in checks if not check.is_stopped]
    yield from (checked_call(check, named) for check in checks if check.is_stopped)
    held = {call.id: call for call, _ in stored if call.reason}
    ended = {call.call_id for call in called}
    stories = [(ended_call(call), held.get(call.call_id or "")) for call in called]
    stories += [
        (replace(stored_call(c), result=result), None) for c, result in stored if c.id not in ended
    ]
    for story, was_held in stories:
        words = story.summary
        if was_held:
            words += f" It was held first, and approved by {was_held.by or 'a person'}."
        if check := next((each for each in allowed if each.tool == story.tool), None):
            allowed.remove(check)
            said = checked_call(check, named)
            story, words = replace(story, checks=said.checks), f"{said.summary} {words}"
        yield replace(story, summary=words)
    yield from (checked_call(check, named) for check in allowed)


def _notices(topic: str, facts: _Facts) -> Flow[tuple[NoticeView, ...]]:
    """A turn's notices: those that name its message or a draft, or name none and came meanwhile."""
    entry, drafts = facts.entry, facts.row.drafts if facts.row else ()
    ids = {entry.id, *(draft.review_id for draft in drafts)}

    def is_its(row: Logged[Notice]) -> bool:
        if about := row.entry.data.get("draftId") or row.entry.data.get("messageId"):
            return about in ids
        return facts.until is None or row.at < facts.until

    rows = yield from flow.entries(NOTICES, _MAX_NOTICES, after=0, since=entry.kept_at, topic=topic)
    return tuple(map(NoticeView.of, filter(is_its, rows)))
