"""Noticing promises in what the agent sends, and closing them."""

import re
from datetime import date, datetime, time, tzinfo
from functools import partial
from itertools import islice, takewhile

from msgspec.structs import replace

from instar_proto import flow
from instar_proto.beacon import events, flows
from instar_proto.beacon._commitment import Commitment
from instar_proto.beacon._directory import issue_id
from instar_proto.beacon._snapshot import fingerprint
from instar_proto.beacon.events import Detected, Judged, NotJudged
from instar_proto.beacon.machine import Beacon
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.flow import Flow
from instar_proto.history._history import Followed, Recorded
from instar_proto.history._rows import Entry
from instar_proto.message import Message
from instar_proto.questions.promises import (
    MAX_OPEN_PROMISES,
    OpenPromise,
    Promise,
    PromiseDetection,
    SentMessage,
    wording,
)
from instar_proto.text import without_blocks
from instar_proto.times import DAY, zone_named

# Cues
#
# They pick the messages that are worth a model call. They are English, so any other language
# passes.


_LONGEST_MESSAGE = 12_000


def _words(pattern: str) -> re.Pattern[str]:
    """Whole words in text from `_prose`. Spaces are literal; line breaks only lay it out."""
    return re.compile(r"\b(?:" + re.sub(r"\n\s*", "", pattern) + r")\b")


_FENCED = re.compile(r"(```|~~~).*?(?:\1|\Z)", re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`\n]{1,200}`")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n")
_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")

_INTENT = _words(
    r"""(?:i|we)(?:'ll| will| shall| won't)|ill|going to|gonna|about to|let me(?! know)|lemme
    |(?:i|we) (?:plan|intend|aim|hope|expect|mean|need|have|should|must) to"""
)
_LATER = _words(
    r"""later|soon|shortly|asap|tomorrow|tonight|today|overnight|eod|eow|cob|noon|midnight
    |(?:mon|tues|wednes|thurs|fri|satur|sun)days?|morning|afternoon|evening|weekend
    |(?:next|this|every|each) (?:week|month|quarter|sprint|day|hour|time)|daily|weekly|hourly
    |sec|second|moment|min|minute|hour|day|week|month|secs|seconds|mins|minutes|hours|hrs|days|weeks
    |\d+ ?(?:am|pm|m|h)|\d:\d\d|\d\d:\d\d|\d+(?:st|nd|rd|th)|by|once|when|after|afterwards|until
    |then|next|meanwhile|background"""
)
_WAITING = _words(
    r"""(?:get|getting|come|coming|circle|circling|report|reporting|check|be|right|hear|write) back
    |back (?:to you|with|in|soon|shortly|by|at)|let(?:ting)? you know|keep(?:ing)? (?:you|an eye)
    |follow(?:ing)?[ -]up|to follow|in touch|reach out|stay tuned|(?:hang|sit) tight|hang on|hold on
    |bear with|stand by|standby|brb|eta|tbd|will do|on it|leave (?:it|that|this) (?:with|to) me
    |(?:ping|update|notify|remind|alert|nudge|email|call|text|message|contact|tell) you|reminder
    |promise|owe|count on|you have my word|consider it done|as soon as|give (?:me|us)|next update
    |(?:one|a|just a) (?:sec|second|moment|minute)|you(?:'ll| will| should) (?:have|get|hear|receive
    |know|be)|expect|coming|on (?:its|the|my) way|under ?way|in progress|not (?:\w+ )?yet|still
    |(?:will|should|to) be (?:\w+ )?(?:ready|done|finished|sent|up|live|fixed|with you|there)
    |working on|looking into|(?:i'm|i am|we're|we are) (?:\w+ )?\w+ing|\w+ing (?:\w+ ){0,3}now
    |shortly|soon|asap|tomorrow|tonight|eod|later|next week|more time
    |(?:by|until|till|before) (?:the )?(?:\w+day|\d\w*|end|noon|then|morning)
    |(?:in|within|another|about) (?:\S+ ){1,3}(?:min|minute|hour|hr|day|week)s?"""
)
_FUTURE = _words(r"will|\w+'ll|should")
_DATED = _words(r"today|\w+day|\d+ ?(?:am|pm)|\d\d?:\d\d|you")
_UNFINISHED = _words(
    r"""(?:i|we) (?:can|could|may|might)(?!'t)|to come|to-?do|my list|timer|wait|waiting|awaiting
    |pending|queued|scheduled|booked|started|kicked off|escalated|forwarded|raised|(?:is|are) being
    |(?:i|we)(?:'ve| have)? asked|watch this|look (?:out )?for|allow
    |(?:is|are|it's|they're) (?:\w+ )?\w{2,}(?<!th)ing|(?:i|we)'d|(?:happy|glad) to|before|ahead of
    |follows?|comes?|arrives?|lands?|updates|news|word|outcome|chase|queue|a (?:while|bit)|be long
    |on (?:the case|top of|this|that)|in hand|(?:is|are|it's) with|take[sn]? (?:care|some|a)
    |longer|due|behind|at the end|revisit"""
)
_UNDER_WAY = re.compile(r"\W*(?:\w+, )?(?:just |currently )?\w{2,}(?<!th)ing\b")

_PERSONAL = _words(r"i|me|my|mine|we|us|our|you|your|yours|here")
_COURTESY = _words(
    r"""thank you|you're welcome|you are welcome|my pleasure|(?:you're|you are) right
    |here(?:'s| is| are| you go| it is)|let me know|(?:that )?you (?:asked for|wanted|can)
    |if you|i (?:see|agree)"""
)
_PAST = _words(
    r"""was|were|had|did|\w{2,}(?<!e)ed
    |found|made|sent|wrote|ran|kept|took|gave|got|done|built|left"""
)
_CLAUSE_END = re.compile(r"[,;:] | [-–—] ")

_RELEASE = _words(
    r"""never ?mind|nvm|forget|no need|needn't|no longer|any ?more|don't|dont|do not|not needed
    |not necessary|unnecessary|cancel\w*|drop|skip|scrap|scratch|stop|disregard|ignore|leave it
    |off the hook|releas\w+|call (?:\w+ )?off|myself|ourselves|already|sorted|solved|resolved|moot
    |all (?:set|good)|abort|withdraw|won't|changed my mind|let it go|no (?:worries|point)|bother
    |not required|do without|take (?:\w+ )?back|close|hold off|(?:it|that)'s (?:fine|ok|okay)
    |(?:i|we)(?:'ve| have)? (?:got|found|done|did|fixed|handled|managed)|instead|after all
    |let (?:\w+ ){1,2}go|let's not|not interested|(?:all|we're|we are|i'm|i am) (?:fine|good|ok)
    |work(?:s|ing) (?:now|again)|arrived|turned up|went with|elsewhere|too late|obsolete"""
)

# Other languages borrow these, so they show nothing.
_INTERJECTION = _words(r"yes|ok|okay|sure|thanks|please|sorry|hello|hi|great|certainly")
# Words that are common in English and rare in other languages.
_ENGLISH = _words(
    r"""the|and|you|your|it|its|that|this|these|those|there|here|with|from|have|has|are|were|been
    |not|what|which|when|how|why|can|would|should|could|they|our|my|but|if|or|done
    |thank|good|welcome|now|any|into|because|than
    |(?:i|you|we|it|that|here|there|let|they)'(?:m|s|d|ll|ve|re)|\w+n't"""
)


def may_promise(text: str) -> bool:
    """Whether an agent's message may leave its reader waiting for something."""
    prose = _prose(text)
    if _may_be_foreign(prose) or _WAITING.search(prose):
        return True
    work_at = prose.rfind("```")
    if work_at < 0:
        cues = (_INTENT, _FUTURE, _LATER, _UNFINISHED)
        sentences = _SENTENCE_END.split(prose)
        return any(cue.search(prose) for cue in cues) or any(map(_is_in_doubt, sentences))
    # Beside code, the future tense mostly says what that code will do.
    position = 0
    for sentence in _SENTENCE_END.split(prose):
        position = prose.index(sentence, position) + len(sentence)
        # "I'll change it", and then the change, leaves nothing owed, unless it names a later time.
        if _INTENT.search(sentence) and (work_at < position or _LATER.search(sentence)):
            return True
        if _FUTURE.search(sentence) and _DATED.search(sentence):
            return True
    return False


def may_release(text: str) -> bool:
    """Whether a user's message may call off something that they were promised."""
    prose = _prose(text)
    return bool(_RELEASE.search(prose)) or _may_be_foreign(prose)


def shortened(text: str) -> str:
    """Cut a long message to its two ends, and the sentences between them that have a cue."""
    if len(text) <= _LONGEST_MESSAGE:
        return text
    end = _LONGEST_MESSAGE // 4
    sentences = _SENTENCE_END.split(_FENCED.sub("\n", text))
    cued = (one[:end] for one in dict.fromkeys(sentences) if _has_cue(_prose(one[:end])))
    return "\n…\n".join([text[:end], "\n".join(cued)[: 2 * end], text[-end:]])


def _is_in_doubt(sentence: str) -> bool:
    """Whether a sentence with no cue may still be a promise.

    No list has every way to promise, so what concerns either party passes unless it is past.
    """
    if sentence.rstrip().endswith("?"):
        return False
    return bool(_UNDER_WAY.match(sentence)) or any(
        _PERSONAL.search(_COURTESY.sub("", clause)) and not _PAST.search(clause)
        for clause in _CLAUSE_END.split(sentence)
    )


def _has_cue(prose: str) -> bool:
    return bool(_INTENT.search(prose) or _WAITING.search(prose))


def _prose(text: str) -> str:
    """Lower case, with a bare fence for each code block."""
    parts = _FENCED.sub("\0", text).split("\0")
    plain = "\n```\n".join(_INLINE_CODE.sub("_", part) for part in parts)
    return plain.lower().replace("’", "'").replace("*", "")


def _may_be_foreign(prose: str) -> bool:
    words = _WORD.findall(_INTERJECTION.sub("", prose))
    if not all(word.isascii() for word in words) or 8 * len(_ENGLISH.findall(prose)) < len(words):
        return True
    # One such sentence in an English message is enough. A list's terse items are not sentences.
    return any(
        sentence[:1].isalpha() and len(sentence.split()) > 3 and not _ENGLISH.search(sentence)
        for sentence in _SENTENCE_END.split(prose)
    )


# Flows


_HISTORY_SECONDS = 7 * DAY
"""A message that is older when it arrives is being imported, and nobody waits on its promises."""
_ROWS_AT_ONCE = 200
_FURTHEST_DUE_SECONDS = 3650 * DAY
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def may_matter(topic: str, message: Message) -> Flow[events.FollowRecord | None]:
    """The task that checks a message for promises, or None if it cannot matter.

    With no cue and nothing open, this is one read and no commit.
    """
    now, text = (yield from flow.now()), shortened(without_blocks(message.text))
    is_users = message.author == "user"
    if not text.strip() or now - (message.at or now) > _HISTORY_SECONDS:
        return None
    if is_users and not (message.directed and may_release(text)):
        return None
    is_wanted = (
        (not is_users and may_promise(text))
        or (yield from flow.read(Beacon, topic, lambda beacon, _: beacon.may_owe, queued=True))
        or (yield from flows.other_threads(topic))
    )
    return events.FollowRecord(topic, message.id) if is_wanted else None


def hear_user(topic: str) -> Flow[None]:
    if (yield from flow.read(Beacon, topic, lambda beacon, _: beacon.was_woken, queued=True)):
        yield from flow.send(Beacon, topic, events.UserWrote())


def follow(task: events.FollowRecord) -> Flow[None]:
    def view(machine: Recorded, _: float) -> events.Said | None:
        history = machine.history
        if not (first := history.find(task.message_id)) or first.fate == "gone":
            return None
        # An earlier message's task may come late, after a crash, and the cursor never goes back.
        for entry in islice(history.before(first.seq), _ROWS_AT_ONCE):
            if entry.seq <= judged_to:
                break
            first = entry if entry.is_followed else first
        return events.Said(first.seq, history.cursors.last, first.kept_at)

    judged_to = yield from flow.read(Beacon, task.topic, lambda m, _: m.judged_to, queued=True)
    # Those that came meanwhile are read too: when they did, nothing was known to be open.
    if said := (yield from flow.read(Recorded, task.topic, view, queued=True)):
        yield from flow.send(Beacon, task.topic, said)


def detect(settings: BeaconSettings, task: events.DetectPromises) -> Flow[Judged | NotJudged]:
    """Judge the next message that may matter. The beacon applies the result in one step."""
    (read_to, unread_to), pending = yield from flow.read(
        Beacon, task.topic, lambda m, _: m.to_judge(task.id, MAX_OPEN_PROMISES), queued=True
    )
    threads = yield from flows.other_threads(task.topic)
    too_old_after = max(settings.keep_days, 30) * DAY

    def find(machine: Recorded, now: float) -> tuple[Entry | None, Judged, bool]:
        history, too_old = machine.history, 0
        end = min(unread_to, read_to + _ROWS_AT_ONCE, history.decided_to)
        end = unread_to if history.cursors.last < unread_to else end  # It has been erased.
        rows = takewhile(lambda entry: entry.seq <= end, history.after(read_to))
        for entry in rows:
            if _is_worth_reading(entry, bool(pending or threads)):
                if now < entry.kept_at + too_old_after and not too_old:
                    later = next(rows, None)
                    place = Judged(seq=entry.seq, message_id=entry.id, at=entry.at)
                    place = replace(place, next_at=later.kept_at if later else None)
                    return entry, place, bool(history.cursors.held)
                if now < entry.kept_at + too_old_after:
                    end = entry.seq - 1
                    break
                too_old += 1
        return None, Judged(seq=end, too_old=too_old), bool(history.cursors.held)

    entry, place, is_held = yield from flow.read(Recorded, task.topic, find, queued=True)
    if entry is None and place.seq <= read_to < unread_to:
        return NotJudged()  # The next message is still at the gates.
    judged = place
    if entry is not None:
        message = replace(entry, text=shortened(entry.text))
        result = yield from _judge(settings, task.topic, message, place, pending, threads)
        if isinstance(result, NotJudged):
            return replace(result, seq=entry.seq)
        judged = result
    if is_held:
        yield from flow.note(Recorded, task.topic, Followed(place.seq))
    return judged


def _is_worth_reading(entry: Entry, may_owe: bool) -> bool:
    text = shortened(entry.text)
    if not (text and entry.verdict.is_kept and entry.verdict.is_evidence):
        return False
    if entry.delay > _HISTORY_SECONDS or entry.author == "system":
        return False
    if entry.author == "agent":
        return may_owe or may_promise(text)
    return may_owe and entry.directed and may_release(text)


def _judge(
    settings: BeaconSettings,
    topic: str,
    message: Entry,
    place: Judged,
    pending: list[Commitment],
    threads: list[str],
) -> Flow[Judged | NotJudged]:
    elsewhere: list[Commitment] = []
    for thread in threads:
        if not (yield from flows.has_read_up_to(thread, message.kept_at, topic)):
            return NotJudged()  # It may make the promise that this message keeps.
        room = MAX_OPEN_PROMISES - len(pending) - len(elsewhere)
        elsewhere += yield from flow.read(Beacon, thread, partial(_newest, room), queued=True)
    if not (pending or elsewhere or (message.author == "agent" and may_promise(message.text))):
        return place
    zone = zone_named(message.time_zone) if message.time_zone else zone_of(settings)
    question = _question(message, pending, elsewhere, zone)
    answer = yield from flow.ask(question)
    changes = question.read(answer)
    if changes is None:
        return NotJudged(answer.is_outage, answer.retry_at)

    ended = {*changes.kept, *changes.released}
    still_open = [one for one in pending if one.id not in ended]
    made, amended = [], []
    for promise in {wording(one.text) or one.text: one for one in changes.promises}.values():
        due = due_time(promise.due, zone, message.at)
        if name := promise.amends or _repeated(promise, message, still_open):
            amended.append(Detected(name, promise.text, promise.quote, due))
        else:
            name = yield from issue_id(topic)
            made.append(Detected(name, promise.text, promise.quote, due))
    # A message cannot close what it puts off, nor what the host recorded after it.
    spared = {one.id for one in amended} | {
        one.id
        for one in pending + elsewhere
        if one.quote is None and one.created_at > message.kept_at
    }
    judged = replace(
        place,
        amended=tuple(amended),
        kept=tuple(name for name in changes.kept if name not in spared),
        released=tuple(name for name in changes.released if name not in spared),
    )
    # Each beacon takes from it only what concerns its own promises.
    changed = ended | {one.id for one in amended}
    for thread in dict.fromkeys(one.topic or "" for one in elsewhere if one.id in changed):
        yield from flow.send(Beacon, thread, events.SaidElsewhere(judged))
    snapshot = (yield from flows.snapshot(topic)) if made else None
    baseline = None if snapshot is None else fingerprint(snapshot.text)
    return replace(judged, made=tuple(made), baseline=baseline)


def _newest(most: int, beacon: Beacon, _: float) -> list[Commitment]:
    return beacon.newest(most)


def due_time(text: str | None, zone: tzinfo, said_at: float) -> float | None:
    """Read a due time, or give None if it is unreadable or had passed.

    A bare date means the end of that day.
    """
    written = (text or "").strip().upper()
    try:
        if len(written) <= len("2026-03-01"):
            moment = datetime.combine(date.fromisoformat(written), time(23, 59))
        else:
            moment = datetime.fromisoformat(written)
        due = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        return None
    return due if said_at < due <= said_at + _FURTHEST_DUE_SECONDS else None


def _question(
    message: Entry, pending: list[Commitment], elsewhere: list[Commitment], zone: tzinfo
) -> PromiseDetection:
    def local(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, zone).isoformat(timespec="seconds")

    def shown(one: Commitment, in_other_thread: bool) -> OpenPromise:
        due = None if one.due_at is None else local(one.due_at)
        return OpenPromise(one.id, one.gist, due, in_other_thread)

    weekday = _WEEKDAYS[datetime.fromtimestamp(message.at, zone).weekday()]
    return PromiseDetection(
        SentMessage(
            message.text,
            "user" if message.author == "user" else "agent",
            local(message.at),
            weekday,
        ),
        (*(shown(one, False) for one in pending), *(shown(one, True) for one in elsewhere)),
    )


def _repeated(promise: Promise, message: Entry, pending: list[Commitment]) -> str | None:
    """The open promise with the same words, for a model that does not say what it amends.

    A host records the agent's own words, where a model gives a summary of them.
    """
    summary = wording(promise.text)
    said = (summary, wording(promise.quote), wording(message.text))
    for one in pending:
        if (known := wording(one.gist)) and known in (said if one.quote is None else (summary,)):
            return one.id
    return None
