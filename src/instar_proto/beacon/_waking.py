"""Promises for which the agent is woken, and after it the operator.

A woken agent may answer with a new promise, which would wake it again. So each promise carries
the length of the chain of wake-ups that led to it, and a chain ends at `MAX_WAKE_CHAIN`, whatever
the agent and the model say. Only a user's message starts a new one.
"""

from msgspec.structs import replace

from instar_proto.beacon._commitment import Terms
from instar_proto.beacon._commitments import Commitments, Entry
from instar_proto.beacon._head import Head
from instar_proto.beacon._wording import unkept_notice, wake_notice
from instar_proto.beacon.settings import BeaconSettings, zone_of
from instar_proto.machine import Effect
from instar_proto.times import DAY

MAX_WAKE_CHAIN = 3
_ANSWER_SECONDS = DAY
"""What the agent says later than this after a wake-up is no answer to it."""


def with_due_time(terms: Terms, settings: BeaconSettings, now: float) -> Terms:
    """The terms, with a time at which to wake the agent if they ask for that and name none."""
    if not terms.wake_agent or terms.next_update_due is not None or terms.reminder_interval:
        return terms
    if terms.soft_deadline is not None:
        due = terms.soft_deadline
    elif terms.hard_deadline is not None:
        due = max(terms.hard_deadline - settings.grace, (now + terms.hard_deadline) / 2)
    else:
        due = now + settings.default_due
    return replace(terms, next_update_due=due)


def chain_at(head: Head, said_at: float) -> int:
    """How many wake-ups led to what the agent said at this time."""
    return head.wake_chain if said_at <= head.woke_at + _ANSWER_SECONDS else 0


def ring(
    topic: str,
    head: Head,
    commitments: Commitments,
    settings: BeaconSettings,
    now: float,
    *,
    is_caught_up: bool,
) -> list[Effect]:
    """At most one notice for the agent and one for the operator, for all that is due."""
    woken, unkept = [], []
    for name in commitments.alarms.up_to(now):
        entry = commitments.entries[name]
        chain, due = min(entry.wake_chain, head.wake_chain), entry.commitment.terms.next_update_due
        is_due = not entry.told_overdue and due is not None and due <= now
        is_reminder = entry.remind_at is not None and entry.remind_at <= now
        is_looping = is_due and chain >= MAX_WAKE_CHAIN
        if is_looping or (entry.operator_at is not None and entry.operator_at <= now):
            entry.operator_at = None
            unkept.append(name)
        if is_due:
            entry.told_overdue = True
            entry.operator_at = None if is_looping else now + settings.grace
        if is_reminder:
            _remind(entry, settings, now)
        if is_reminder or (is_due and not is_looping):
            head.wake_chain, head.woke_at = max(head.wake_chain, chain + 1), now
            woken.append(entry.commitment)
        commitments.save(entry)
    notices: list[Effect] = [wake_notice(topic, woken, now, zone_of(settings))] if woken else []
    return [*notices, unkept_notice(topic, unkept, is_caught_up)] if unkept else notices


def _remind(entry: Entry, settings: BeaconSettings, now: float) -> None:
    """Reminders run out as unchanged checks do. With no due time, the first stands for it."""
    commitment, terms = entry.commitment, entry.commitment.terms
    count = commitment.unchanged + 1
    is_last = (
        0 < (settings.pause_after if terms.pause_after is None else terms.pause_after) <= count
    )
    entry.commitment = replace(commitment, unchanged=count, paused_at=now if is_last else None)
    entry.remind_at = None if is_last else now + (terms.reminder_interval or 0)
    if terms.next_update_due is None and count == 1:
        entry.operator_at = now + settings.grace


def has_rung(entry: Entry) -> bool:
    commitment = entry.commitment
    was_reminded = bool(commitment.terms.reminder_interval and commitment.unchanged)
    return commitment.terms.wake_agent and (entry.told_overdue or was_reminded)
