"""The question and the verdict of the check against items (ArcCheck). It never blocks."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.message import Message
from instar_proto.questions import Answer
from instar_proto.questions.arccheck import ArcCheck
from instar_proto.questions.extraction import KnownRef
from instar_proto.text import one_line, redact
from instar_proto.topics._briefing.text import MAX_ITEM_CHARACTERS
from instar_proto.topics._briefing.unread import Unread, as_turns
from instar_proto.topics._capture.quotes import can_waive, folded, is_pasted
from instar_proto.topics._items.beliefs import FRAMES, Beliefs, Tier, tier_of
from instar_proto.topics._items.disputes import RankedBeliefs, open_disputes
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._items.selection import About, Shortlist, offered

NO_ITEMS = "the topic has no items to check against"
NO_JUDGE = "no model is configured that can judge a draft"
NOT_READ = "some of what users have said has not been read"
MESSAGE = "message"
"""The `ref_id` of a clash with the message in hand itself."""
MAX_OFFERED = 200
MAX_OFFERED_FOR_CALL = 3000
MAX_DRAFT_CHARACTERS = 100_000

FireKind = Literal[
    "contradicts-settled", "contradicts-frame", "contradicts-message", "acting-on-tentative"
]


class Clash(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An item, or the message in hand, that a draft goes against."""

    ref_id: str
    ref_text: str
    tier: Tier
    binds_sender: bool = False
    """The sender of the message in hand can neither change nor waive it."""


class Asker(NamedTuple):
    """The user's message that a draft or a call answers, and the ids of users' later ones."""

    message: Message
    follows_question: bool
    later: frozenset[str]
    is_unread: bool = False

    def may_change(self, beliefs: Beliefs, ref: Ref, now: float) -> bool:
        """Whether the sender may change an item. A faded item keeps its author's rank."""
        sender, rank, at = self.message.sender, self.message.rank, min(now, ref.clock or now)
        return not isinstance(beliefs, RankedBeliefs) or beliefs.may_change(ref, sender, rank, at)

    def waives(self, beliefs: Beliefs, ref: Ref, quote: str, now: float) -> bool:
        """Whether a quote really lifts an item for this turn, as the model proposes.

        What a user has said for the item since outranks it.
        """
        message = self.message
        backing = (k.evidence for k in beliefs.evidence(ref.id) if k.by_user and k.weight > 0)
        is_outdated = any(
            event.at > (message.at or 0) or event.message_id.rpartition("\t")[2] in self.later
            for event in backing
        )
        may_answer = message.directed or message.sender in (ref.holder, ref.stated_by)
        return (
            self.may_change(beliefs, ref, now)
            and not is_outdated
            and can_waive(quote, message.text, was_asked=self.follows_question and may_answer)
        )


class ArcVerdict(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The result of checking a draft or a tool call against a topic's items.

    `checked` is true only if a model compared all of the draft with all that users have said.
    Otherwise the draft is unchecked, not fine, though what was found still holds.
    """

    fire: bool
    checked: bool
    goes_against: tuple[Clash, ...]
    """Each item that the draft contradicts, tentative ones too, whether or not it fired."""
    reason: str | None = None
    kind: FireKind | None = None
    ref_id: str | None = None
    ref_text: str | None = None
    current_tier: Tier | None = None
    current_confidence: float | None = None
    suggested_rewrite_hint: str | None = None
    proposes_asking: bool = False
    """The hint proposes asking the user about `ref_id`. It does so once a day for each item."""
    asks_about: str | None = None
    """An item that the draft itself asks the user to confirm."""
    caught_up: bool = True
    """False if earlier messages were not yet captured, so the items may be out of date."""
    also_asks_about: tuple[str, ...] = ()
    """Up to two more items that the draft's question reads back."""
    completes: tuple[str, ...] = ()
    """The tasks that the draft finishes. They leave the briefing once it is sent."""
    scope: str | None = None
    """The scope that holds `ref_id`, if the topic itself does not."""
    partly_checked: bool = False
    """A model answered, and yet `checked` is false. Unless it fired, `reason` says why."""
    waived: tuple[str, ...] = ()
    """The items that the message in hand lifts for this turn. They are not in `goes_against`."""
    overruled: tuple[str, ...] = ()
    """The items that go against the organisation's constraints. They are not in `goes_against`."""


def is_complete(verdict: ArcVerdict) -> bool:
    """Whether the draft was checked, or there was nothing to check it against."""
    return verdict.checked or verdict.reason == unchecked(NO_ITEMS).reason


def has_missed_items(verdict: ArcVerdict) -> bool:
    """Whether the draft may have finished a task without a model's seeing it."""
    return not (verdict.caught_up and (verdict.partly_checked or is_complete(verdict)))


def known(
    ref: Ref, confidence: float, short_id: str | None = None, fixed: bool = False
) -> KnownRef:
    tier = tier_of(confidence)
    said = None if ref.stated_at is None else ref.date_of(ref.stated_at)
    dates = (said, ref.period.first, ref.period.last) if ref.period else (said, None, None)
    return KnownRef(ref.id, ref.kind, tier, ref.text, short_id or ref.short_id, fixed, dates=dates)


def guarded(
    item: KnownRef, beliefs: RankedBeliefs, unread: Sequence[Unread], now: float
) -> KnownRef:
    """The item, with the senders of unread messages whose rank cannot change it."""
    ref = beliefs.refs[item.id]
    ranks = {each.message.sender: each.message.rank for each in unread}
    below = (s for s, rank in ranks.items() if s and not beliefs.may_change(ref, s, rank, now))
    return replace(item, stands_against=tuple(below))


def for_call(beliefs: Beliefs, refs: list[Ref], now: float, most: int) -> list[Ref]:
    """The items to check a tool call against: users' own among `refs`, then their faded ones."""
    if len(refs) >= most:
        return refs
    faded = map(beliefs.refs.__getitem__, Shortlist(beliefs, now).ids(["observation"]))
    own = (ref for ref in (*refs, *faded) if ref.is_users_word)
    return sorted([*islice(own, most)], key=lambda ref: ref.seq)


def arc_question(
    beliefs: Beliefs,
    draft: str,
    now: float,
    *,
    similarity: dict[str, float] | None = None,
    unread: Sequence[Unread] = (),
    from_scopes: tuple[KnownRef, ...] = (),
    most: int = MAX_OFFERED,
    is_call: bool = False,
    needs_items: bool = True,
) -> ArcCheck | None:
    """What to ask a model, or None when nothing stands that a draft could go against."""
    refs = offered(beliefs, now, About(draft, similarity or {}), most)
    refs = for_call(beliefs, refs, now, most) if is_call else refs
    if needs_items and not (refs or from_scopes):
        return None
    own = tuple(known(ref, beliefs.confidence(ref, now)) for ref in refs)
    if unread and isinstance(beliefs, RankedBeliefs):
        own = tuple(guarded(item, beliefs, unread, now) for item in own)
    return ArcCheck(redact(draft), from_scopes + own, as_turns(unread))


def unchecked(reason: str) -> ArcVerdict:
    return ArcVerdict(False, False, (), f"not checked: {reason}")


def short_of(verdict: ArcVerdict, reason: str) -> ArcVerdict:
    """The same findings, from a check that did not see everything."""
    if not is_complete(verdict):
        return verdict
    said = verdict.reason if verdict.fire else unchecked(reason).reason
    return replace(verdict, checked=False, partly_checked=verdict.checked, reason=said)


def arc_verdict(
    beliefs: Beliefs,
    question: ArcCheck,
    answer: Answer,
    now: float,
    *,
    answers: str | None = None,
    asker: Asker | None = None,
) -> ArcVerdict:
    """Turn a model's answer into a verdict, whose hint may propose asking the user.

    `answers` is the message that the draft answers: nobody is asked to confirm what it says.
    Only an `asker` can waive an item.
    """
    reading = question.read(answer)
    if reading is None:
        if answer.failure == "no_door":
            return unchecked(NO_JUDGE)
        return unchecked(f"the model gave no usable answer ({answer.failure or 'unparseable'})")

    def standing(ids: tuple[str, ...]) -> list[tuple[Ref, Tier]]:
        refs = [ref for i in ids if (ref := beliefs.refs.get(i)) and beliefs.holds(ref, now)]
        refs = [ref for ref in refs if ref.id not in reading.overruled]
        tiers = [(ref, tier_of(beliefs.confidence(ref, now))) for ref in refs]
        return [
            (ref, tier)
            for ref, tier in tiers
            if tier != "observation" or (ref.id in faded and ref.is_users_word)
        ]

    def binds(ref: Ref) -> bool:
        return ref.id in fixed or not (asker is None or asker.may_change(beliefs, ref, now))

    faded = {item.id for item in question.items if item.tier == "observation"}
    fixed = {item.id for item in question.items if item.fixed}
    waived = {
        ref.id: None
        for waiver in reading.waives
        for ref, _ in standing((waiver.id,))
        if asker and ref.id not in fixed and asker.waives(beliefs, ref, waiver.quote, now)
    }
    contradicted = standing(tuple(i for i in reading.contradicts if i not in waived))
    clashes = tuple(Clash(ref.id, ref.text, tier, binds(ref)) for ref, tier in contradicted)
    asked = tuple(ref.id for ref, _ in standing(reading.asks_about))
    verdict = ArcVerdict(
        fire=False,
        checked=True,
        goes_against=clashes,
        asks_about=asked[0] if asked else None,
        also_asks_about=asked[1:3],
        completes=tuple(ref.id for ref, _ in standing(reading.completes) if ref.kind == "task"),
        waived=tuple(waived),
        overruled=tuple(i for i in reading.overruled if i in beliefs.refs),
    )
    if not reading.is_whole:
        verdict = short_of(verdict, "some of the model's answer is missing, or names no item")
    acted_on = [
        (ref, tier)
        for ref, tier in standing(reading.acts_on)
        if ref.id not in waived and (answers is None or not beliefs.is_backed_by(ref.id, answers))
    ]
    # A message that capture has yet to read may be the very yes that we would ask for.
    fired = _first_rule(contradicted, [] if asker and asker.is_unread else acted_on)
    if fired is None:
        return verdict
    kind, ref = fired
    confidence = beliefs.confidence(ref, now)
    reason, hint = _AGED if kind == "acting-on-tentative" and ref.is_firm else _WORDING[kind]
    if kind == "acting-on-tentative" and ref.doubted_in:
        reason, hint = _DOUBTED
    # Whoever objected cannot decide, so it is no use to ask them.
    is_disputed = kind != "acting-on-tentative" and any(
        dispute.ref.id == ref.id for dispute in open_disputes(beliefs)
    )
    hint = _DISPUTED_HINT if is_disputed else hint
    return replace(
        verdict,
        fire=True,
        reason=reason,
        kind=kind,
        ref_id=ref.id,
        ref_text=ref.text,
        current_tier=tier_of(confidence),
        current_confidence=confidence,
        suggested_rewrite_hint=hint.format(one_line(ref.text, MAX_ITEM_CHARACTERS)),
        proposes_asking=not is_disputed,
    )


def against_message(verdict: ArcVerdict, quote: str | None, message: str) -> ArcVerdict:
    """The verdict, with the words of the message in hand that the draft goes against."""
    if not (quote and quote.strip()) or is_pasted(quote, message):
        return verdict
    words = one_line(quote if folded(quote) in folded(message) else message, MAX_ITEM_CHARACTERS)
    verdict = replace(
        verdict, goes_against=(*verdict.goes_against, Clash(MESSAGE, words, "authoritative"))
    )
    if verdict.kind not in (None, "acting-on-tentative"):
        return verdict
    return replace(
        verdict,
        fire=True,
        reason="the draft goes against the message that it answers",
        kind="contradicts-message",
        ref_id=MESSAGE,
        ref_text=words,
        current_tier=None,
        current_confidence=None,
        suggested_rewrite_hint=f'The user has just said: "{words}". Keep to it, or say why not.',
        proposes_asking=False,
        scope=None,
    )


def without_asking(verdict: ArcVerdict) -> ArcVerdict:
    """The same verdict for an item that we lately proposed asking about, so as not to nag."""
    item = one_line(verdict.ref_text or "", MAX_ITEM_CHARACTERS)
    if verdict.kind == "acting-on-tentative":
        state = (
            "may have changed" if verdict.reason in (_AGED[0], _DOUBTED[0]) else "is unconfirmed"
        )
        hint = f'The draft relies on "{item}", which {state}. Go on without asking again.'
    else:
        hint = f'The draft goes against "{item}". Keep to it unless the user changes it.'
    return replace(verdict, suggested_rewrite_hint=hint, proposes_asking=False)


def as_final(verdict: ArcVerdict) -> ArcVerdict:
    """The same verdict for a read-only scope, about which it is no use to ask the user."""
    if verdict.kind in (None, "acting-on-tentative"):
        reason = None if verdict.fire else verdict.reason
        plain = ArcVerdict(False, verdict.checked, verdict.goes_against, reason)
        return replace(plain, partly_checked=verdict.partly_checked, overruled=verdict.overruled)
    item = one_line(verdict.ref_text or "", MAX_ITEM_CHARACTERS)
    return replace(
        verdict,
        reason="the draft goes against something that this conversation cannot change",
        suggested_rewrite_hint=f'This holds whatever the user says: "{item}". Keep to it.',
        proposes_asking=False,
        asks_about=None,
        also_asks_about=(),
        completes=(),
    )


def combined(verdicts: list[ArcVerdict]) -> ArcVerdict:
    """One verdict from those of a topic and its scopes. The gravest finding leads."""
    kinds = (*get_args(FireKind), None)
    lead = min(verdicts, key=lambda verdict: (kinds.index(verdict.kind), verdict.proposes_asking))
    asked = [i for each in verdicts for i in (each.asks_about, *each.also_asks_about) if i]
    return replace(
        lead,
        goes_against=tuple(clash for each in verdicts for clash in each.goes_against),
        asks_about=asked[0] if asked else None,
        also_asks_about=tuple(asked[1:3]),
        completes=tuple(i for each in verdicts for i in each.completes),
        waived=tuple(i for each in verdicts for i in each.waived),
        overruled=tuple(i for each in verdicts for i in each.overruled),
    )


def _first_rule(
    contradicted: list[tuple[Ref, Tier]], acted_on: list[tuple[Ref, Tier]]
) -> tuple[FireKind, Ref] | None:
    for ref, tier in contradicted:
        if tier == "authoritative" and ref.kind not in FRAMES:
            return "contradicts-settled", ref
    for ref, _ in contradicted:
        if ref.kind in FRAMES:
            return "contradicts-frame", ref
    for ref, tier in acted_on:
        if tier == "tentative":
            return "acting-on-tentative", ref
    return None


_AGED = (
    "the draft acts on something that the user said a long time ago",
    'The draft relies on "{}", which the user said some time ago. Ask whether it still holds.',
)
_DOUBTED = (
    "the draft acts on something that a later change may have undone",
    'The draft relies on "{}", which a later change may have undone. Ask whether it still holds.',
)
_DISPUTED_HINT = (
    'This is disputed, and stands until its author or a higher role decides: "{}". Keep to it,'
    " and say why."
)
_WORDING: dict[FireKind, tuple[str, str]] = {
    "contradicts-settled": (
        "the draft goes against something that the user has settled",
        'The user has settled this: "{}". Keep to it, or ask them whether it still holds.',
    ),
    "contradicts-frame": (
        "the draft leaves the task's goal, audience or method",
        'The task is framed as: "{}". Return to that, or ask the user whether it still holds.',
    ),
    "acting-on-tentative": (
        "the draft acts on something that the user has not confirmed",
        'The draft relies on "{}", which is unconfirmed. Ask the user whether that is right.',
    ),
}
