"""Rendering the page: its templates, their filters, and the headers that confine it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from math import floor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from instar_adapters.instar import Instar
from instar_adapters.starlette import _inputs as inputs
from instar_adapters.starlette._auth import Visitor
from instar_adapters.starlette._errors import HttpError, as_http_error
from instar_adapters.starlette._page import wording
from instar_proto.errors import UsageError
from instar_proto.text import well_formed
from instar_proto.times import DAY, HOUR

T = TypeVar("T")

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


class Visit(Struct, frozen=True):
    """A request for a view, from someone who is logged in."""

    instar: Instar
    request: Request
    visitor: Visitor
    now: float
    topic: str | None
    query: dict[str, str]
    form_token: str | None
    """None for a login that only reads, which is then shown no forms."""
    done: str | None
    """The confirmation of the action that led here."""

    @property
    def variables(self) -> dict[str, Any]:
        """What every template may use."""
        names = ("visitor", "now", "topic", "query", "form_token", "done")
        return {name: getattr(self, name) for name in names}

    def respond(self, name: str, status: int = 200, /, **context: Any) -> Response:
        return respond(name, status, **self.variables, **context)


def asked(request: Request, kind: type[T]) -> T:
    """A request's query, checked against a Struct."""
    query: T = inputs.from_query(request, kind, {})
    return query


def respond(name: str, status: int, /, **context: Any) -> Response:
    return HTMLResponse(well_formed(template(name).render(context)), status, _HEADERS)


def reported(instar: Instar, error: Exception) -> HttpError:
    """What to tell the visitor of an error. One that is not their mistake is also logged."""
    if not isinstance(error, UsageError | HttpError):
        instar.driver.report("the page", error)
    return as_http_error(error)


def link(path: str = "dashboard", /, **query: object) -> str:
    """A relative address, without the parameters that are blank."""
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
    """A confidence, rounded down so that it never reaches a tier that its item has not."""
    return f"{floor(value * 100 + 1e-7) / 100:.2f}"


@cache
def template(name: str | Path) -> Template:
    if isinstance(name, Path):
        return _templates().from_string(name.read_text(encoding="utf-8-sig"))
    return _templates().get_template(name)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["link"] = link
    environment.filters |= {
        "ago": _ago,
        "confidence": _confidence,
        "counted": count,
        "day": _day,
        "direction": direction,
        "failure": wording.failure,
        "in_order": in_order,
        "json": lambda value: msgspec.json.encode(value).decode(),
        "span": _span,
        "time": _time,
    }
    return environment
