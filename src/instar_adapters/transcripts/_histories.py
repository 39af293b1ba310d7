"""The Markdown histories that Aider and SpecStory keep of a chat with a coding agent."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, groupby

from instar_adapters.transcripts._export import Transcript
from instar_adapters.transcripts._reading import Chat, Format, Reading, without_elements
from instar_adapters.transcripts._text import fenced_lines, lines
from instar_proto.message import Author


def _quoted_labels(
    text: bytes, is_label: Callable[[str], object], *, after: str = "", stop: str = "\n"
) -> set[int]:
    """The numbers of the lines that look like a turn's label, but that a code fence holds.

    An answer that was stopped leaves its fence open, and then no later turn has a closing mark
    left over. A true label follows the line `after`, and `stop` opens a line of a stopped turn.
    """
    quoted: set[int] = set()
    if b"```" not in text and b"~~~" not in text:
        return quoted
    inside: list[int] | None = None  # The labels since a fence opened, while it may yet close.
    marks, last, previous, is_stopped = 0, "", "", False
    for number, line in enumerate(chain(lines(text), [None])):
        if line is not None and not is_label(line):
            is_stopped |= line.startswith(stop)
            if (line.count("```") % 2 or line.startswith("~~~")) and not line.startswith("> "):
                marks, last = marks + 1, line
        elif line and marks % 2 and after and previous != after:
            quoted.add(number)
        else:
            if is_stopped:
                inside = None
            elif marks % 2 and inside and not last.strip("`~ \t"):
                quoted.update(inside)
                inside = None
            elif marks % 2:
                inside = []
            if inside is not None:
                inside.append(number)
            marks, is_stopped = 0, False
        previous = (line or "").strip() or previous
    return quoted


# Aider
#
# In `.aider.chat.history.md`, `####` marks the user's lines, and `>` the program's.


_SESSION_START = re.compile(rb"(?<![^\r\n])# aider chat started at ([^\r\n]{0,40})", re.IGNORECASE)
_USERS_LINE = re.compile(r"####(?:\s|$)")
_PROGRAMS_LINE = re.compile(r">(?:\s|$)")
_COMMAND = re.compile(r"/([a-z-]+)(?:\s+|$)|!")
_PROMPT_COMMANDS = ("code", "ask", "architect", "context")


def _is_aider(head: bytes) -> bool:
    filled = [line for line in lines(head[:2000]) if line.strip()]
    return any(_SESSION_START.match(line.encode()) for line in filled[:4])


def _read_aider(text: bytes, reading: Reading) -> Iterator[Transcript]:
    # Two spaces end a user's line and not the agent's heading, unless an editor trimmed them.
    is_untrimmed = any(line.startswith("#### ") and line.endswith("  ") for line in lines(text))
    starts = list(_SESSION_START.finditer(text))
    ends = [start.start() for start in starts[1:]] + [len(text)]
    for start, end in zip(starts, ends, strict=False):
        chat, time = Chat(reading), start[1].decode(errors="ignore").strip()
        _read_aider_session(text[start.end() : end], is_untrimmed, time, chat, reading)
        yield chat.transcript(f"aider-{time}", f"Aider session of {time}")


def _writers(text: bytes, is_untrimmed: bool) -> Iterator[tuple[str, str]]:
    """Each line, and who wrote it."""

    def looks_typed(line: str) -> bool:
        return bool(_USERS_LINE.match(line)) and (line[-2:].isspace() or not is_untrimmed)

    quoted = _quoted_labels(text, looks_typed, stop="> ^C")
    numbered = enumerate(lines(text))
    for is_typed, run in groupby(numbered, lambda n: looks_typed(n[1]) and n[0] not in quoted):
        for line, is_fenced in fenced_lines("\n".join(line for _, line in run).encode()):
            is_programs = _PROGRAMS_LINE.match(line) and not is_fenced
            yield line, "user" if is_typed else "program" if is_programs else "agent"


def _read_aider_session(
    text: bytes, is_untrimmed: bool, time: str, chat: Chat, reading: Reading
) -> None:
    commanded = None  # `/code text` is logged again as `text`.
    for who, run in groupby(_writers(text, is_untrimmed), lambda written: written[1]):
        if who == "program":
            reading.skip("program output")
        elif who == "agent":
            if answer := "\n".join(line for line, _ in run).strip():
                chat.say("agent", answer, time)
                commanded = None
        else:
            said = "\n".join(line[5:].rstrip() for line, _ in run).strip()
            if command := _COMMAND.match(said):
                said = said[command.end() :] if command[1] in _PROMPT_COMMANDS else ""
                # The second logging may follow with no empty line between.
                said = said.removesuffix(f"\n{said[: len(said) // 2]}")
            if said in ("", "<blank>") or (said == commanded and not command):
                reading.skip("command")
            else:
                chat.say("user", said, time)
            commanded = said if command else None


AIDER = Format("Aider", _is_aider, _read_aider)


# SpecStory


_MARK = re.compile(r"\s*<!--\s*Generated by SpecStory", re.IGNORECASE)
_LABEL = re.compile(r"\s*+_\*\*(user|assistant|agent)\b(.{0,200})\*\*_\s*+", re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?(?:Z|[+-]\d\d:?\d\d)?")
_TITLE = re.compile(r"# (.{1,300}?)(?: \(\d{4}-[^()]{0,30}\))?\s*")
_NOT_SPEECH = re.compile(r"(?<!`)<(think|tool-use)[\s>]")
_TOOL_TAG = re.compile(rb"(?<![^\r\n])<tool-use[\s>]|(?<!`)</tool-use>(?=[ \t]*+(?:[\r\n]|\Z))")


def _is_specstory(head: bytes) -> bool:
    filled = [line for line in lines(head[:2000]) if line.strip()]
    return any(map(_MARK.match, filled[:20])) or any(map(_LABEL.fullmatch, filled[:4]))


def _read_specstory(text: bytes, reading: Reading) -> Iterator[Transcript]:
    chat, turns = Chat(reading), _turns(_without_tool_calls(text, reading))
    _, preamble = next(turns)
    title = next((found[1] for line in preamble if (found := _TITLE.fullmatch(line))), None)
    started = _TIME.search("\n".join(preamble))
    seen: set[str] = set()
    is_in_call = False
    for label, body in turns:
        assert label is not None
        said = "\n".join(body).strip()
        # A tool that read this very file, and was cut short, gives earlier turns again.
        opening = label[0].strip() + ("" if _TIME.search(label[2]) else said.split("\n")[0][:30])
        if is_in_call and opening in seen:
            reading.skip("tool call")
            continue
        seen.add(opening)
        is_in_call = label[1].lower() != "user" and _ends_in_a_call(said)
        notes = label[2].lower()
        if "sidechain" in notes or "<synthetic>" in notes:
            reading.skip("subagent message" if "sidechain" in notes else "error text")
            continue
        if _NOT_SPEECH.search(said) and label[1].lower() != "user":
            reading.skip("thinking or tool call")
            said = without_elements(said, _NOT_SPEECH)
        time = _TIME.search(label[2]) or (None if chat.messages else started)
        author: Author = "user" if label[1].lower() == "user" else "agent"
        chat.say(author, "\n\n".join(_blocks(said, reading)), time and time[0])
    yield chat.transcript(title=title)


def _turns(text: bytes) -> Iterator[tuple[re.Match[str] | None, list[str]]]:
    """Each label with the lines under it, after those that come before any label."""
    label: re.Match[str] | None = None
    body: list[str] = []
    quoted = _quoted_labels(text, _LABEL.fullmatch, after="---")
    for number, line in enumerate(lines(text)):
        if (found := _LABEL.fullmatch(line)) and number not in quoted:
            yield label, body
            label, body = found, []
        else:
            body.append(line)
    yield label, body


def _without_tool_calls(text: bytes, reading: Reading) -> bytes:
    """The text without its tool calls.

    A call's output may quote any part of a history, with labels and other calls in it.
    """
    opened: list[int] = []
    calls: list[tuple[int, int]] = []
    for tag in _TOOL_TAG.finditer(text):
        if not tag[0].startswith(b"</"):
            opened.append(tag.start())
        elif opened or (calls and text[tag.start() - 1] in b"\r\n"):
            # With none open, the last call was closed too early by what it quoted.
            start = opened.pop() if opened else calls[-1][0]
            while calls and calls[-1][0] >= start:
                calls.pop()
            calls.append((start, tag.end()))
    kept, position = [], 0
    for start, end in calls:
        reading.skip("tool call")
        kept.append(text[position:start])
        position = end
    return b"".join([*kept, text[position:]])


def _ends_in_a_call(said: str) -> bool:
    is_fenced = "Tool use:" in said and said.count("```") % 2 == 1
    return is_fenced or "<tool-use" in said or said.count("<details") > said.count("</details")


def _blocks(turn: str, reading: Reading) -> Iterator[str]:
    """The parts of a turn between its rules, without those that are tool calls."""
    runs = groupby(
        fenced_lines(turn.encode()), lambda marked: marked[0].strip() == "---" and not marked[1]
    )
    for is_rule, run in runs:
        block = "" if is_rule else "\n".join(line for line, _ in run).strip()
        if block.startswith("Tool use:"):
            reading.skip("tool call")
        elif block:
            yield block


SPECSTORY = Format("SpecStory", _is_specstory, _read_specstory)
