"""An organisation's rules, and whom they apply to."""

import re

from msgspec import Struct, field

from instar_proto.text import block

SCOPE = re.compile(r"([*_`]{0,2})\[\s*+(only|except)\s*+:([^\]]*+)\]\1\s*+", re.IGNORECASE)
_INTERNAL_CHANNELS = ("direct", "cli", "internal")
_CONTRACT = (
    "Constraints are mandatory; goals are defaults that you may specialise but not contradict; "
    "values shape your tone; the hierarchy breaks ties, earlier first; "
    "your own identity fills the rest."
)


class Audience(Struct, frozen=True):
    """Where a draft goes. `channel` is in lower case."""

    channel: str | None = None
    external: bool = True

    @classmethod
    def of(cls, channel: str | None, external: bool | None = None) -> "Audience":
        """A channel's audience. Unless `external` says otherwise, an unknown one is external."""
        name = None if channel is None else channel.strip().lower()
        return cls(name, name not in _INTERNAL_CHANNELS if external is None else external)

    def is_among(self, names: tuple[str, ...]) -> bool:
        return self.channel in names or ("external" if self.external else "internal") in names


class Constraint(Struct, frozen=True):
    """A rule that no draft may break, and the audiences that it applies to."""

    text: str
    only: tuple[str, ...] = ()
    except_: tuple[str, ...] = field(default=(), name="except")

    @classmethod
    def of(cls, written: str) -> "Constraint":
        """A rule as it is written. A scope tag with no channel or no rule is plain text."""
        if tag := SCOPE.match(written):
            names = tuple(name for part in tag[3].split(",") if (name := part.strip().lower()))
            if names and (text := written[tag.end() :]):
                return cls(text, names) if tag[2].lower() == "only" else cls(text, (), names)
        return cls(written)

    def applies_to(self, audience: Audience) -> bool:
        is_included = not self.only or audience.is_among(self.only)
        return is_included and not audience.is_among(self.except_)

    def __str__(self) -> str:
        scopes = (("only", self.only), ("except", self.except_))
        tags = [f"[{word}: {', '.join(names)}]" for word, names in scopes if names]
        return " ".join([*tags, self.text])


class OrgIntent(Struct, frozen=True):
    """An organisation's rules, as its file states them."""

    name: str = "Unknown"
    constraints: tuple[Constraint, ...] = ()
    goals: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    tradeoff_hierarchy: tuple[str, ...] = ()

    def for_audience(self, audience: Audience) -> "OrgIntent":
        """The rules in scope for an audience, without their tags, which name other channels."""
        listed = (self.goals, self.values, self.tradeoff_hierarchy)
        constraints, *others = (
            tuple(rule.text for rule in rules if rule.applies_to(audience))
            for rules in (self.constraints, *(map(Constraint.of, part) for part in listed))
        )
        return OrgIntent(self.name, tuple(map(Constraint, constraints)), *others)

    def lines(self) -> list[str]:
        """The rules under their headings, for an agent or a person."""
        ranked = enumerate(self.tradeoff_hierarchy, 1)
        parts = {
            "CONSTRAINTS (mandatory):": [f"- {rule}" for rule in self.constraints],
            "GOALS (defaults):": [f"- {goal}" for goal in self.goals],
            "VALUES:": [f"- {value}" for value in self.values],
            "TRADEOFF HIERARCHY (earlier wins):": [f"{n}. {entry}" for n, entry in ranked],
        }
        return [line for title, items in parts.items() if items for line in (title, *items)]


def session_text(intent: OrgIntent | None) -> str:
    """What an agent is told at the start of a session. With no intent, nothing."""
    if intent is None:
        return ""
    return block(
        "ORGANIZATIONAL INTENT", [f"Organization: {intent.name}", _CONTRACT, *intent.lines()]
    )
