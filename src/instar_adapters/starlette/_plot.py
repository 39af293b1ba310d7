"""The geometry of an item's confidence plot.

Its history may span minutes and its decay months, so each side of "now" has its own scale.
"""

from itertools import groupby

from msgspec import Struct

from instar_proto.times import DAY
from instar_proto.topics import Ref, Topic, views

_LEFT, _NOW, _RIGHT = 26, 224, 334
_TOP, _BOTTOM = 8, 88
_HORIZONS_DAYS = (7, 14, 30, 90, 180, 365)
_SAMPLES_AHEAD = 30
_MAX_MARKS = 40
_AGAINST = ("pending-confirm-negative", "contradiction", "conflict-mark", "objection")
_NEITHER = ("extract-agent", "agent-reref", "sharpen-retry-issued")


class Mark(Struct, frozen=True):
    x: float
    y: float
    point: views.Point

    @property
    def tone(self) -> str:
        kind = self.point.evidence
        return "bad" if kind in _AGAINST else "muted" if kind in _NEITHER else "ok"


class Plot(Struct, frozen=True):
    """`past` and `ahead` are SVG point lists."""

    past: str
    ahead: str
    marks: list[Mark]
    since: float
    days_ahead: int
    confidence_ahead: float


def height(confidence: float) -> float:
    return round(_BOTTOM - confidence * (_BOTTOM - _TOP), 1)


def plot(topic: Topic, ref: Ref, now: float) -> Plot | None:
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
    marks = [Mark(place(p.at), height(p.confidence), p) for p in points if p.evidence]
    return Plot(
        past=_line([(place(point.at), point.confidence) for point in points]),
        ahead=_line([(_NOW + share * (_RIGHT - _NOW), after(share * days)) for share in shares]),
        marks=marks[-_MAX_MARKS:],
        since=since,
        days_ahead=days,
        confidence_ahead=after(days),
    )


def _line(points: list[tuple[float, float]]) -> str:
    pairs = (f"{x:.0f},{height(confidence):g}" for x, confidence in points)
    return " ".join(pair for pair, _ in groupby(pairs))
