"""Plain text, in which a line that starts `User:` or `Assistant:` opens a message."""

import re
from collections.abc import Iterator

from instar_adapters.transcripts._transcript import ROLES, Speakers, Unnumbered, place, read_time
from instar_proto.errors import UsageError
from instar_proto.message import Message

_STAMP = r"[\[(][^\[\]()]{0,40}\d[^\[\]()]{0,40}[\])]"
_BARE_STAMP = r"\d{4}-\d\d-\d\d(?:[ T][\d:.]{4,15}(?:Z|[+-][\d:]{4,5})?)?"
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_TIME_OF_DAY = re.compile(r"[\d:]{1,8}(?:\s?[ap]m)?", re.IGNORECASE)


def read(text: str, speakers: Speakers) -> list[Message]:
    names = "|".join(re.escape(name) for name in (*ROLES, *speakers.agent_names))
    label = re.compile(
        rf"[\s#*_\ufeff]{{0,12}}(?:(?P<before>{_STAMP}|{_BARE_STAMP})[\s*_-]{{0,5}})?"
        rf"(?P<name>{names})[\s*_]{{0,4}}(?P<after>{_STAMP})?[*_]{{0,2}}[:：](?:\*\*|__)?",
        re.IGNORECASE,
    )
    lines = re.split(r"\r\n?|\n", _COLOUR.sub("", text))
    starts = [(n, found) for n in _outside_code(lines) if (found := label.match(lines[n]))]
    if not starts and text.strip():
        raise UsageError(
            "no chat in it: expected JSON messages, a Telegram or Slack export,"
            " or lines that start with User: and Assistant:"
        )
    chat = Unnumbered()
    ends = [number for number, _ in starts[1:]] + [len(lines)]
    for (number, found), end in zip(starts, ends, strict=False):
        with place(f"line {number + 1}"):
            name = found["name"]
            author = ROLES.get(name.lower())
            if name.lower() in map(str.lower, speakers.agent_names) or author == "user":
                author = speakers.author([name], author or "agent")
            said = "\n".join([lines[number][found.end() :], *lines[number + 1 : end]])
            stamp = (found["before"] or found["after"] or "").strip("[]() ")
            at = None if _TIME_OF_DAY.fullmatch(stamp) else read_time(stamp)
            if author in ("user", "agent") and said.strip():
                chat.add(author, said, None, at)
    if chat.messages and all(message.author == "agent" for message in chat.messages):
        # Lines with a person's name would pass for more of the agent's message.
        raise UsageError("only the agent speaks in it; start each of the user's turns with User:")
    return chat.messages


def _outside_code(lines: list[str]) -> Iterator[int]:
    """The numbers of the lines that no closed fence holds: a pasted log's `User:` is no turn."""
    fences = [number for number, line in enumerate(lines) if line.count("```") % 2]
    position = 0
    for opening, closing in zip(fences[::2], fences[1::2], strict=False):
        yield from range(position, opening + 1)
        position = closing + 1
    yield from range(position, len(lines))
