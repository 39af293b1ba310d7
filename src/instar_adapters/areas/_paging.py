"""A page of journal rows that have been filtered, and so cannot be paged by the store."""

from typing import Any, TypeVar

from instar_proto.errors import UsageError
from instar_proto.machine import Logged

Row = TypeVar("Row", bound=Logged[Any])


def page_of(rows: list[Row], limit: int, after: int | None) -> list[Row]:
    """The first rows past the cursor `after`, or else the newest."""
    if limit < 1:
        raise UsageError("limit must be at least 1")
    return rows[-limit:] if after is None else [row for row in rows if row.seq > after][:limit]
