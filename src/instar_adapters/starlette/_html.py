"""Rendering the page: its templates, their filters and plots, and the headers that confine it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from itertools import groupby
from math import floor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from msgspec import Struct
from starlette.responses import HTMLResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette._errors import HttpError, as_http_error
from instar_proto.errors import UsageError
from instar_proto.internal.topics import Ref
from instar_proto.text import well_formed
from instar_proto.times import DAY, HOUR
from instar_proto.topics import Topic, views

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # With no referrer at all, a browser would also blank the Origin of our own forms.
    "Referrer-Policy": "same-origin",
}
_RTL = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
_RTL_WORD = re.compile(f"[{_RTL}]+")
_LTR_WORD = re.compile(f"[^\\W\\d_{_RTL}]+")
_RTL_STRETCH = re.compile(f"[{_RTL}](?:.*[{_RTL}])?")
_UNITS = ((365 * DAY, "year"), (30 * DAY, "month"), (DAY, "day"), (HOUR, "hour"), (60, "minute"))


def respond(name: str, status: int, /, **context: Any) -> Response:
    return HTMLResponse(well_formed(template(name).render(context)), status, _HEADERS)


def reported(instar: Instar, error: Exception) -> HttpError:
    if not isinstance(error, UsageError | HttpError):
        instar.driver.report("the page", error)
    return as_http_error(error)


def link(path: str = "dashboard", /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def direction(text: str) -> str:
    """A text's direction, by most of its words.

    A browser goes by the first, which in Arabic is often a Latin name.
    """
    words = len(_RTL_WORD.findall(text))
    return "rtl" if words and words >= len(_LTR_WORD.findall(text)) else "ltr"


def in_order(text: str) -> Markup:
    """Someone's words, each line in its own direction."""
    if not _RTL_WORD.search(text):
        return escape(text)
    line = Markup('<bdi dir="{}">{}</bdi>')
    return Markup("\n").join(line.format(direction(each), each) for each in text.split("\n"))


def quoting(text: str, quotes: Iterable[str]) -> Markup:
    """Our own lines, which run left to right around any of `quotes` that they hold."""
    known = sorted(filter(_RTL_WORD.search, quotes), key=len, reverse=True)

    def isolated(line: str) -> Markup:
        if not (stretch := _RTL_STRETCH.search(line)):
            return escape(line)
        quote = next((each for each in known if stretch[0] in each and each in line), stretch[0])
        before, _, after = line.partition(quote)
        return before + in_order(quote) + after

    return Markup("\n").join(map(isolated, text.split("\n")))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _seconds(moment: float | str) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def _time(moment: float | str | None) -> str:
    if moment is None:
        return "–"
    return f"{datetime.fromtimestamp(_seconds(moment), UTC):%Y-%m-%d %H:%M} UTC"


def _day(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%A %Y-%m-%d}"


def _span(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in _UNITS if seconds >= 2 * s), _UNITS[-1])
    return count(round(seconds / size), unit) if seconds >= 60 else "under a minute"


@pass_context
def _ago(context: Context, moment: float | str | None) -> str:
    if moment is None:
        return "–"
    past = context["now"] - _seconds(moment)
    words = f"in {_span(-past)}" if past <= -1 else f"{_span(past)} ago"
    return Markup('<time title="{}">{}</time>').format(
        _time(moment), "just now" if -1 < past < 60 else words
    )


def _confidence(value: float) -> str:
    """Rounded down, so that the figure never reaches a tier that its item has not."""
    return f"{floor(value * 100 + 1e-7) / 100:.2f}"


@cache
def template(name: str | Path) -> Template:
    if isinstance(name, Path):
        return _templates().from_string(name.read_text(encoding="utf-8-sig"))
    return _templates().get_template(name)


@cache
def _templates() -> Environment:
    here = Path(__file__).parent
    environment = Environment(
        loader=FileSystemLoader([here / "templates", here / "panels"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["link"] = link
    environment.filters |= {"time": _time, "ago": _ago, "span": _span, "confidence": _confidence}
    environment.filters |= {"in_order": in_order, "direction": direction, "counted": count}
    environment.filters["json"] = lambda value: msgspec.json.encode(value).decode()
    environment.filters["day"] = _day
    return environment


# An item's confidence plot
#
# Its history may span minutes and its decay months, so each side of "now" has its own scale.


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
    """An item's confidence plot. `past` and `ahead` are SVG point lists."""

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
