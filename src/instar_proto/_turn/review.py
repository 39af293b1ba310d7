"""Reviewing a draft against the items and the rules, and recording it once it is sent."""

from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from instar_proto import flow, org
from instar_proto._config import Config
from instar_proto._context import channel_for, exchange
from instar_proto._tombstones import answers_forgotten
from instar_proto._tools.open_calls import with_open_calls
from instar_proto._turn import receiving
from instar_proto.errors import StoreError, UsageError
from instar_proto.flow import Flow, Traced
from instar_proto.history._rows import NO_GATE, ROUND, Drafted, Entry
from instar_proto.message import RELEASED, Message
from instar_proto.org._candidate import Candidate, as_results, with_context
from instar_proto.org._intent import Audience
from instar_proto.org._matrix import Reviewed, as_remarks
from instar_proto.org.events import RecordRelease
from instar_proto.org.machine import ReviewQueue
from instar_proto.runtime import Assembly
from instar_proto.text import one_line
from instar_proto.topics import ArcVerdict, Topic, events
from instar_proto.topics._capture.intake import as_stored
from instar_proto.topics._checking import flows as checking_flows
from instar_proto.topics._checking.context import Occasion, context_for, scopes_in_hand
from instar_proto.topics._checking.verdict import has_missed_items, is_complete, unchecked
from instar_proto.topics._scopes import flows as scope_flows
from instar_proto.topics._turn_notes import model_calls, spent
from instar_proto.topics.events import TurnNoted

_LOOKS_BACK = 100
_UNFINISHED = (
    "The rest of the draft, which is still being written and will be reviewed too."
    " Judge what it says so far, and not what it has yet to say."
)
_NOTHING = Traced(None, 0, [], [])


class Draft(Struct, frozen=True):
    """What the agent would send, and where. With no channel it counts as external.

    `session` groups a draft with its revisions, and defaults to the topic. A `final` draft will
    have no revision, so the gate treats its retries as spent.
    """

    topic: str
    text: str
    channel: str | None = None
    external: bool | None = None
    session: str | None = None
    revision: bool = False
    recipient_type: str | None = None
    final: bool = False
    answers: str | None = None
    """The id of the message that it answers. By default, the user's latest if it is unanswered."""
    message: str | None = None
    """That message's text, in place of what the topic has."""
    sender: str | None = None
    evidence: tuple[Any, ...] = ()
    """What the agent's tools returned, for reviewers: texts, or anything that JSON can hold."""
    metadata: dict[str, Any] | None = None
    """The host's own data, which stays with a stored draft."""
    for_stranger: bool = False
    """Whether it answers a stranger. No check then uses the topic, as feedback would leak it."""
    scopes: tuple[str, ...] = ()
    """Topics that outlive this one, whose items it is checked against too."""
    replies_to: Message | None = None
    """The earlier message to which the answered one is a reply."""
    is_partial: bool = False
    """Whether it is still being written."""
    sent: int = 0
    """How many of its characters have gone out."""
    is_live: bool = False
    """Whether it goes out ahead of the check against items."""


class Review(Struct, frozen=True, kw_only=True):
    """The result of reviewing a draft.

    `send` is the decision of the organisation's gate alone. `arc` is advice from the check against
    items, and `feedback` puts both in words.
    """

    id: str
    draft: Draft
    send: bool
    outcome: str
    """The gate's outcome, or `no-gate`."""
    arc: ArcVerdict
    feedback: str = ""
    """What the agent should fix, or "" if nothing."""
    redraft: bool = False
    """Whether another draft, written with the feedback, is called for."""
    holding_line: str | None = None
    """What to tell the user when the draft stays in and no redraft is called for."""
    generation: int | None = None
    """Lets `sent` see that the topic was forgotten after this review."""
    gate: org.GateDecision | None = None


def review(assembly: Assembly, config: Config, draft: Draft) -> Flow[Review]:
    """Check a draft against the topic's items and the organisation's rules, side by side."""
    traced = yield from flow.traced(_review(config, draft))
    reviewed = traced.result
    is_sent_back = reviewed.redraft and not draft.final
    is_pending = draft.is_partial or (draft.is_live and reviewed.send)
    yield from note_draft(config, reviewed, traced, is_round=is_pending and not is_sent_back)
    return reviewed


def _review(config: Config, draft: Draft) -> Flow[Review]:
    if config.permissions.enforces and (yield from _answers_stranger(config, draft)):
        draft = replace(draft, for_stranger=True)
    if config.topics.enabled and not draft.scopes:
        draft = replace(draft, scopes=(yield from scopes_in_hand(draft.topic, _occasion(draft))))
    channel = yield from channel_for(config, draft.topic, draft.channel, draft.answers)
    draft = replace(draft, channel=channel)
    if config.org.holds_contradictions and (draft.final or config.org.enabled):
        (generation, arc), gate = yield from _holding_gate(config, draft)
    elif config.org.enabled and not (draft.is_partial and config.org.observes):
        checks = flow.both(_arccheck(config, draft), _gate(config, draft))
        (generation, arc), gate = yield from checks
    else:
        (generation, arc), gate = (yield from _arccheck(config, draft)), None
    advice = _advice(arc)
    decision = gate or org.GateDecision(send=True, outcome="pass")
    findings = decision.warnings if decision.send else (decision.feedback,)
    return Review(
        id=(yield from flow.new_id()),
        draft=draft,
        send=decision.send,
        outcome=gate.outcome if gate else "no-gate",
        arc=arc,
        # An observing gate must not change what the agent writes.
        feedback="\n".join([*(() if decision.outcome == "pass-observe" else findings), *advice]),
        redraft=decision.outcome == "block" or (decision.send and bool(advice)),
        holding_line=decision.holding_line,
        generation=generation,
        gate=gate,
    )


def note_draft(
    config: Config,
    review: Review,
    traced: Traced[Any] = _NOTHING,
    *,
    is_round: bool = False,
    is_part: bool = False,
) -> Flow[None]:
    """Note a draft, and what each check said of it. `is_round` marks one review of a stream."""
    if not config.topics.enabled:
        return
    cost = spent(traced)
    judged = next((each for each in traced.entries if isinstance(each, Reviewed)), None)
    noted = Drafted(
        "" if is_round else as_stored(review.draft.text),
        ROUND if is_round else review.outcome if review.gate else NO_GATE,
        review.arc.checked,
        tuple(clash.ref_id for clash in review.arc.goes_against),
        unchecked=_why_unchecked(review.arc),
        relies_on=review.arc.ref_id if review.arc.kind == "acting-on-tentative" else None,
        waived=(*review.arc.waived, *review.arc.overruled),
        remarks=as_remarks(judged.opinions) if judged else (),
        review_id=judged.id if judged else None,
        is_sent_back=review.redraft and not review.draft.final,
        cost=cost.cost,
        is_part=is_part,
    )
    prompts = model_calls(traced.asked) if config.topics.keep_prompts else None
    event = TurnNoted(review.draft.answers, draft=noted, cost=cost, prompts=prompts)
    yield from flow.note(Topic, review.draft.topic, event)


def _why_unchecked(arc: ArcVerdict) -> str:
    """Why ArcCheck did not see everything, or "" if it did."""
    if is_complete(arc):
        return ""
    said = None if arc.fire else arc.reason
    return (said or "it saw only a part").removeprefix("not checked: ")


def unreviewed(draft: Draft) -> Flow[Review]:
    """A stand-in review for text that has gone out in part, so that it can be recorded."""
    arc = unchecked("the answer was cut short")
    made = Review(id=(yield from flow.new_id()), draft=draft, send=True, outcome="no-gate", arc=arc)
    with suppress(StoreError):
        return replace(made, generation=(yield from _generation(draft.topic)))
    return made


def check_late(config: Config, reviewed: Review) -> Flow[Review]:
    """Check what went out ahead of the check against items. The next briefing has the finding."""
    if not config.topics.enabled:
        return reviewed
    draft = replace(reviewed.draft, is_live=False)
    traced = yield from flow.traced(_arccheck(config, draft))
    _, arc = traced.result
    found = {clash.ref_id: True for clash in arc.goes_against}
    if arc.ref_id and arc.proposes_asking:
        found.setdefault(arc.ref_id, False)
    for asked in (arc.asks_about, *arc.also_asks_about):
        found.pop(asked or "", None)
    reviewed = replace(reviewed, arc=arc)
    yield from note_draft(config, reviewed, replace(traced, seconds=0))  # Nobody waited.
    if found:
        with suppress(StoreError):
            yield from flow.post(Topic, draft.topic, events.FoundLate(found, reviewed.generation))
    return reviewed


def can_be_stopped(config: Config, draft: Draft) -> Flow[bool]:
    """Whether any check could stop a draft."""
    if config.org.enabled and not config.org.observes:
        return True
    is_checked = config.topics.enabled and config.models.has_judge
    if draft.is_live or draft.for_stranger or not is_checked:
        return False
    return (yield from checking_flows.has_grounds(draft.topic, _occasion(draft), draft.scopes))


def _answers_stranger(config: Config, draft: Draft) -> Flow[bool]:
    """Whether a draft answers a stranger, by the record, so that a host need not say so.

    A user's unanswered message comes first, so a stranger cannot cut in to stop its check.
    """

    def answered(machine: Topic, _: float) -> Entry | None:
        if message_id := draft.answers or machine.state.head.answering:
            return machine.history.find(message_id)
        latest = islice(machine.history.before(), _LOOKS_BACK)
        return next((e for e in latest if e.verdict.is_judged and e.verdict.deliver), None)

    try:
        entry = yield from flow.read(Topic, draft.topic, answered, queued=True)
    except StoreError:
        return False
    return entry is not None and entry.verdict.is_stranger and draft.sender in (None, entry.sender)


def _gate(config: Config, draft: Draft) -> Flow[org.GateDecision | None]:
    return (yield from org.evaluate(config.org, (yield from as_candidate(config, draft))))


def _holding_gate(
    config: Config, draft: Draft
) -> Flow[tuple[tuple[int | None, ArcVerdict], org.GateDecision | None]]:
    """Run both checks, with the gate waiting for ArcCheck so that it can hold a contradiction."""
    checked: tuple[int | None, ArcVerdict] = (None, unchecked("the store failed"))

    def clashes() -> Flow[list[str]]:
        nonlocal checked
        _, arc = checked = yield from _arccheck(config, draft)
        settled = (clash.ref_id for clash in arc.goes_against if clash.tier == "authoritative")
        return [ref_id for ref_id in settled if ref_id != arc.asks_about]

    gate = yield from org.evaluate(config.org, (yield from as_candidate(config, draft)), clashes())
    return checked, gate


def _occasion(draft: Draft) -> Occasion:
    given = Occasion(draft.answers, draft.message, draft.sender, draft.replies_to)
    given = replace(given, channel=draft.channel, external=draft.external)
    return replace(given, results=as_results(draft.evidence), for_stranger=draft.for_stranger)


def as_candidate(config: Config, draft: Draft) -> Flow[Candidate]:
    """A draft with its context, as the organisation's gate takes it."""
    said = yield from exchange(config, draft.topic, occasion := _occasion(draft))
    message = said.message or Message("", "user", "")
    message_id = draft.answers or message.id or None
    occasion = yield from with_open_calls(draft.topic, replace(occasion, message_id=message_id))
    candidate = Candidate(
        draft.text,
        draft.session or draft.topic,
        Audience.of(draft.channel, draft.external),
        draft.topic,
        draft.recipient_type,
        draft.revision,
        draft.final,
        message_id=message_id,
        sender=draft.sender or message.sender,
        metadata={} if draft.metadata is None else draft.metadata,
        is_overtaken=said.is_overtaken,
        is_forgotten=(yield from answers_forgotten(draft.topic, draft.answers, or_item=True)),
        is_partial=draft.is_partial,
        sent=draft.sent,
    )
    context = yield from context_for(draft.topic, draft.text, occasion)
    if draft.is_partial:
        context = replace(context, left_out=(*context.left_out, _UNFINISHED))
    return with_context(candidate, context)


def _arccheck(config: Config, draft: Draft) -> Flow[tuple[int | None, ArcVerdict]]:
    if not config.topics.enabled:
        return None, unchecked("topics are off")
    try:
        generation = yield from _generation(draft.topic)
    except StoreError:
        generation = None
    if draft.for_stranger:
        return generation, unchecked("the draft answers a stranger")
    if draft.is_live:
        return generation, unchecked("it goes out ahead of the check")
    wait, occasion = config.topics.capture_wait, _occasion(draft)
    verdict = yield from checking_flows.check(
        draft.topic,
        draft.text,
        wait,
        occasion=occasion,
        scopes=draft.scopes,
        is_prompt=config.models.has_judge,
    )
    return generation, verdict


def _generation(topic: str) -> Flow[int]:
    return flow.read(Topic, topic, lambda machine, _: machine.state.head.generation, queued=True)


def _advice(arc: ArcVerdict) -> list[str]:
    """ArcCheck's findings as lines of feedback.

    Relying on a tentative item is worth a redraft only to ask, and only once a day.
    """
    lines, asked = [], (arc.asks_about, *arc.also_asks_about)
    is_open_doubt = arc.kind == "acting-on-tentative" and not arc.proposes_asking
    if arc.suggested_rewrite_hint and not is_open_doubt and arc.ref_id not in asked:
        lines.append(arc.suggested_rewrite_hint)
    for clash in arc.goes_against:
        is_covered = clash.ref_id == arc.ref_id and arc.kind != "acting-on-tentative"
        if not is_covered and clash.ref_id not in asked:
            lines.append(
                f'The draft goes against what the user said: "{one_line(clash.ref_text)}".'
            )
    return lines


def sent(
    assembly: Assembly,
    config: Config,
    review: Review,
    asked: str | bool | None = None,
    message_id: str | None = None,
) -> Flow[None]:
    """Note that a draft went out.

    `asked` is the item that it asks the user to confirm: an id, True for the one that ArcCheck
    named, False for none, or None to go by ArcCheck's reading of the draft.
    """
    if (yield from answers_forgotten(review.draft.topic, review.draft.answers)):
        return
    message = Message(message_id or f"sent-{review.id}", "agent", review.draft.text)
    if asked is True:
        asked = review.arc.asks_about or review.arc.ref_id
        if asked is None:
            raise UsageError("this review names no item, so asked must be an item's id")
    elif asked is None:
        asked = review.arc.asks_about
    read_back = (review.arc.asks_about or "", *review.arc.also_asks_about)
    others = read_back if asked in read_back else ()
    heard = events.Heard(message, asked or None, review.generation, others, review.arc.completes)
    named = [i for i in (asked, *others, *review.arc.completes) if i]
    if copies := (yield from scope_flows.copies(review.draft.topic, review.draft.scopes, named)):
        heard = replace(heard, copies=copies)
    heard = replace(heard, answers=review.draft.answers, to=review.draft.sender)
    heard = replace(heard, is_unchecked=has_missed_items(review.arc))
    yield from receiving.record(assembly, config, review.draft.topic, heard)


def record_release(assembly: Assembly, config: Config, task: RecordRelease) -> Flow[None]:
    """Record a held draft as the agent's message once it is released, unless it was forgotten."""
    # Forgetting takes the ticket before it starts a new generation, so one of the two shows it.
    generation = (yield from _generation(task.topic)) if config.topics.enabled else None
    if not (
        yield from flow.read(
            ReviewQueue, "", lambda queue, _: queue.has_ticket(task.id), queued=True
        )
    ):
        return
    message = Message(RELEASED + task.id, "agent", task.text)
    heard = events.Heard(message, None, generation, to=task.sender, is_unchecked=True)
    yield from receiving.record(assembly, config, task.topic, heard)
