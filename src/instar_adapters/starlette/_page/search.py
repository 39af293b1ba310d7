"""The page's search, at `dashboard?q=WORDS`. With `kind`, it pages through that kind alone."""

from typing import Annotated

from markupsafe import Markup
from msgspec import Meta, Struct
from starlette.responses import Response

from instar_adapters.starlette._page import html
from instar_proto import flow
from instar_proto.internal.text import terms_of
from instar_proto.internal.topics import KINDS, Hit, Kind, search
from instar_proto.people import tag_for
from instar_proto.topics import Topic

_FEW, _PER_PAGE, _PAGES = 10, 50, 20
_AROUND = 80
"""How many characters are shown on each side of a match."""
_MOST_MARKS = 12


class _Query(Struct, frozen=True):
    q: Annotated[str, Meta(max_length=200)]
    kind: Kind | None = None
    page: Annotated[int, Meta(ge=1, le=_PAGES)] = 1


async def show(visit: html.Visit) -> Response:
    instar, asked = visit.instar, html.asked(visit.request, _Query)
    words, may_act = asked.q.strip(), visit.visitor.may_act
    kinds = [k for k in KINDS if asked.kind in (None, k) and (may_act or k != "message")]
    size, page = (_PER_PAGE, asked.page) if asked.kind else (_FEW, 1)
    results = await instar.driver.run(search(words, kinds, size * page))
    for hits in results.values():
        hits.found = sorted(hits.found[size * (page - 1) :], key=lambda hit: -hit.at)
    people = results.get("person") if page == 1 else None
    if people and all(hit.id != words for hit in people.found):
        # Someone who has only made calls, or whose messages are not kept, is known by id alone.
        for _, topic in await instar.driver.run(flow.tagged(Topic, tag_for(words), 1)):
            people.found.insert(0, Hit(topic, "", words, words, [(0, len(words))], 0))
    return visit.respond(
        "search.html",
        words=words,
        is_common=not terms_of(words),
        results=results,
        marked=_marked,
        kind=asked.kind,
        page=page,
        is_last=page == _PAGES,
    )


def _marked(hit: Hit) -> Markup:
    """The stretches of a hit's text around what matched."""
    text, parts, shown_to = hit.text, [], 0
    for start, end in hit.spans[:_MOST_MARKS]:
        between = text[shown_to:start]
        if len(between) > 2 * _AROUND:
            between = f"{between[: _AROUND * bool(shown_to)]} … {between[-_AROUND:]}"
        parts += [between, Markup("<mark>{}</mark>").format(text[max(start, shown_to) : end])]
        shown_to = max(shown_to, end)
    rest = text[shown_to:]
    return Markup().join([*parts, rest if len(rest) <= 2 * _AROUND else f"{rest[:_AROUND]} …"])
