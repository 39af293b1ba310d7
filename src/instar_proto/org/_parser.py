"""Parsing ORG-INTENT.md into an `OrgIntent`, in time linear in its size."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from instar_proto.errors import TooLarge
from instar_proto.org._intent import SCOPE, Audience, Constraint, OrgIntent
from instar_proto.org._markdown import (
    BULLET,
    IMPORT,
    Block,
    Line,
    Problem,
    Section,
    ends_in_colon,
    imported_paths,
    is_bold,
    read_blocks,
    section_of,
    visible_lines,
)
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
_ASIDE = re.compile(r"[\W\d_]*+(?:non[- ]?goals|appendix)\W*+", re.IGNORECASE)
_BAN = r"never|do not|don['’]t|must not|avoid|forbidden|prohibited|banned"
_OPENS_BANS = re.compile(rf"[\W\d_]*+(?:{_BAN})\b", re.IGNORECASE)
_ORDER = re.compile(
    rf"(?<![a-z])(?:{_BAN}|always|must|shall|may not|under no|not allowed)(?![a-z])"
    r"|\A\W*+(?:no|only|except)\b",
    re.IGNORECASE,
)
_OUTRANKS = re.compile(r"[-=]?>|[›»]")
_AGENT_INTENT = re.compile(r"[\W\d_]*+intent\b", re.IGNORECASE)

_Part = tuple[Section | None, Block, list[Block]]
"""A heading and its body, with the known section that it opens."""


class Parsed(Struct, frozen=True):
    """A parsed rules file.

    `intent` is None for a file with no items, such as a template. Warnings name their line.
    """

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


class _File(NamedTuple):
    """A file to read, and where it was imported: in an otherwise empty section, or in a scope."""

    path: str = ""
    section: Section | None = None
    scope: Constraint = Constraint("")

    def within(self, rule: Constraint) -> Constraint:
        return rule if rule.only or rule.except_ else replace(self.scope, text=rule.text)


def parse(
    text: str, channels: Iterable[str] = (), imported: Mapping[str, str | None] | None = None
) -> Parsed:
    """Read a rules file. What stands outside the known sections counts as constraints.

    Args:
        text: The file, in Markdown.
        channels: Those that a scope tag may name without a warning, beside the common ones.
        imported: The text of each file that it imports, by its path from the file's folder.

    Raises:
        TooLarge: If the text is over 1 MB.
    """
    if len(text) > MAX_FILE_SIZE:
        raise TooLarge(f"the intent file is over the limit of {MAX_FILE_SIZE:,} characters")
    texts, channels = {**(imported or {}), "": text}, tuple(channels)
    rules = _Rules()
    files, warnings = [_File()], list[str]()
    for file in files:
        problems: list[Problem] = []
        for line, found in rules.read(texts[file.path] or "", file, channels, problems):
            if texts.get(found.path) is None:
                cause = "is missing or outside the project, so its rules are not enforced"
                problems.append(Problem(line, f"@{found.path} {cause}"))
            elif found not in files:
                # Imported in two different ways, a file applies everywhere.
                is_new = all(found.path != other.path for other in files)
                files += [found] if is_new else {_File(found.path)} - {*files}
        where = f"{file.path}, " if file.path else ""
        warnings += [f"{where}line {line}: {cause}" for line, cause in sorted(problems)]
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"and {len(warnings) - _MAX_WARNINGS:,} more"]
    lists = [tuple(entries) for entries in rules.listed.values()]
    if not (rules.constraints or any(lists)):
        return Parsed(None, tuple(warnings), text, tuple(rules.outline))
    return Parsed(
        OrgIntent(rules.name or "Unknown", tuple(rules.constraints), *lists),
        (*([] if rules.has_sections else [_WHOLE_DOCUMENT]), *warnings),
        text,
        tuple(rules.outline),
    )


def imports_in(text: str, path: str = "") -> list[str]:
    """The paths of the files that a rules file imports. `path` is its own, if it was imported."""
    lines = visible_lines(text, []) if imported_paths(text.replace("`", " "), path) else []
    return [found for block in read_blocks(lines) for found in imported_paths(block.text, path)]


class _Rules:
    """Gathers the files' rules. Each is read alone, so that its headings end with it."""

    def __init__(self) -> None:
        self.name = ""
        self.has_sections = False
        self.constraints: list[Constraint] = []
        self.listed: dict[Section, list[str]] = {"goals": [], "values": [], "hierarchy": []}
        self.outline: list[tuple[str, Constraint | None]] = []

    def read(
        self, text: str, file: _File, channels: Iterable[str], problems: list[Problem]
    ) -> list[tuple[int, _File]]:
        """Gives the files that this one imports, each with its line."""
        lines = visible_lines(text, problems)
        blocks = read_blocks(lines)
        sections = list(_sections(blocks, file.section))
        imports = list(_take_imports(sections, file))
        self.has_sections |= any(section for section, _, _ in sections)
        self.name = self.name or _name(blocks)
        found = list(_outside(sections, problems))
        for section, _, body in sections:
            if section == "constraints":
                found += _constraints(body, problems)
            elif section:
                entries, remarks = _entries(body, is_ranking=section == "hierarchy")
                self.listed[section] += [str(file.within(Constraint.of(e))) for e in entries]
                found += [(b, _scoped(b, problems)) for b in remarks if _ORDER.search(b.text)]
        found.sort(key=lambda pair: pair[0].first)
        problems += _unknown_channels(found, channels)
        self.constraints += [file.within(rule) for _, rule in found]
        if not file.path:
            self.outline += _outline(lines, blocks, found)
        return imports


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


def _sections(blocks: list[Block], first: Section | None) -> Iterator[_Part]:
    section = first if all(block.kind != "heading" for block in blocks) else None
    heading = Block("heading", 0, 0, "")
    body: list[Block] = []
    for block in blocks:
        is_lead_in = block.kind == "paragraph" and ends_in_colon(block.text)
        if is_lead_in and section not in (None, "constraints") and _OPENS_BANS.match(block.text):
            yield section, heading, body  # Else its list would be goals, of the opposite sense.
            section, heading, body = "constraints", heading, []
        elif block.kind == "heading":
            is_deeper = section is not None and block.level > heading.level
            opened = section_of(block.text, bare=is_deeper)
            if opened or not is_deeper or _OPENS_BANS.match(block.text):
                yield section, heading, body
                section, heading, body = opened, block, []
                continue
        body.append(block)
    yield section, heading, body


def _take_imports(sections: list[_Part], importer: _File) -> Iterator[tuple[int, _File]]:
    """A block that only imports is no rule itself, and is taken out."""
    for section, heading, body in sections:
        imports = [(block, imported_paths(block.text, importer.path)) for block in body]
        kept = [block for block, paths in imports if not (paths and _only_imports(block))]
        body[:] = kept or [heading] * bool(body)  # With no body, the heading would be a rule.
        for block, paths in imports:
            scope = replace(importer.within(Constraint.of(block.text)), text="")
            for path in paths:
                yield block.first, _File(path, None if kept else section, scope)


def _only_imports(block: Block) -> bool:
    rest = IMPORT.sub(lambda found: "" if found[1] else found[0], Constraint.of(block.text).text)
    return not any(map(str.isalnum, rest))


def _outside(sections: list[_Part], problems: list[Problem]) -> Iterator[tuple[Block, Constraint]]:
    """The rules outside the known sections.

    Each rule keeps its headings, since a list under "Never" means its opposite without them.
    """
    is_whole = not any(section for section, _, _ in sections)
    above: list[Block] = []
    for index, (section, heading, body) in enumerate(sections):
        above = [outer for outer in above[-6:] if outer.level < heading.level]
        if section:
            continue
        has_parts = index + 1 < len(sections) and sections[index + 1][1].level > heading.level
        is_sentence = len(heading.text.split()) >= _FEWEST_WORDS_IN_A_RULE and heading.level > 1
        is_title, is_aside = _TITLE.match(heading.text), _ASIDE.fullmatch(heading.text)
        if is_sentence and not (body or has_parts or is_title):
            body = [heading._replace(kind="paragraph")]
        elif heading.text and not (is_title or _BARE_TITLE.fullmatch(heading.text)):
            above.append(heading)
        label = "".join(f"{h.text[:_MAX_HEADING_CHARACTERS].rstrip(':')}: " for h in above[-2:])
        for block, rule in _constraints(body, problems, skips_labels=False):
            is_background = is_aside or (is_title and block.kind == "paragraph")
            if is_whole or not is_background or _ORDER.search(str(rule)):
                yield block, replace(rule, text=label + rule.text)
            else:
                advice = (
                    "this reads as background, so is not enforced; a rule goes under Constraints"
                )
                problems.append(Problem(block.first, advice))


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


def _entries(body: list[Block], *, is_ranking: bool) -> tuple[list[str], list[Block]]:
    """A section's entries, and the paragraphs that stand beside them and lead into nothing."""
    prose = [block for block in body if block.kind == "paragraph"]
    used = {block: block.text for block in body if block.kind == "item"} or {
        block: block.text for block in prose if not is_ranking or _OUTRANKS.search(block.text)
    }
    remarks = [block for block in prose if block not in used and not ends_in_colon(block.text)]
    parts = (_OUTRANKS.split(text) if is_ranking else [text] for text in used.values())
    return [entry for ranks in parts for rank in ranks if (entry := rank.strip())], remarks


def _name(blocks: list[Block]) -> str:
    titles = (_TITLE.match(block.text) for block in blocks if block.kind == "heading")
    names = (title[1].strip("*_ ") for title in titles if title)
    return next(filter(None, names), "")[:_MAX_NAME_CHARACTERS]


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
