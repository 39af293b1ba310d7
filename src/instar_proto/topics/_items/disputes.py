"""Rank: who may change an item, and what becomes of the word of someone who may not.

Their word is kept as an `objection` on the item that stands. What they put in its place is kept as
a "rival": an item that is neither briefed as settled nor enforced. A dispute is only a reading of
that evidence, so a deleted message takes its part in one with it.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from instar_proto.records import Records
from instar_proto.topics._items.beliefs import AUTHORITATIVE, TENTATIVE, Beliefs
from instar_proto.topics._items.evidence import BACKS, Evidence, Kept, Ref, waits_for_dates
from instar_proto.topics.settings import TopicHooks, TopicSettings

_GOES_AGAINST = ("contradiction", "pending-confirm-negative")


class Dispute(NamedTuple):
    """An item that stands, an objection to it, and the item proposed in its place, if any."""

    ref: Ref
    objection: Evidence
    rival: Ref | None

    @property
    def sides(self) -> tuple[Ref, ...]:
        return (self.ref, self.rival) if self.rival else (self.ref,)


def open_disputes(beliefs: Beliefs) -> list[Dispute]:
    """The undecided disputes, oldest first. An objection that was repeated counts once."""
    found: dict[tuple[str, str | None, str | None], tuple[int, Dispute]] = {}
    for ref in filter(None, map(beliefs.refs.get, beliefs.contested)):
        for message_id in ref.objections if ref.score >= 30 else ():
            kept = beliefs.kept(ref.id, message_id)
            event, rival_id = kept.evidence, kept.evidence.replaced_by
            rival = beliefs.refs.get(rival_id or "")
            if rival_id is None or (rival and not rival.retired):
                found[ref.id, rival_id, event.sender] = kept.seq, Dispute(ref, event, rival)
    return [dispute for _, dispute in sorted(found.values(), key=lambda pair: pair[0])]


def live_disputes(beliefs: Beliefs, now: float) -> list[Dispute]:
    """The open disputes that time has not settled."""
    return [
        dispute
        for dispute in open_disputes(beliefs)
        if all(beliefs.phase(side, now) not in ("ended", "replaced") for side in dispute.sides)
    ]


class RankedBeliefs(Beliefs):
    """Beliefs that take each event at its sender's rank. With no ranks, the last word wins."""

    def __init__(
        self, settings: TopicSettings, records: Records, counts: Counter[str], hooks: TopicHooks
    ) -> None:
        super().__init__(settings, records, counts)
        self.rank_of = hooks.rank_of or (lambda sender, rank: rank)

    def may_change(self, ref: Ref, sender: str | None, rank: int | None, at: float) -> bool:
        rank, held = self.rank_of(sender, rank), self.rank_of(ref.holder, ref.rank)
        if rank is None or held is None or rank > held or (sender and sender == ref.holder):
            return True
        if self.phase(ref, at) in ("retired", "replaced", "ended") or not ref.user_positives:
            return True
        # A firm statement keeps its author's rank, however it has faded and whoever doubts it.
        confidence = 1 if ref.score >= 70 and not ref.is_rival else self.confidence(ref, at)
        if confidence < TENTATIVE:
            return True
        return rank == held and (ref.holder is None or confidence < AUTHORITATIVE)

    def outranks(self, ref: Ref, sender: str | None, rank: int | None) -> bool:
        rank, held = self.rank_of(sender, rank), self.rank_of(ref.holder, ref.rank)
        return rank is not None and (held is None or rank > held)

    def fold(self, event: Evidence) -> bool:
        ref = self.get(event.ref_id)
        if event.sender is not None:
            event = replace(event, rank=self.rank_of(event.sender, event.rank))
        was_open = 0 < ref.score < 70
        is_kept = self._fold_at_rank(ref, event)
        if was_open and ref.score >= 70 and event.kind in BACKS:
            self._carry_out(ref, event)
        return is_kept

    def _carry_out(self, ref: Ref, event: Evidence) -> None:
        """Make a change that was only proposed, as "yes, Oslo" does after "or maybe Oslo?"."""
        ids = [i for kept in self.evidence(ref.id) for i in kept.evidence.would_replace]
        for old in filter(None, map(self.refs.get, dict.fromkeys(ids))):
            if self.holds(old, event.at) and not self.is_backed_by(old.id, event.message_id):
                ending = _ending(old, event, ref.id)
                if self._allows(old, event) and waits_for_dates(old, ref, event.at):
                    ending = replace(ending, kind="gives-way", retires=False)
                self.fold(ending)

    def _fold_at_rank(self, ref: Ref, event: Evidence) -> bool:
        if event.rank is None and not self.contested:
            return super().fold(event)
        if event.kind in _GOES_AGAINST:
            is_kept = self._oppose(ref, event)
        elif event.kind in BACKS or event.kind == "user-reref":
            is_kept = self._support(ref, event)
        else:
            is_kept = super().fold(event)
        self._mark_rivals()
        return is_kept

    def _allows(self, ref: Ref, event: Evidence) -> bool:
        return self.may_change(ref, event.sender, event.rank, event.at)

    def _oppose(self, ref: Ref, event: Evidence) -> bool:
        standing = [dispute.ref for dispute in open_disputes(self) if dispute.rival is ref]
        is_kept = False
        if not standing or self._allows(ref, event):
            is_kept = self._go_against(ref, event)
        # What takes a rival's place goes against the same item.
        for other in standing if event.replaced_by else ():
            if other.id != event.replaced_by:
                is_kept |= self._go_against(other, replace(event, ref_id=other.id))
        return is_kept

    def _go_against(self, ref: Ref, event: Evidence) -> bool:
        if not self._allows(ref, event):
            return super().fold(replace(event, kind="objection", retires=False, verdict=None))
        rivals = [d.rival for d in open_disputes(self) if d.ref is ref and d.rival]
        is_kept = super().fold(event)
        for rival in rivals if event.replaced_by else ():
            if rival.id != event.replaced_by:
                self._retire(rival, event, event.replaced_by)
        return is_kept

    def _support(self, ref: Ref, event: Evidence) -> bool:
        is_allowed = self._allows(ref, event)
        ended = [
            dispute
            for dispute in open_disputes(self)
            if dispute.ref is ref and (is_allowed or dispute.objection.sender == event.sender)
        ]
        is_reply = event.kind == "pending-confirm-positive"
        if not (is_allowed or ended or is_reply or ref.score >= 70):
            return False  # Those below cannot settle what its author has left open.
        if event.kind == "user-reref":
            return super().fold(event)
        if not super().fold(replace(event, decides=is_allowed and bool(ended))):
            return False
        for dispute in ended:
            if dispute.rival:
                self._retire(dispute.rival, event, ref.id)
        for dispute in open_disputes(self):
            if (
                dispute.rival is ref
                and not dispute.ref.retired
                and self._allows(dispute.ref, event)
            ):
                ending = _ending(dispute.ref, event, ref.id)
                if waits_for_dates(dispute.ref, ref, event.at):
                    super().fold(replace(ending, kind="gives-way", retires=False, decides=True))
                else:
                    self._go_against(dispute.ref, ending)
        return True

    def _retire(self, ref: Ref, event: Evidence, successor: str | None) -> None:
        super().fold(_ending(ref, event, successor))

    def withdraw(self, message_id: str, only: str | None = None) -> list[Kept]:
        removed = super().withdraw(message_id, only)
        self._mark_rivals()
        return removed

    def remove(self, ref_id: str) -> None:
        super().remove(ref_id)
        self._mark_rivals()

    def _mark_rivals(self) -> None:
        rivals = {dispute.rival.id for dispute in open_disputes(self) if dispute.rival}
        for ref_id in sorted(self.contested | rivals):
            if (ref := self.refs.get(ref_id)) and ref.is_rival != (ref_id in rivals):
                ref.is_rival = not ref.is_rival
                self._refs[ref_id] = ref
        self.contested |= rivals


def _ending(ref: Ref, event: Evidence, successor: str | None) -> Evidence:
    return replace(
        event,
        ref_id=ref.id,
        kind="contradiction",
        retires=True,
        replaced_by=successor,
        verdict=None,
        period=None,
    )
