"""Who gets a notice. One that no handler in a process wants stays in the store for another."""

from msgspec import Struct

from instar_proto.machine import Notice

_OPERATOR = "operator"
_OTHER = "other"
_CHATS = ("telegram", "slack")
ADDRESSES = (_OPERATOR, *_CHATS, _OTHER)
"""All addresses: a closed set, as a process that wants every notice asks the store for each."""


class NoticeFilter(Struct, frozen=True, kw_only=True):
    """The notices that a handler wants. By default, all.

    `platform` keeps those that a chat platform can carry: its own topics' and, with `operator`,
    the operator's. `kind_prefix` keeps those whose kind starts so.
    """

    platform: str | None = None
    operator: bool = False
    kind_prefix: str = ""

    def wants(self, notice: Notice) -> bool:
        if not notice.kind.startswith(self.kind_prefix):
            return False
        place = _place(notice)
        return self.platform in (None, place) or (self.operator and place is None)

    @property
    def addresses(self) -> tuple[str, ...]:
        """Where the notices that it may want are stored."""
        if self.platform is None:
            return ADDRESSES
        own = self.platform if self.platform in _CHATS else _OTHER
        return (own, _OPERATOR) if self.operator else (own,)


def address_of(notice: Notice) -> str:
    """The address under which a notice is stored."""
    place = _place(notice)
    return _OPERATOR if place is None else place if place in _CHATS else _OTHER


def _place(notice: Notice) -> str | None:
    """The platform that may carry a notice, "" if none may, or None if it is the operator's."""
    platform, colon, _ = (notice.topic or "").partition(":")
    if notice.kind == "draft-released":
        # It goes only where it was reviewed for: its topic, on its own channel.
        return platform if colon and notice.data.get("channel") in (None, platform) else ""
    return None if notice.topic is None else platform if colon else ""
