"""Keeping a topic's tags, and its items' terms, in step with it."""

from collections.abc import Collection
from itertools import islice

from instar_proto._terms import codes_of, codes_of_name
from instar_proto._topic_tags import (
    ACTIVE,
    BEHIND,
    CONFLICTED,
    DISPUTED,
    MAX_TITLE_CHARACTERS,
    PREVIEW_AMONG,
    ListedTopic,
    sortable,
    stalled_for,
    unread_for_scope,
)
from instar_proto.history._passages import PASSAGES
from instar_proto.machine import Index
from instar_proto.records import Records
from instar_proto.text import one_line, redact, well_formed
from instar_proto.times import HOUR, iso
from instar_proto.topics._items.disputes import open_disputes
from instar_proto.topics._items.evidence import Ref
from instar_proto.topics._scopes.outbox import writable
from instar_proto.topics._state import TopicState
from instar_proto.topics.events import WarnScope

_LABEL = ""
"""Stands among the items' ids for the topic's own id and title."""


class _Known:
    """What the tags and the index say of the items, but for those that have `changed`."""

    def __init__(self, records: Records) -> None:
        self._refs = records.table("ref", Ref)
        self.changed = self._refs.watch()
        self.texts: dict[str, tuple[int, str] | None] = {}
        """Each indexed text, with its document's number."""
        self.standing: set[str] = set()
        self.conflicted: set[str] = set()
        self.dated: set[str] = set()

    def note(self, ref_id: str) -> Ref | None:
        self.standing.discard(ref_id)
        self.conflicted.discard(ref_id)
        self.dated.discard(ref_id)
        if (ref := self._refs.rows.get(ref_id)) and not ref.retired:
            self.standing.add(ref_id)
            if ref.is_dated:
                self.dated.add(ref_id)
            if ref.conflicted:
                self.conflicted.add(ref_id)
        return ref


class Tagger:
    """The part of a topic that updates its tags and its items' entries in the search index.

    What it remembers follows from the state, so that it never has to read a tag.
    """

    def __init__(self, topic: str, state: TopicState, records: Records) -> None:
        self._topic = topic
        self._head = state.head
        self._beliefs = state.beliefs
        self._backlog = state.backlog
        self._effects = state.effects
        self._state = state
        self._put = records.tag
        self._known = known = records.derived(_Known, records)
        for ref_id in known.changed:
            ref = known.note(ref_id)
            known.texts[ref_id] = (-ref.seq * PASSAGES, ref.text) if ref else None
        known.changed.clear()
        self.listed = self._listed()
        """The topic's row in the list of topics, or None while it has no content."""
        known.texts[_LABEL] = (0, self._label()) if self.listed else None

    def retitle(self, title: str, now: float, *, current: bool) -> None:
        head = self._head
        if current or not head.title:
            head.title = one_line(redact(well_formed(title[:1000])), MAX_TITLE_CHARACTERS)
            if head.title and head.active_at is None:
                head.active_at = now

    def update(self, now: float) -> None:
        self._tag_waiting(now)
        if (scope := self._scope_behind()) != self._head.stalled_for:
            if self._head.stalled_for:
                self._put(stalled_for(self._head.stalled_for), None)
            if scope:
                self._put(stalled_for(scope), "")
                self._effects.append(WarnScope(scope))
            self._head.stalled_for = scope
        if self._head.unread_scopes:
            self._tag_unread(now)
        if self._state.scopes.rows or self._head.related:
            self._tag_related()
        head, old = self._head, self.listed
        was = (old.active_at, old.title) if old else (None, "")
        if not self._known.changed and was == (head.active_at, head.title):
            return
        was_conflicted = bool(self._known.conflicted)
        for ref_id in sorted(self._known.changed):
            self._follow(ref_id, now)
        self._known.changed.clear()
        self.listed = self._listed()
        self._index(_LABEL, (0, self._label()) if self.listed else None)
        if self.listed != old:
            self._put(ACTIVE, self.listed.value if self.listed else None)
        if bool(self._known.conflicted) != was_conflicted:
            self._put(CONFLICTED, sortable(now) if self._known.conflicted else None)

    def _tag_waiting(self, now: float) -> None:
        """Tag what may need a person: an open dispute, and capture that has fallen behind."""
        head, beliefs, backlog = self._head, self._beliefs, self._backlog
        if bool(beliefs.contested and open_disputes(beliefs)) != head.has_dispute:
            head.has_dispute = not head.has_dispute
            self._put(DISPUTED, iso(now) if head.has_dispute else None)
        is_behind = head.retry_at is not None or backlog.aside or (head.is_behind and backlog)
        if bool(is_behind) != head.is_behind:
            head.is_behind = not head.is_behind
            self._put(BEHIND, "" if head.is_behind else None)

    def _tag_related(self) -> None:
        head, state = self._head, self._state
        tag = state.related_tag(
            self._topic, [name for name, first in state.scopes.items() if first]
        )
        old, at = head.related or (None, 0)
        if old and old != tag:
            self._put(old, None)
            head.related = None
        if tag and head.active_at and (old != tag or head.active_at > at + HOUR):
            self._put(tag, sortable(head.active_at))
            head.related = (tag, head.active_at)

    def _tag_unread(self, now: float) -> None:
        tagged, until = self._head.unread_scopes, self._state.unread_until
        for scope, old in sorted(tagged.items()):
            if until <= now:
                self._put(unread_for_scope(scope), None)
                del tagged[scope]
            elif until != old:
                self._put(unread_for_scope(scope), sortable(until))
                tagged[scope] = until

    def _scope_behind(self) -> str | None:
        first = self._backlog.first if self._head.stall else None
        return writable(self._topic, first.scopes) if first else None

    def _follow(self, ref_id: str, now: float) -> None:
        if (ref := self._known.note(ref_id)) is None:
            self._index(ref_id, None)
            return
        at = min(now, max(ref.clock or 0, ref.retired_at or 0))
        self._head.active_at = max(at, self._head.active_at or 0)
        self._index(ref_id, (-ref.seq * PASSAGES, ref.text))

    def _index(self, name: str, new: tuple[int, str] | None) -> None:
        if (old := self._known.texts.get(name)) == new:
            return
        codes = codes_of_name if name == _LABEL else codes_of
        if old:
            del self._known.texts[name]
            self._effects.append(Index(old[0], removed=codes(old[1])))
        if new:
            self._known.texts[name] = new
            self._effects.append(Index(new[0], codes(new[1])))

    def _label(self) -> str:
        return f"{self._topic} {self._head.title}"

    def listed_at(self, now: float) -> ListedTopic | None:
        beliefs = self._beliefs
        dated = map(beliefs.refs.__getitem__, beliefs.index.dated())
        return self._listed({ref.id for ref in dated if not beliefs.holds(ref, now)})

    def _listed(self, over: Collection[str] = ()) -> ListedTopic | None:
        head = self._head
        if head.active_at is None:
            return None
        newest = islice(reversed(self._beliefs.refs.values()), PREVIEW_AMONG)
        standing = (ref for ref in newest if not (ref.retired or ref.is_rival or ref.id in over))
        preview = next((ref.text for ref in standing if ref.user_positives), "")
        count, is_dated = len(self._known.standing) - len(over), bool(self._known.dated)
        return ListedTopic(head.active_at, self._topic, count, head.title, preview, is_dated)
