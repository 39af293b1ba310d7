"""A topic's items as the page shows them: each one's standing, evidence and confidence plot."""

from collections import Counter, defaultdict
from itertools import groupby
from typing import Any, Literal, get_args

from msgspec import Struct

from instar_adapters.starlette._page import actions, wording
from instar_proto.internal.text import Query
from instar_proto.internal.topics import Ref, origin
from instar_proto.text import comparable
from instar_proto.times import DAY
from instar_proto.topics import Topic, views

Standing = Literal[
    "settled", "tentative", "observed", "upcoming", "paused", "overridden", "ended", "retired"
]
"""The heading under which an item is listed, in the list's order."""

_ORDER = get_args(Standing)
_TIERS: dict[str, Standing] = {
    "authoritative": "settled",
    "tentative": "tentative",
    "observation": "observed",
}
_EVENTS_SHOWN = 10


class Listing:
    """A topic's items at one moment. It holds the machine, so it must not outlive the read."""

    def __init__(self, topic: Topic, now: float) -> None:
        self._topic, self._now = topic, now
        self._refs = list(topic.beliefs.refs.values())
        self._standing = {ref.id: _standing(topic, ref, now) for ref in self._refs}
        self._replaced: defaultdict[str | None, list[Ref]] = defaultdict(list)
        for ref in self._refs:
            for successor in dict.fromkeys((ref.replaced_by, *ref.gives_way_to)):
                self._replaced[successor].append(ref)

    def counts(self) -> dict[str, int]:
        counts = Counter(self._standing.values())
        return {name: counts[name] for name in _ORDER if counts[name]}

    def matching(self, words: str, standing: Standing | None) -> list[Ref]:
        """The items that pass the filters: the pinned, then by standing, then the newest."""
        refs = [ref for ref in self._refs if standing in (None, self._standing[ref.id])]
        if words.strip():
            part, query = comparable(words), Query(words)
            refs = [ref for ref in refs if part in comparable(ref.text) or query.is_in(ref.text)]
        return sorted(
            refs,
            key=lambda r: (r.retired or not r.pinned, _ORDER.index(self._standing[r.id]), -r.seq),
        )

    def row(self, ref: Ref) -> dict[str, Any]:
        """What the template shows of an item, as values that keep nothing of the machine."""
        topic, beliefs, now = self._topic, self._topic.beliefs, self._now
        events = beliefs.evidence(ref.id)
        shown = events[:1] + events[1:][1 - _EVENTS_SHOWN :]
        successor = beliefs.refs.get(ref.replaced_by or "") or beliefs.in_place_of(ref, now)
        doubt = beliefs.kept(ref.id, ref.doubted_in).evidence if ref.doubted_in else None
        is_contested = bool(ref.conflicted or ref.objections or ref.is_rival)
        return {
            "id": ref.id,
            "text": ref.text,
            "fingerprint": actions.item_fingerprint(topic, ref, now),
            "kind": "quote" if ref.verbatim else ref.kind,
            "standing": self._standing[ref.id],
            "confidence": beliefs.confidence(ref, now),
            "is_done": ref.done,
            "is_revised": ref.ended_as == "revised",
            "is_overdue": beliefs.phase(ref, now) == "overdue",
            "period": ref.period,
            "doubt": (doubt.reason or doubt.quote or "a later change") if doubt else None,
            "is_pinned": ref.pinned and not ref.retired,
            "is_in_dispute": is_contested and beliefs.holds(ref, now),
            "replaced": [(old.id, old.text) for old in self._replaced[ref.id]],
            "replaced_by": [(successor.id, successor.text)] if successor else [],
            "plot": _plot(topic, ref, now),
            "events": [
                (event, wording.evidence(event), kept.change / 100, origin(event.message_id))
                for kept in shown
                for event in [kept.evidence]
            ],
            "hidden_events": len(events) - len(shown),
        }


def _standing(topic: Topic, ref: Ref, now: float) -> Standing:
    if ref.is_overridden:
        return "overridden"
    match phase := topic.beliefs.phase(ref, now):
        case "current" | "overdue":
            return _TIERS[topic.beliefs.project(ref, now).tier]
        case "replaced":
            return "retired"
        case _:
            return phase


# The confidence plot
#
# An item's history may span minutes and its decay months, so each side of "now" has its own scale.


_LEFT, _NOW, _RIGHT = 26, 224, 334
_TOP, _BOTTOM = 8, 88
_HORIZONS_DAYS = (7, 14, 30, 90, 180, 365)
_SAMPLES_AHEAD = 30
_MAX_MARKS = 40
_AGAINST = ("pending-confirm-negative", "contradiction", "conflict-mark", "objection")
_NEITHER = ("extract-agent", "agent-reref", "sharpen-retry-issued")


class Mark(Struct, frozen=True):
    """The dot for a piece of evidence."""

    x: float
    y: float
    point: views.Point

    @property
    def tone(self) -> str:
        kind = self.point.evidence
        return "bad" if kind in _AGAINST else "muted" if kind in _NEITHER else "ok"


class Plot(Struct, frozen=True):
    """An item's confidence plot. `past` and `ahead` are SVG point lists."""

    past: str
    ahead: str
    marks: list[Mark]
    since: float
    days_ahead: int
    confidence_ahead: float
    levels: dict[float, float]
    """The height of the line at each tier's bound."""


def _height(confidence: float) -> float:
    return round(_BOTTOM - confidence * (_BOTTOM - _TOP), 1)


def _plot(topic: Topic, ref: Ref, now: float) -> Plot | None:
    points = views.curve(topic, ref.id, now)
    if not points:
        return None
    since, until = points[0].at, max(now, points[-1].at)

    def place(at: float) -> float:
        share = (at - since) / (until - since) if until > since else 1
        return round(_LEFT + share * (_NOW - _LEFT), 1)

    def after(days: float) -> float:
        return topic.beliefs.confidence(ref, until + days * DAY)

    days = next((d for d in _HORIZONS_DAYS if after(d) < 0.6 * after(0)), _HORIZONS_DAYS[-1])
    shares = [step / _SAMPLES_AHEAD for step in range(_SAMPLES_AHEAD + 1)]
    marks = [Mark(place(p.at), _height(p.confidence), p) for p in points if p.evidence]
    return Plot(
        past=_line([(place(point.at), point.confidence) for point in points]),
        ahead=_line([(_NOW + share * (_RIGHT - _NOW), after(share * days)) for share in shares]),
        marks=marks[-_MAX_MARKS:],
        since=since,
        days_ahead=days,
        confidence_ahead=after(days),
        levels={level: _height(level) for level in (0, 0.3, 0.7, 1)},
    )


def _line(points: list[tuple[float, float]]) -> str:
    pairs = (f"{x:.0f},{_height(confidence):g}" for x, confidence in points)
    return " ".join(pair for pair, _ in groupby(pairs))
