"""What a conversation's flows read from its scopes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from instar_proto import flow
from instar_proto.errors import StoreError
from instar_proto.flow import Flow
from instar_proto.topics._briefing import Contents, as_fixed, contents
from instar_proto.topics._vectors import Meaning
from instar_proto.topics.machine import Topic


def others(topic: str, scopes: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each scope's place and name. A topic that names itself first leaves the rest read-only."""
    return ((place, scope) for place, scope in enumerate(scopes) if scope != topic)


def offers(
    topic: str,
    scopes: Sequence[str],
    about: str,
    meaning: Meaning | None,
    budget: int | None,
    *,
    queued: bool,
) -> Flow[list[Contents]]:
    """What each scope has for a briefing. One that cannot be read is left out."""

    def view(is_fixed: bool, scope: Topic, now: float) -> Contents:
        settings = scope.settings
        offer = contents(
            scope.beliefs,
            None,
            now,
            scope.about(about, meaning),
            budget or settings.briefing_chars,
            settings.max_per_section,
            recall_faded=settings.recall_faded,
            is_alone=False,
        )
        return as_fixed(offer) if is_fixed else offer

    found = []
    for place, scope in others(topic, scopes):
        with suppress(StoreError):
            offer = yield from flow.read(Topic, scope, partial(view, place > 0), queued=queued)
            found.append(offer)
    return found
