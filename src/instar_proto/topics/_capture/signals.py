"""Turning signals, a model's claims about what a message says, into evidence about items.

The model only proposes: a signal about a user's message is taken only if it quotes that message.
"""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

from msgspec.structs import replace

from instar_proto._terms import terms_of
from instar_proto.message import Message
from instar_proto.questions.corrections import is_correction, is_personal
from instar_proto.questions.extraction import QUOTED, RefKind, Signal
from instar_proto.text import comparable, digest, one_line, redact
from instar_proto.times import local, zone_named
from instar_proto.topics._capture.backlog import Reread, Waiting
from instar_proto.topics._capture.quotes import (
    can_erase,
    folded,
    is_addition,
    is_firm,
    is_pasted,
    is_second_thought,
    pasted_spans,
    says_the_same,
)
from instar_proto.topics._items.beliefs import AUTHORITATIVE, TENTATIVE
from instar_proto.topics._items.evidence import (
    STATES,
    Evidence,
    Period,
    Ref,
    have_other_values,
    period_of,
    waits_for_dates,
)
from instar_proto.topics._state import TopicState
from instar_proto.topics.settings import EvidenceKind

MAX_REF_CHARACTERS = 1000
_MAX_QUOTE_CHARACTERS = 200
_MAX_INHERITED = 3
MAX_FORGOTTEN = 10
_OF_FORGETTING = re.compile(r"forg[eo]t|eras|delet|mention|remember", re.IGNORECASE).search

_FROM_USER: dict[str, EvidenceKind] = {
    "reref": "user-reref",
    "affirm": "user-affirm",
    "contradict": "contradiction",
    "done": "task-done",
}
_FROM_AGENT: dict[str, EvidenceKind] = {"reref": "agent-reref"}


def ref_text(text: str) -> str:
    """An item's text as it is stored: redacted, on one line and bounded.

    A text that is cut ends in a digest, which keeps it apart from others that begin alike.
    """
    line = one_line(redact(text[: 4 * MAX_REF_CHARACTERS]))
    if len(line) <= MAX_REF_CHARACTERS and not text[4 * MAX_REF_CHARACTERS :].strip():
        return line
    mark = f"… [cut {digest(comparable(text))[:6]}]"
    return line[: MAX_REF_CHARACTERS - len(mark)] + mark


def short_quote(text: str) -> str:
    return ref_text(text)[:_MAX_QUOTE_CHARACTERS]


def forget_requests(signals: Iterable[Signal], message: Message) -> list[Signal]:
    """The signals by which a user asks, in their own typed words, for something to be erased."""
    asked = (s for s in signals if s.signal == "forget" and s.quote and message.author == "user")
    return [signal for signal in asked if can_erase(signal.quote or "", message.text)]


def beside_requests(signals: Iterable[Signal], requests: list[Signal]) -> list[Signal]:
    """The signals to keep from a message that asks for something to be forgotten.

    No item is made of the request itself, and only the first ten items that it names are erased.
    """
    quotes = {folded(request.quote or "") for request in requests}
    first = [*dict.fromkeys(request.ref_id for request in requests)][:MAX_FORGOTTEN]

    def stays(signal: Signal) -> bool:
        if signal.signal == "new-ref":
            return folded(signal.quote or "") not in quotes or not _OF_FORGETTING(signal.text or "")
        return signal.signal != "forget" or signal.ref_id in first

    return list(filter(stays, signals))


def _without_halves(signals: list[Signal]) -> list[Signal]:
    """Drop the signals that repeat half of another's change, which would spoil the whole."""
    dated = {s.replaces for s in signals if (s.first or s.until) and not s.is_hedged}
    outdone = {
        "contradict": dated | {signal.revises for signal in signals},
        "reref": {s.ref_id for s in signals if s.signal in ("doubt", "restore", "forget")},
    }
    return [s for s in signals if not (s.ref_id and s.ref_id in outdone.get(s.signal, ()))]


def _goes_back(new: Ref, old: Ref, earlier: Ref) -> bool:
    """Whether an item that replaces `old` is more like the one that `old` had replaced."""
    words = set(terms_of(new.text))
    return len(words.intersection(terms_of(earlier.text))) > len(words & {*terms_of(old.text)})


def _comes_before(plan: Ref, new: Ref, now: float) -> bool:
    """Whether both are lasting changes that are yet to begin, in this order."""
    first, second = plan.period or Period(), new.period or Period()
    is_lasting = not (first.ends or second.ends or plan.retired or plan.kind == "task")
    return is_lasting and now < (first.starts or 0) < (second.starts or 0)


def _extends(new: Ref, old: Ref, now: float) -> bool:
    """Whether an item says the same as a dated one, for all of that one's time and longer."""
    before, period = old.period or Period(), new.period or Period()
    covers = period.has_begun(max(now, before.starts or 0)) and not period.is_over(before.ends or 0)
    return bool(before.ends) and covers and old.kind != "task" and says_the_same(old.text, new.text)


def apply_signals(
    state: TopicState,
    waiting: Waiting,
    signals: Iterable[Signal],
    verbatim: bool,
    agent_said: str,
    labels: dict[str, str],
    now: float,
) -> int:
    """Apply a message's signals to a topic or its scope, and give the number of events."""
    at = min(waiting.at, now)
    applier = SignalApplier(
        state, waiting.message, at, waiting.arrival, reread=waiting.reread, verbatim=verbatim
    )
    applier.apply(signals, agent_said, labels)
    state.to_forget += applier.forgotten
    for ref_id in applier.retired:
        state.confirmations.drop(ref_id, waiting.turn, now)
    return applier.events


class SignalApplier:
    """Applies one message's signals to a topic's items. `arrival` is the message's `seq`."""

    def __init__(
        self,
        state: TopicState,
        message: Message,
        at: float,
        arrival: int,
        *,
        reread: Reread | None = None,
        verbatim: bool = False,
        by_operator: bool = False,
    ) -> None:
        self._by_operator = by_operator
        self._state = state
        self._beliefs = state.beliefs
        self._counts = state.counts
        self._message = message
        self._at = at
        self._arrival = arrival
        self._reread = reread
        self._verbatim = verbatim
        self._by_user = message.author == "user"
        self._quote: str | None = None
        self._offset = int(
            (local(at, message.time_zone).utcoffset() or timedelta()).total_seconds()
        )
        self.events = 0
        self.retired: list[str] = []
        self.forgotten: list[str] = []

    def apply(self, signals: Iterable[Signal], agent_said: str, labels: dict[str, str]) -> None:
        """Apply signals. `labels` gathers the names that a batch's reply gives to new items."""
        said = folded(self._message.text)
        paired = self._paired(_without_halves(list(signals)), labels)
        for signal in sorted(paired, key=lambda signal: signal.signal in ("conflict", "doubt")):
            quote = folded(signal.quote or "")
            self._quote = short_quote(signal.quote or "") if quote and quote in said else None
            if self._by_user and not self._quote:
                self._counts["capture.signals_unquoted"] += 1
            elif not self._take(signal, agent_said, labels):
                self._counts["capture.signals_skipped"] += 1

    def _paired(self, signals: list[Signal], labels: dict[str, str]) -> list[Signal]:
        """In a dispute, join one rejection and one statement into a replacement."""
        rejections = [signal for signal in signals if signal.signal == "contradict"]
        stated = [signal for signal in signals if signal.signal == "new-ref"]
        if len(rejections) == len(stated) == 1 and not stated[0].replaces:
            ref = self._named(rejections[0].ref_id, labels)
            if ref and (ref.objections or ref.is_rival or not self._may_change(ref)):
                rest = [signal for signal in signals if signal is not stated[0]]
                return [replace(stated[0], replaces=ref.id), *rest]
        return signals

    def _may_change(self, ref: Ref) -> bool:
        return self._beliefs.may_change(ref, self._message.sender, self._message.rank, self._at)

    def _take(self, signal: Signal, agent_said: str, labels: dict[str, str]) -> bool:
        if signal.signal == "new-ref":
            return self._take_new(signal, agent_said, labels)
        ref = self._named(signal.ref_id, labels)
        if ref is None:
            return False
        if signal.stance == QUOTED:
            if signal.signal == "contradict":
                self._override(ref, self._beliefs.with_text(ref_text(signal.quote or "")))
            elif (later := self._named(signal.conflicts_with, labels)) and self._is_newer(later.id):
                self._override(later, ref)
            return True
        if signal.signal == "conflict":
            return self._take_conflict(ref, self._named(signal.conflicts_with, labels))
        if signal.signal in ("restore", "doubt", "forget"):
            is_theirs = self._by_user and not is_pasted(signal.quote or "", self._message.text)
            take = {"restore": self._restore, "doubt": self._doubt, "forget": self._forget}
            return is_theirs and take[signal.signal](ref, signal)
        kind = (_FROM_USER if self._by_user else _FROM_AGENT).get(signal.signal)
        if kind is None or (kind == "task-done" and ref.kind != "task"):
            return False
        if kind in ("contradiction", "task-done") and self._is_newer(ref.id):
            return False
        if kind == "contradiction" and self._is_out_of_reach(ref, signal):
            return False
        if kind == "user-affirm" and is_pasted(signal.quote or "", self._message.text):
            return False
        if kind == "user-reref" and ref.retired:
            return False  # It was retired after the model saw it, and a mention is no change back.
        self.fold(ref.id, kind, retires=kind == "contradiction")
        return True

    def _take_new(self, signal: Signal, agent_said: str, labels: dict[str, str]) -> bool:
        text = ref_text(signal.text or "")
        if not text or signal.ref_kind is None:
            return False
        firm = self._by_user and (signal.stance or "").strip().lower() == "firm"
        if firm and not is_firm(signal.quote or "", text, self._message.text, agent_said):
            self._counts["capture.firm_refused"] += 1
            firm = False
        old = self._named(signal.replaces, labels)
        is_guess = signal.stance == QUOTED and not self._verbatim
        spared = old if old and not is_guess and self._is_out_of_reach(old, signal) else None
        old = None if is_guess or spared else old
        refined = self._named(signal.revises, labels) if self._by_user else None
        period, same = self._period(signal), self._beliefs.with_text(text)
        if same and same.period and same.score >= 70 and signal.is_hedged:
            period = None  # "Or maybe on Friday?" moves nothing.
        elif same and same.period and not period and same in (old, refined):
            period = replace(same.period, last=None, ends=None)  # It now holds for good.
        elif period and refined and refined.period and not refined.period.is_over(self._at):
            period = period.completed_by(refined.period)
        elif period and old and old.period and not period.first and says_the_same(old.text, text):
            period = period.completed_by(old.period)  # A later end does not bring it forward.
        ref = self.state(signal.ref_kind, text, old.id if old else None, firm=firm, period=period)
        if ref and spared and spared is not ref and self._by_user:
            self._beliefs.propose(ref, spared, self._message.id)
        # What is not firm must not take the place of what was.
        if ref and refined and refined.id != ref.id and (firm or refined.score < 70):
            self._revise(refined, ref)
        if ref and signal.message is not None:
            # A message's index names an item only while it has made no other.
            index = str(signal.message)
            labels[index] = ref.id if labels.get(index, ref.id) == ref.id else ""
            if signal.ref_id:
                labels[signal.ref_id] = ref.id
        return ref is not None

    def _period(self, signal: Signal) -> Period | None:
        return period_of(signal.first, signal.until, zone_named(self._message.time_zone))

    def _is_out_of_reach(self, ref: Ref, signal: Signal) -> bool:
        """Whether hedged or pasted words are aimed at a settled item, which they cannot undo."""
        is_weak = signal.is_hedged or is_pasted(signal.quote or "", self._message.text)
        return ref.score >= 70 and is_weak

    def _revise(self, old: Ref, new: Ref) -> None:
        """Replace an item with one that says the same and more, and takes its dates and pin."""
        if old.retired or self._is_newer(old.id):
            return
        if self._may_change(old):
            self._beliefs.inherit(new, old, self._message.id)
        # An end may date the item itself, or only what is added to it for a time.
        has_end = bool(new.period and new.period.ends)
        is_dating = has_end and not (old.kind == "rule" or is_addition(self._quote or ""))
        self.put_in_place(old, new, at_once=is_dating, ends_as="revised")

    def _restore(self, ref: Ref, signal: Signal) -> bool:
        beliefs, at = self._beliefs, self._at
        if ref.ended_as == "forgotten" or signal.is_hedged:
            return False
        if beliefs.holds(ref, at):
            # To go back to what still holds is to call off what was to replace it.
            coming = [i for i in ref.gives_way_to if not self._has_begun(i)]
            for successor_id in coming:
                self.state(ref.kind, ref.text, successor_id)
            return bool(coming)
        successors = [each.id for each in beliefs.standing_for(ref, at)] or [""]
        # It comes back as firm as it was, whatever few words bring it back.
        firm = any(past.score >= 70 for _, past in beliefs.replay(ref.id))
        back = self.state(ref.kind, ref.text, successors[0], firm=firm, period=self._period(signal))
        for other in map(beliefs.get, successors[1:]):
            if back and not self._is_newer(other.id):
                self.put_in_place(other, back)
        return bool(back)

    def _doubt(self, ref: Ref, signal: Signal) -> bool:
        if ref.retired or self._is_newer(ref.id) or not self._may_change(ref):
            return False
        self.fold(ref.id, "doubt", reason=short_quote(signal.text or "") or None)
        return True

    def _forget(self, ref: Ref, signal: Signal) -> bool:
        """Hide an item at once. A task then erases it, with its words wherever they are."""
        message = self._message
        is_operators = any(kept.evidence.by_operator for kept in self._beliefs.evidence(ref.id)[:1])
        is_own = ref.stated_by == message.sender and self._may_change(ref) and not is_operators
        if not (is_own and can_erase(signal.quote or "", message.text)) or signal.is_hedged:
            return False
        earlier = (kept.evidence.ends_as for kept in self._beliefs.from_message(message.id))
        if sum(how == "forgotten" for how in earlier) >= MAX_FORGOTTEN or ref.id in self.forgotten:
            return False
        self.fold(ref.id, "contradiction", retires=True, ends_as="forgotten")
        self.forgotten.append(ref.id)
        return True

    def _take_conflict(self, one: Ref, other: Ref | None) -> bool:
        if other is None or other is one or one.retired or other.retired:
            return False
        sides, beliefs = (one, other), self._beliefs
        weaker, stronger = sorted(beliefs.confidence(ref, self._at) for ref in sides)
        is_settled = stronger >= AUTHORITATIVE or one.is_firm or other.is_firm
        are_together = len({beliefs.phase(ref, self._at) for ref in sides}) == 1
        if weaker < TENTATIVE or not (is_settled and are_together):
            return False
        if guarded := [ref for ref in (one, other) if not self._may_change(ref)]:
            rival = other if guarded[0] is one else one
            if rival.stated_by != self._message.sender:
                return False
            self.fold(guarded[0].id, "contradiction", retires=True, by=rival.id)
            return True
        for ref, against in (sides, sides[::-1]):
            self.fold(ref.id, "conflict-mark")
            beliefs.note_clash(ref.id, against.id, self._message.id)
        return True

    def _named(self, name: str | None, labels: dict[str, str]) -> Ref | None:
        if not name:
            return None
        beliefs = self._beliefs
        return beliefs.named(name) or beliefs.named(labels.get(name, "")) or beliefs.with_text(name)

    def _is_newer(self, ref_id: str) -> bool:
        """Whether this message is being read again, and the user has backed an item since."""
        return bool(self._reread) and self._state.is_backed_after(ref_id, self._at, self._arrival)

    def state(
        self,
        kind: RefKind,
        text: str,
        replaces: str | None,
        *,
        firm: bool = False,
        period: Period | None = None,
    ) -> Ref | None:
        """Take a statement: a new item, or a repeat of the one that has its text."""
        stated: EvidenceKind = "extract-user-firm" if firm else "extract-user"
        resumes: tuple[str, ...] = ()
        if ref := self._beliefs.with_text(text):
            successor = self._beliefs.refs.get(ref.replaced_by or "")
            if successor and ref.is_overridden:
                self._override(successor, ref)
            if self._by_user and (ref.retired or ref.is_overridden):
                # A message has one event for an item, and one that ended it gives way to this.
                self._beliefs.withdraw(self._message.id, ref.id)
                ref = self._beliefs.refs[ref.id]
            # Stating what was retired, refuted or only the agent's idea makes it stand again;
            # a mere mention's weight would leave the user's own words unbriefed.
            restated = ref.retired or ref.score < (70 if firm else 30)
            restated |= self._takes_a_stand(ref, firm)
            is_back = not (self._beliefs.holds(ref, self._at) or self._is_repeat(ref, period))
            restated |= is_back
            if self._by_user and is_back:
                resumes = tuple(i for i in ref.gives_way_to if self._has_begun(i))
            period = period if self._by_user and self._may_change(ref) else None
            successor = self._beliefs.refs.get(ref.replaced_by or "")
            successor = self._beliefs.in_place_of(ref, self._at) or successor
            if successor and replaces is None and not self._may_change(successor):
                replaces = successor.id
            evidence = (stated if restated else "user-reref") if self._by_user else "agent-reref"
        elif ref := self._state.create_ref(kind, text, self._arrival, self._verbatim):
            evidence = stated if self._by_user else "extract-agent"
            self._counts["capture.refs_created"] += 1
            self._counts[f"capture.refkind_created.{kind}"] += 1
        else:
            return None
        self.fold(ref.id, evidence, period=period, resumes=resumes)
        if self._by_user and replaces in self._beliefs.refs and replaces != ref.id:
            if self._verbatim:
                self._override(self._beliefs.refs[replaces], ref)
            elif not self._is_newer(replaces):
                self.put_in_place(self._beliefs.refs[replaces], ref)
            elif not self._is_newer(ref.id):
                # The model saw the two in the wrong order: this is the one that was corrected.
                self.fold(ref.id, evidence, retires=True, by=replaces)
        return ref

    def _is_repeat(self, ref: Ref, period: Period | None) -> bool:
        """Whether it is only a past event told again with its own dates, which revives nothing."""
        return not ref.retired and period is not None and period == ref.period

    def _has_begun(self, ref_id: str) -> bool:
        ref = self._beliefs.refs.get(ref_id)
        return ref is None or ref.period is None or ref.period.has_begun(self._at)

    def _override(self, old: Ref, new: Ref | None) -> None:
        """Mark the earlier of two quotes. `new` is this message's, unless its scope has that."""
        beliefs, message = self._beliefs, self._message
        if not old.verbatim or old.retired or is_pasted(self._quote or "", message.text):
            return
        said = Evidence(old.id, "override", message.id, self._at, sender=message.sender)
        said = replace(said, rank=message.rank, sender_name=message.name, quote=self._quote)
        if self._is_newer(old.id):
            if new is None or self._is_newer(new.id):
                return
            last = [kept for kept in beliefs.evidence(old.id) if kept.weight > 0][-1].evidence
            old, new, said = new, old, replace(last, kind="override")
        if said.sender != old.stated_by:
            text = said.quote or ""
            is_entitled = is_correction(text) or beliefs.outranks(old, said.sender, said.rank)
            if not is_entitled or is_personal(text) or is_personal(old.text):
                return
        # What the old one overrode must not come back if only the old one's message is deleted.
        before = map(beliefs.refs.get, [*beliefs.overrode.get(old.id, ())][-_MAX_INHERITED:])
        for ref in (*(each for each in before if each and each.is_overridden), old):
            if ref is not new and beliefs.may_change(ref, said.sender, said.rank, said.at):
                event = replace(said, ref_id=ref.id, replaced_by=new.id if new else None)
                self.events += beliefs.fold(event)

    def put_in_place(
        self,
        old: Ref,
        new: Ref,
        *,
        at_once: bool = False,
        ends_as: Literal["revised"] | None = None,
    ) -> None:
        """Have an item take another's place: at once, or for its own dates."""
        beliefs, at = self._beliefs, self._at
        waiting = [r for r in beliefs.giving_way_to(old) if beliefs.phase(r, at) != "replaced"]
        may_change = self._may_change(old)
        waits = waits_for_dates(old, new, at) or self._is_next_step(old, new)
        if not at_once and may_change and waits:
            planned = [beliefs.refs[i] for i in old.gives_way_to if i in beliefs.refs]
            self.fold(old.id, "gives-way", by=new.id, ends_as=ends_as)
            for plan in planned:
                is_new = beliefs.is_backed_by(plan.id, self._message.id)
                if _comes_before(plan, new, at) and not (is_new or new.id in plan.gives_way_to):
                    self.put_in_place(plan, new)
        # What has run out is not withdrawn, and nor is what has only been extended.
        elif at_once or ends_as or beliefs.phase(old, at) != "ended":
            ends_as = "revised" if _extends(new, old, at) else ends_as
            self.fold(old.id, "contradiction", retires=True, by=new.id, ends_as=ends_as)
        # What was to give way to the old one, or to come back after it, goes by the new one.
        for earlier in waiting if may_change else ():
            is_back = earlier.id == new.id or (not new.period and _goes_back(new, old, earlier))
            if not (is_back or earlier.retired or new.id in earlier.gives_way_to):
                self.put_in_place(earlier, new)

    def _is_next_step(self, old: Ref, new: Ref) -> bool:
        """Whether a plan follows another, as in "950 from April, and 1,000 from May"."""
        is_step = _comes_before(old, new, self._at) and have_other_values(old.text, new.text)
        return is_step and not is_second_thought(self._message.text)

    def _is_only_pasted(self) -> bool:
        typed, pasted = self._typed_and_pasted
        key = folded(self._quote or "")
        return key in pasted and key not in typed

    @cached_property
    def _typed_and_pasted(self) -> tuple[str, str]:
        text, end, typed = self._message.text, 0, []
        if not (spans := sorted(pasted_spans(text))):
            return "", ""  # To fold a long message is slow, and nothing would come of it.
        for first, last in spans:
            typed.append(text[end:first])
            end = max(end, last)
        return folded("".join([*typed, text[end:]])), folded("".join(text[a:b] for a, b in spans))

    def _takes_a_stand(self, ref: Ref, firm: bool) -> bool:
        """Whether to repeat an item is to side with it in a dispute, or to lend it one's rank."""
        message = self._message
        is_higher = self._beliefs.outranks(ref, message.sender, message.rank)
        return bool(ref.objections) or ref.is_rival or (firm and is_higher)

    def fold(
        self,
        ref_id: str,
        kind: EvidenceKind,
        *,
        retires: bool = False,
        by: str | None = None,
        **more: Any,
    ) -> None:
        message, reread = self._message, self._reread
        if reread and ref_id in reread.stated and kind in ("user-reref", "user-affirm"):
            kind = "extract-user-firm" if ref_id in reread.firm else "extract-user"
        event = Evidence(
            ref_id,
            kind,
            message.id,
            self._at,
            self._by_user if kind == "task-done" else None,
            message.sender,
            retires,
            quote=self._quote,
            replaced_by=by,
            sender_name=message.name,
            rank=message.rank,
            by_operator=self._by_operator,
            offset=self._offset,
            is_pasted=self._verbatim and bool(self._quote) and self._is_only_pasted(),
            **more,
        )
        if self._beliefs.fold(event):
            self.events += 1
            if kind in STATES or kind == "extract-agent":
                self._counts[f"extraction_total.{kind}:{str(self._by_user).lower()}"] += 1
        if self._beliefs.refs[ref_id].retired:
            self.retired.append(ref_id)
            self._beliefs.end_clashes(self._beliefs.refs[ref_id])
