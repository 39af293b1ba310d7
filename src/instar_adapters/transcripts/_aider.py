"""Aider's `.aider.chat.history.md`: `####` marks the user's lines, and `>` the program's."""

import re
from collections.abc import Iterator
from itertools import groupby

from instar_adapters.transcripts._transcript import (
    Chat,
    Format,
    Reading,
    Transcript,
    fenced_lines,
    lines,
    quoted_labels,
)

_START = re.compile(rb"(?<![^\r\n])# aider chat started at ([^\r\n]{0,40})", re.IGNORECASE)
_USERS = re.compile(r"####(?:\s|$)")
_PROGRAMS = re.compile(r">(?:\s|$)")
_COMMAND = re.compile(r"/([a-z-]+)(?:\s+|$)|!")
_PROMPT_COMMANDS = ("code", "ask", "architect", "context")


def _is_history(head: bytes) -> bool:
    filled = [line for line in lines(head[:2000]) if line.strip()]
    return any(_START.match(line.encode()) for line in filled[:4])


def _read(text: bytes, reading: Reading) -> Iterator[Transcript]:
    # Two spaces end a user's line and not the agent's heading, unless an editor trimmed them.
    is_untrimmed = any(line.startswith("#### ") and line.endswith("  ") for line in lines(text))
    starts = list(_START.finditer(text))
    ends = [start.start() for start in starts[1:]] + [len(text)]
    for start, end in zip(starts, ends, strict=False):
        chat, time = Chat(reading), start[1].decode(errors="ignore").strip()
        _read_session(text[start.end() : end], is_untrimmed, time, chat, reading)
        yield chat.transcript(f"aider-{time}", f"Aider session of {time}")


def _writers(text: bytes, is_untrimmed: bool) -> Iterator[tuple[str, str]]:
    """Each line, and who wrote it."""

    def looks_typed(line: str) -> bool:
        return bool(_USERS.match(line)) and (line[-2:].isspace() or not is_untrimmed)

    quoted = quoted_labels(text, looks_typed, stop="> ^C")
    numbered = enumerate(lines(text))
    for is_typed, run in groupby(numbered, lambda n: looks_typed(n[1]) and n[0] not in quoted):
        for line, is_fenced in fenced_lines("\n".join(line for _, line in run).encode()):
            is_programs = _PROGRAMS.match(line) and not is_fenced
            yield line, "user" if is_typed else "program" if is_programs else "agent"


def _read_session(text: bytes, is_untrimmed: bool, time: str, chat: Chat, reading: Reading) -> None:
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


AIDER = Format("Aider", _is_history, _read)
