"""ORG-INTENT.md into an `OrgIntent`, in time linear in its size."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import TooLarge
from instar_proto.org._blocks import (
    Block,
    Section,
    ends_in_colon,
    hints_at_constraints,
    is_bold,
    read_blocks,
    section_of,
)
from instar_proto.org._intent import SCOPE, Audience, Constraint, OrgIntent
from instar_proto.org._markdown import BULLET, Line, Problem, visible_lines
from instar_proto.org.settings import MAX_FILE_SIZE

_WHOLE_DOCUMENT = (
    "no heading starts with Constraints, Goals, Values or Tradeoffs, "
    "so the whole document counts as the rules"
)

_COMMON_CHANNELS = (
    *("external", "internal", "direct", "cli", "telegram", "slack", "email", "sms"),
    *("whatsapp", "discord", "teams", "web", "chat", "voice"),
)
_MAX_HEADING_CHARACTERS = 100
_FEWEST_WORDS_IN_A_RULE = 3
_MAX_WARNINGS = 100
_BLOB_WORDS = 150
_MAX_LEAD_IN_CHARACTERS = 500
_MAX_NAME_CHARACTERS = 200

_TITLE = re.compile(r"[\W\d_]*+organi[sz]ational intent[*_ ]*+:(.*)", re.IGNORECASE)
_BARE_TITLE = re.compile(
    r"[\W\d_]*+(?:(?:our )?(?:rules|guidelines|policy|instructions|code of conduct)|\w++\.md)\W*+",
    re.IGNORECASE,
)
_OUTRANKS = re.compile(r"[-=]?>|[›»]")
_AGENT_INTENT = re.compile(r"[\W\d_]*+intent\b", re.IGNORECASE)


class Parsed(Struct, frozen=True):
    """`intent` is None for a file with no items, such as a template. Warnings name their line."""

    intent: OrgIntent | None = None
    warnings: tuple[str, ...] = ()
    raw: str = ""
    _outline: tuple[tuple[str, Constraint | None], ...] = ()
    """Heading, bullet and bold lines, each with the constraint that it is part of."""

    @property
    def is_whole_document(self) -> bool:
        """Whether it has no known section, so that all of it counts. Its first warning says so."""
        return self.warnings[:1] == (_WHOLE_DOCUMENT,)

    def flat_blob(self, audience: Audience | None = None) -> str:
        """The legacy `orgValues`. For an audience, it leaves out constraints out of scope."""
        lines, words = [], 0
        for text, constraint in self._outline:
            if audience is None or constraint is None or constraint.applies_to(audience):
                lines.append(text)
                if (words := words + len(text.split())) > _BLOB_WORDS:
                    break
        return "\n".join(lines)


def parse(text: str, channels: Iterable[str] = ()) -> Parsed:
    """Read a rules file. A document with none of the known sections counts whole as constraints.

    Args:
        text: The file, in Markdown.
        channels: Those that a scope tag may name without a warning, beside the common ones.

    Raises:
        TooLarge: If the text is over 1 MB.
    """
    if len(text) > MAX_FILE_SIZE:
        raise TooLarge(f"the intent file is over the limit of {MAX_FILE_SIZE:,} characters")
    problems: list[Problem] = []
    lines = visible_lines(text, problems)
    blocks = read_blocks(lines)
    constraints: list[tuple[Block, Constraint]] = []
    listed: dict[Section, list[str]] = {"goals": [], "values": [], "hierarchy": []}
    sections = list(_sections(blocks))
    is_whole = not any(section for section, _, _ in sections)
    if is_whole:
        constraints += _whole_document(sections, problems)
    for section, heading, body in () if is_whole else sections:
        if section is None:
            problems += _unenforced(heading, body)
        elif section == "constraints":
            constraints += _constraints(body, problems)
        else:
            listed[section] += _entries(body, is_ranking=section == "hierarchy")
    problems += _unknown_channels(constraints, channels)
    intent = OrgIntent(
        _name(blocks),
        tuple(constraint for _, constraint in constraints),
        tuple(listed["goals"]),
        tuple(listed["values"]),
        tuple(listed["hierarchy"]),
    )
    is_present = bool(constraints) or any(listed.values())
    return Parsed(
        intent if is_present else None,
        (*([_WHOLE_DOCUMENT] if is_whole and is_present else []), *_warnings(problems)),
        text,
        _outline(lines, blocks, constraints),
    )


def agent_intent(text: str) -> str:
    """The body of an identity file's Intent section, subsections included, an item to a line."""
    body: list[str] = []
    level = None
    for block in read_blocks(visible_lines(text, [])):
        if block.kind == "heading" and (level is None or block.level <= level):
            level = block.level if _AGENT_INTENT.match(block.text) else None
        elif level is not None:
            body.append(f"# {block.text}" if block.kind == "heading" else block.text)
    return "\n".join(body)


def _sections(blocks: list[Block]) -> Iterator[tuple[Section | None, Block, list[Block]]]:
    section: Section | None = None
    heading = Block("heading", 0, 0, "")
    body: list[Block] = []
    for block in blocks:
        if block.kind == "heading":
            is_deeper = section is not None and block.level > heading.level
            opened = section_of(block.text, bare=is_deeper)
            if opened or not is_deeper:
                yield section, heading, body
                section, heading, body = opened, block, []
                continue
        body.append(block)
    yield section, heading, body


def _whole_document(
    sections: list[tuple[Section | None, Block, list[Block]]], problems: list[Problem]
) -> Iterator[tuple[Block, Constraint]]:
    """Each rule keeps its headings, since a list under "Never" means its opposite without them."""
    above: list[Block] = []
    for index, (_, heading, body) in enumerate(sections):
        above = [outer for outer in above[-6:] if outer.level < heading.level]
        has_parts = index + 1 < len(sections) and sections[index + 1][1].level > heading.level
        is_sentence = len(heading.text.split()) >= _FEWEST_WORDS_IN_A_RULE and heading.level > 1
        if is_sentence and not (body or has_parts):
            body = [heading._replace(kind="paragraph")]
        elif heading.text and not (
            _TITLE.match(heading.text) or _BARE_TITLE.fullmatch(heading.text)
        ):
            above.append(heading)
        label = "".join(f"{h.text[:_MAX_HEADING_CHARACTERS].rstrip(':')}: " for h in above[-2:])
        for block, rule in _constraints(body, problems, skips_labels=False):
            yield block, replace(rule, text=label + rule.text)


def _unknown_channels(
    constraints: list[tuple[Block, Constraint]], channels: Iterable[str]
) -> Iterator[Problem]:
    known = {*_COMMON_CHANNELS, *(channel.strip().lower() for channel in channels)}
    for block, rule in constraints:
        for name in (*rule.only, *rule.except_):
            if name not in known:
                known.add(name)  # One warning for a name is enough.
                fix = "if it is not misspelt, list it in org.channels"
                yield Problem(block.first, f'nothing names a channel "{name[:40]}": {fix}')


def _unenforced(heading: Block, body: list[Block]) -> list[Problem]:
    """What looks like rules outside any section. Prose under the file's title does not."""
    if items := [block for block in body if block.kind == "item"]:
        outside = "this list item is outside any section, so is not enforced"
        return [Problem(item.first, outside) for item in items]
    if body and heading.level > 1 and hints_at_constraints(heading.text):
        advice = 'this heading does not start with "Constraints", so its text is not enforced'
        return [Problem(heading.first, advice)]
    return []


def _constraints(
    body: list[Block], problems: list[Problem], *, skips_labels: bool = True
) -> Iterator[tuple[Block, Constraint]]:
    runs = [list(run) for _, run in groupby(body, lambda block: block.kind)]
    lead_in: Block | None = None
    for index, run in enumerate(runs):
        if run[0].kind == "item" and lead_in:
            yield from _led_by(lead_in, run, problems)
            lead_in = None
        elif run[0].kind != "heading":
            if index + 1 < len(runs) and runs[index + 1][0].kind == "item":
                is_label = is_bold(run[-1].text)
                if ends_in_colon(run[-1].text) or (is_label and not skips_labels):
                    lead_in = run.pop()
                elif is_label:
                    run.pop()
            yield from ((block, _scoped(block, problems)) for block in run)


def _led_by(
    lead_in: Block, items: list[Block], problems: list[Problem]
) -> Iterator[tuple[Block, Constraint]]:
    lead = _scoped(lead_in, problems)
    if len(lead_in.text) > _MAX_LEAD_IN_CHARACTERS:
        # Repeating a long one before every item would make the result quadratic in size.
        whole = f"{lead.text} {'; '.join(item.text for item in items)}"
        yield lead_in._replace(last=items[-1].last), replace(lead, text=whole)
        return
    for item in items:
        own = _scoped(item, problems)
        scope = own if own.only or own.except_ else lead
        yield item, replace(scope, text=f"{lead.text} {own.text}")


def _scoped(block: Block, problems: list[Problem]) -> Constraint:
    rule = Constraint.of(block.text)
    if rule.text == block.text and (tag := SCOPE.match(block.text)):
        lacking = "no channel in it" if block.text[tag.end() :] else "no rule after it"
        problems.append(Problem(block.first, f"this scope tag has {lacking}, so is plain text"))
    return rule


def _entries(body: list[Block], *, is_ranking: bool) -> list[str]:
    entries = [block.text for block in body if block.kind == "item"] or [
        block.text
        for block in body
        if block.kind == "paragraph" and (not is_ranking or _OUTRANKS.search(block.text))
    ]
    if not is_ranking:
        return entries
    return [rank for entry in entries for part in _OUTRANKS.split(entry) if (rank := part.strip())]


def _name(blocks: list[Block]) -> str:
    titles = (_TITLE.match(block.text) for block in blocks if block.kind == "heading")
    names = (title[1].strip("*_ ") for title in titles if title)
    return next(filter(None, names), "Unknown")[:_MAX_NAME_CHARACTERS]


def _warnings(problems: list[Problem]) -> tuple[str, ...]:
    shown = [f"line {line}: {text}" for line, text in sorted(problems)[:_MAX_WARNINGS]]
    if len(problems) > _MAX_WARNINGS:
        shown.append(f"and {len(problems) - _MAX_WARNINGS:,} more")
    return tuple(shown)


def _outline(
    lines: list[Line], blocks: list[Block], constraints: list[tuple[Block, Constraint]]
) -> tuple[tuple[str, Constraint | None], ...]:
    headings = {block.first for block in blocks if block.kind == "heading"}
    owners = {
        number: constraint
        for block, constraint in constraints
        if constraint.only or constraint.except_
        for number in range(block.first, block.last + 1)
    }
    return tuple(
        (text, owners.get(number))
        for number, _, text in lines
        if number in headings or ((BULLET.match(text) or text[:2] == "**") and text.strip("-*+ "))
    )
