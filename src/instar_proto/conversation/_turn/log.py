"""Noting each part of a turn in the record, and removing kept prompts when something is forgotten.

A note joins its topic's next commit, so it costs none of its own.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from instar_proto import flow
from instar_proto._topic_tags import in_scope
from instar_proto.conversation._config import Config
from instar_proto.conversation._tools.machine import Calls
from instar_proto.errors import DamagedData
from instar_proto.flow import Flow, Traced
from instar_proto.history._prompts import HAS_PROMPTS, ModelCall
from instar_proto.history._rows import NO_GATE, ROUND, Checked, Drafted, Remark
from instar_proto.org._matrix import Opinion, Reviewed
from instar_proto.people import all_tagged
from instar_proto.topics import ArcVerdict, Topic
from instar_proto.topics._capture.intake import as_stored
from instar_proto.topics._checking.verdict import is_complete
from instar_proto.topics._turn_notes import as_kept, model_calls, spent
from instar_proto.topics.events import DropPrompts, TurnNoted

if TYPE_CHECKING:
    from instar_proto.conversation._turn.receiving import Inbound
    from instar_proto.conversation._turn.review import Review


_BLOCK_TITLES = re.compile(r"=== INSTAR (?!TOPIC BRIEFING)([A-Z ]{1,40}) ===\n").findall
_REMARK_CHARACTERS = 500
_NOTHING = Traced(None, 0, [], [])


def arrival(config: Config, topic: str, traced: "Traced[Inbound]") -> Flow[None]:
    """Note what the gates and the briefing took, and which other blocks the briefing had."""
    inbound, cost = traced.result, spent(traced)
    if inbound.duplicate or not (inbound.deliver or cost.model_calls):
        return
    blocks = tuple(dict.fromkeys(_BLOCK_TITLES(inbound.briefing)))[:8]
    noted = TurnNoted(inbound.message_id, cost=cost, blocks=blocks)
    if config.topics.keep_prompts:
        briefed = [ModelCall("briefing", "", as_kept(inbound.briefing))] if inbound.briefing else []
        noted = replace(noted, prompts=(*model_calls(traced.asked), *briefed))
    yield from flow.note(Topic, topic, noted)


def draft(
    config: Config,
    review: "Review",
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
        unchecked=_gap(review.arc),
        relies_on=review.arc.ref_id if review.arc.kind == "acting-on-tentative" else None,
        waived=(*review.arc.waived, *review.arc.overruled),
        remarks=_remarks(judged.opinions) if judged else (),
        review_id=judged.id if judged else None,
        is_sent_back=review.redraft and not review.draft.final,
        cost=cost.cost,
        is_part=is_part,
    )
    prompts = model_calls(traced.asked) if config.topics.keep_prompts else None
    event = TurnNoted(review.draft.answers, draft=noted, cost=cost, prompts=prompts)
    yield from flow.note(Topic, review.draft.topic, event)


def check(
    config: Config,
    topic: str,
    message_id: str | None,
    checked: Checked,
    traced: Traced[Any] | None = None,
) -> Flow[None]:
    """Note what the checks said of a tool call."""
    if not config.topics.enabled:
        return
    event = TurnNoted(message_id, check=checked)
    if traced:
        prompts = model_calls(traced.asked) if config.topics.keep_prompts else None
        remarks = _remarks(each for each in traced.entries if isinstance(each, Opinion))
        checked = replace(checked, remarks=remarks)
        event = TurnNoted(message_id, check=checked, cost=spent(traced), prompts=prompts)
    yield from flow.note(Topic, topic, event)


def _gap(arc: ArcVerdict) -> str:
    """Why ArcCheck did not see everything, or "" if it did."""
    if is_complete(arc):
        return ""
    said = None if arc.fire else arc.reason
    return (said or "it saw only a part").removeprefix("not checked: ")


def _remarks(opinions: Iterable[Opinion]) -> tuple[Remark, ...]:
    remarks = []
    for each in opinions:
        words = each.abstained or f"{each.issue} {each.suggestion}".strip()[:_REMARK_CHARACTERS]
        verdict = "abstained" if each.abstained else each.severity or "pass"
        if each.reviewer != "arccheck":  # Its items are noted by reference.
            remarks.append(Remark(each.reviewer, verdict, words, each.mode == "observe"))
    return tuple(remarks)


def prompt_holders(config: Config, topics: Collection[str]) -> Flow[list[str]]:
    """The topics whose kept prompts may quote any of these, through a scope, a call or the hub."""
    if config.topics.keep_prompts:
        yield from flow.save_notes()
    holders = {name for _, name in (yield from all_tagged(Topic, HAS_PROMPTS))}
    near, tags = set(topics), set(map(in_scope, topics))
    try:
        for topic in topics if holders else ():
            scopes, people = yield from flow.read(
                Topic, topic, lambda m, _: (list(m.state.scopes), m.people.everyone), queued=True
            )
            near.update(scopes)
            tags.update(map(in_scope, scopes))
            if not (yield from flow.read(Calls, topic, lambda m, _: m.is_unknown, queued=True)):
                tags.update(f"person/{name}" for name in people)
    except DamagedData:
        return sorted(holders)
    for tag in sorted(tags) if holders else ():
        near.update(name for _, name in (yield from all_tagged(Topic, tag)))
    return sorted(name for name in holders if name in near or config.hub.watches(name))


def without_prompts(config: Config, topics: Collection[str], work: Flow[Any]) -> Flow[Any]:
    """Forget something in these topics, and remove the prompts that may quote it.

    They go first, as what leads to them may not outlast a crash, and again for turns meanwhile.
    """

    def drop(holders: Iterable[str]) -> Flow[None]:
        for name in holders:
            with suppress(DamagedData):
                yield from flow.send(Topic, name, DropPrompts())

    yield from drop(holders := (yield from prompt_holders(config, topics)))
    result = yield from work
    yield from drop(holders)
    return result
