"""Cutting a panel's rows to as many as the page has room for."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from starlette.requests import Request

from instar_adapters.starlette import _inputs as inputs

T = TypeVar("T")

PER_PAGE = 50


class _Query(Struct, frozen=True):
    page: Annotated[int, Meta(ge=1)] = 1


def page_of(
    rows: Sequence[T], request: Request, *, holding: int | None = None, size: int = PER_PAGE
) -> dict[str, Any]:
    """The page that is asked for, or the one `holding` a row, as `parts.pager` takes it."""
    pages = max(1, ceil(len(rows) / size))
    asked = inputs.from_query(request, _Query, {}).page
    page = min(pages, asked) if holding is None else holding // size + 1
    shown = rows[(page - 1) * size : page * size]
    return {"rows": shown, "total": len(rows), "page": page, "pages": pages}


def first_of(
    rows: Sequence[T], request: Request, most: int, *, is_whole: bool = True
) -> dict[str, Any]:
    """The first few beside other panels, with a link to the rest; pages when it is alone."""
    if "panel" in request.query_params:
        return page_of(rows, request)
    return {"rows": rows[:most], "total": len(rows) if is_whole else None, "page": None}
