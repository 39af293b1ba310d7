"""The query that reads a page of a ledger."""

from typing import Annotated

from msgspec import Meta, Struct

from instar_proto.times import from_iso


class Paging(Struct, frozen=True):
    """`after` is a record's `seq`; without it the newest come. `since` is an ISO 8601 time."""

    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: Annotated[int, Meta(ge=0)] | None = None
    since: str | None = None

    @property
    def start(self) -> float | None:
        return None if self.since is None else from_iso(self.since, "since")
