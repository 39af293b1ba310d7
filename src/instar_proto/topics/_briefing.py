"""The text that tells an agent where a topic stands."""

from heapq import nlargest

from msgspec import Struct

from instar_proto.text import block, one_line
from instar_proto.topics._beliefs import AUTHORITATIVE, FRAMES, Beliefs, Ref
from instar_proto.topics._confirmations import OpenQuestion

MAX_ITEM_CHARACTERS = 400

_HEADINGS = (
    "ACTIVE TASK FRAME (how, for whom and to what end; stay within it):",
    "SETTLED (the user has established these; do not reopen them):",
    "TENTATIVE (said but not confirmed; check before a step that is hard to undo):",
)
_QUOTES_NOTE = "Items in quotes are verbatim and unjudged: a later one may override an earlier one."


class Section(Struct, frozen=True):
    shown: tuple[str, ...] = ()
    omitted: int = 0


class Briefing(Struct, frozen=True):
    """`text` is empty when there is nothing to say. The rest names the refs in it."""

    text: str
    frame: Section
    settled: Section
    tentative: Section
    pending: str | None


def brief(beliefs: Beliefs, question: OpenQuestion | None, now: float, most: int = 8) -> Briefing:
    groups: tuple[list[tuple[float, int, Ref]], ...] = ([], [], [])
    for item in beliefs.standing(now):
        groups[0 if item[2].kind in FRAMES else 1 if item[0] >= AUTHORITATIVE else 2].append(item)
    lines: list[str] = []
    sections: list[Section] = []
    has_quotes = False
    for heading, group in zip(_HEADINGS, groups, strict=True):
        shown = sorted(group, reverse=True)[:most] if len(group) < 200 else nlargest(most, group)
        sections.append(Section(tuple(ref.id for _, _, ref in shown), len(group) - len(shown)))
        if shown:
            lines.append(heading)
        for confidence, _, ref in shown:
            hedge = f" (confidence {confidence:.2f})" if confidence < AUTHORITATIVE else ""
            flag = " (CONFLICT: it clashes with another item; ask)" if ref.conflicted else ""
            lines.append(f"  - {_item(ref)}{hedge}{flag}")
            has_quotes |= ref.verbatim
        if sections[-1].omitted:
            lines.append(f"  ({sections[-1].omitted} more not shown)")
    if question:
        lines += _pending(beliefs.refs[question.ref_id], question)
    if has_quotes:
        lines.insert(0, _QUOTES_NOTE)
    frame, settled, tentative = sections
    text = block("TOPIC BRIEFING", lines) if lines else ""
    return Briefing(text, frame, settled, tentative, question.ref_id if question else None)


def _item(ref: Ref) -> str:
    text = one_line(ref.text, MAX_ITEM_CHARACTERS)
    return f'[{ref.kind}] "{text}"' if ref.verbatim else f"[{ref.kind}] {text}"


def _pending(ref: Ref, question: OpenQuestion) -> list[str]:
    if not question.asked:
        advice = "ask the user about this when it fits"
    elif question.retries:
        advice = "the user's answer was unclear; ask more precisely"
    else:
        advice = "the user has been asked; do not ask again"
    return [
        f"PENDING CONFIRMATION ({advice}):",
        f"  - {_item(ref)} (turn {question.turn}, retries {question.retries})",
    ]
