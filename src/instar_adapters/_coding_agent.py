"""A coding agent's hook events: which topic one is about, what it says, and what we answer."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, Literal

from instar_proto.injected import typed_text
from instar_proto.message import Message, checked_message
from instar_proto.questions.offline import is_bare_answer
from instar_proto.text import block, well_formed

MAX_OUTPUT_CHARACTERS = 9_900
BRIEFED_EVENTS = ("SessionStart", "UserPromptSubmit")
ID_PREFIX = "hook-"
CHANNEL = "cli"
"""An internal one: the reader is the developer, and nothing is queued to be sent later."""

_MAX_REASON_CHARACTERS = 4000
_SLASH_COMMAND = re.compile(r"\A\s*+/([\w:-]+)\s")
_NOT_TYPED = re.compile(r"\s*(?:<[\w-]+[\s>]|/[\w:-]+(?:\s|$))")
_PERSONS_SOURCES = (None, "user", "startup", "resume", "clear", "compact", "fork")
"""The last five say how a session began, and nothing of who wrote a prompt."""
_ITEM = re.compile(r"\s|[-*] |\d+\. ")
_CUT = "  (more not shown)"


def project_topic(folder: Path) -> str:
    """One topic for a whole repository, named after its top folder and a digest of its path."""
    folder = folder.resolve()
    top = next((f for f in (folder, *folder.parents) if (f / ".git").exists()), folder)
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", top.name).strip("-")[:60] or "project"
    return f"{name}-{sha256(bytes(top)).hexdigest()[:8]}"


def position_of(event: Mapping[str, Any]) -> int:
    """How far the session has come: its transcript's size, or 0 if there is none."""
    try:
        return Path(event["transcript_path"]).stat().st_size
    except (KeyError, TypeError, ValueError, OSError):
        return 0


def message_in(
    event: Mapping[str, Any], sender: str | None = None, position: int = 0
) -> Message | None:
    """What the user or the agent said, if anything.

    A prompt has no author. One that shows signs of a program (a `source` other than the user, a
    subagent's, a tagged notification, a bare slash command) is left out. One with no `source` may
    be a scheduled one, so it counts once in a session, unless it is only a yes or no. All else is
    new at each `position`.
    """
    is_prompt = event["hook_event_name"] == "UserPromptSubmit"
    text = event.get("prompt" if is_prompt else "last_assistant_message")
    if not text or event.get("agent_id"):
        return None
    if is_prompt:
        text = typed_text(
            _SLASH_COMMAND.sub(r"<command-name>\1</command-name><command-args>", text)
        )
        if not text or event.get("source") not in _PERSONS_SOURCES or _NOT_TYPED.match(text):
            return None
    identity = [event.get("session_id"), is_prompt, text]
    if position and (not is_prompt or event.get("source") == "user" or is_bare_answer(text)):
        identity.append(position)
    message_id = f"{ID_PREFIX}{sha256(json.dumps(identity).encode()).hexdigest()[:24]}"
    if is_prompt:
        return checked_message(message_id, "user", text, sender)
    return checked_message(message_id, "agent", text)


def subject(prompt: str) -> str:
    """What a briefing should be about: a prompt, without the middle of a long paste."""
    return well_formed(prompt if len(prompt) <= 8000 else f"{prompt[:4000]}\n{prompt[-4000:]}")


def output(event_name: str, briefing: str) -> str:
    """The hook's JSON, with the briefing cut so that all of it is under the agent's limit."""
    answer = {"hookEventName": event_name, "additionalContext": ""}
    room = MAX_OUTPUT_CHARACTERS - len(json.dumps({"hookSpecificOutput": answer}))
    answer["additionalContext"] = _fit(briefing, room)
    return json.dumps({"hookSpecificOutput": answer}, ensure_ascii=False)


def _fit(text: str, room: int) -> str:
    """Take items off the end of the longest list, so that each section keeps its first ones."""
    runs = [list(run) for _, run in groupby(_fewer_quotes(text, room), key=_is_cuttable)]
    sizes = {n: sum(map(_size, run)) for n, run in enumerate(runs) if _is_cuttable(run[0])}
    excess = sum(_size(line) for run in runs for line in run) - room
    cut: set[int] = set()
    while excess > 0 and any(sizes.values()):
        longest = max(sizes, key=sizes.__getitem__)
        freed = _size(runs[longest].pop())
        sizes[longest] -= freed
        excess -= freed - (0 if longest in cut else _size(_CUT))
        cut.add(longest)
    lines = [line for n, run in enumerate(runs) for line in (*run, *[_CUT] * (n in cut))]
    return "\n".join(lines) if excess <= 0 else text[: room // 6]


def _fewer_quotes(text: str, room: int) -> list[str]:
    """Its lines. Earlier messages give way before any rule or item does, the oldest first."""
    lines = text.split("\n")
    excess = sum(map(_size, lines)) - room
    at = next((n for n, line in enumerate(lines) if line.startswith("EARLIER MESSAGES (")), None)
    if at is not None:
        quotes = list(takewhile(_ITEM.match, lines[at + 1 :]))
        end = at + 1 + len(quotes)
        while quotes and excess > 0:
            excess -= _size(quotes.pop(0))
        lines[at:end] = [lines[at], *quotes] if quotes else []
    return lines


def _is_cuttable(line: str) -> bool:
    return bool(_ITEM.match(line)) or len(line) > 200


def _size(line: str) -> int:
    """In UTF-16 units, as JavaScript counts, once escaped. The quotes stand for its line break."""
    return len(json.dumps(line, ensure_ascii=False).encode("utf-16-le")) // 2


def is_chosen(tool: str, pattern: str) -> bool:
    return pattern == "*" or re.fullmatch(pattern, tool) is not None


def answer_to_review(event: Mapping[str, Any]) -> str | None:
    """The agent's last message, unless a hook has sent it back once already in this turn."""
    text = event.get("last_assistant_message")
    if event.get("stop_hook_active") or not isinstance(text, str) or not text.strip():
        return None
    return well_formed(text)


def stop_output(review: Mapping[str, Any]) -> str | None:
    """Only a broken rule or a contradiction is worth another turn. `review` is as over HTTP."""
    is_wrong = review["outcome"] == "block" or review["arc"]["goesAgainst"]
    if not (review["redraft"] and is_wrong):
        return None
    lines = [
        "The user has seen your last message, and a review found this in it. Put it right.",
        *(f"- {line}" for line in review["feedback"][:_MAX_REASON_CHARACTERS].splitlines()),
    ]
    return json.dumps({"decision": "block", "reason": block("REVIEW FEEDBACK", lines)})


def tool_output(verdict: Mapping[str, Any]) -> str | None:
    """Nothing for a call that passes: `allow` would skip the user's own permission prompt."""
    if verdict["allowed"] is True:
        return None
    if verdict["outcome"] == "unchecked":
        return unchecked_output()
    return _permission("deny", verdict["feedback"][:_MAX_REASON_CHARACTERS])


def unchecked_output() -> str:
    return _permission("ask", "instar-proto could not check this call against the rules.")


def _permission(decision: Literal["deny", "ask"], reason: str) -> str:
    answer = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}})
