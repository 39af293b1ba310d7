"""In whose name, and where, a proxy key may speak."""

from collections.abc import Iterable, Sequence

from instar_proto.errors import ConfigError
from instar_proto.machine import Settings

_CHAT_TOPICS = ("slack:*", "telegram:*")


class KeyLimits(Settings, frozen=True):
    """The senders, scopes and topics that a proxy key may name. A final `*` matches any ending."""

    senders: tuple[str, ...] = ()
    """The senders that it may speak for. With none, its requests have no sender."""
    scopes: tuple[str, ...] = ()
    read_only_scopes: tuple[str, ...] = ()
    """The scopes that it may name, but not first."""
    topics: tuple[str, ...] | None = None
    """The topics that it may use: by default those that it began, and its writable scopes."""

    def __post_init__(self) -> None:
        for pattern in (*self.senders, *self.scopes, *self.read_only_scopes, *(self.topics or ())):
            if not pattern or "*" in pattern[:-1]:
                raise ConfigError(f"{pattern!r} must be an id, or the start of one and then *")

    @property
    def only_sender(self) -> str | None:
        """The sender of a request that names none."""
        is_one = len(self.senders) == 1 and not self.senders[0].endswith("*")
        return self.senders[0] if is_one else None

    def must_have_begun(self, topic: str) -> bool:
        return self.topics is None and not _is_among(topic, self.scopes)

    def objection(
        self, topic: str, sender: str | None, scopes: Sequence[str], keys: Iterable["KeyLimits"]
    ) -> str | None:
        """Why the settings forbid a request, or None. `keys` are all the keys that there are."""
        if sender is None and self.senders and "*" not in self.senders:
            return "this key must name a sender"
        if sender is not None and not _is_among(sender, self.senders):
            return f"this key may not speak for the sender {sender}"
        for place, scope in enumerate(scopes):
            if not _is_among(scope, self.scopes + (self.read_only_scopes if place else ())):
                how = "name first" if _is_among(scope, self.read_only_scopes) else "use"
                return f"this key may not {how} the scope {scope}"
        # A scope is a topic, so to name it in the path would be to write to it.
        reserved = set(() if _is_among(topic, self.scopes) else self.read_only_scopes)
        if self.must_have_begun(topic):
            # It may not get in ahead of those whom the id is meant for.
            for key in keys:
                reserved.update(key.scopes, key.read_only_scopes, key.topics or ())
            reserved.update(_CHAT_TOPICS)
        is_listed = self.topics is None or _is_among(topic, self.topics)
        is_allowed = is_listed and not _is_among(topic, reserved - {"*"})
        return None if is_allowed else f"this key may not use the topic {topic}"


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(p[:-1]) if p.endswith("*") else name == p for p in patterns)
