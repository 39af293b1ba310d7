"""What a hook's event says: its topic, who said what, and how far its session has come."""

import json
import os
import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from instar_adapters.coding_agents._agents import CLAUDE_CODE, GEMINI, Event
from instar_proto.injected import typed_text
from instar_proto.message import MAX_TEXT_CHARACTERS, Message, checked_message
from instar_proto.questions.offline import is_bare_answer
from instar_proto.text import digest, well_formed

ID_PREFIX = "hook-"

# A name with a verb after it is a path or a route, of which the user says something.
_SLASH_COMMAND = re.compile(
    r"\s*+/([\w:-]++)(?:\s++|\Z)"
    r"(?!(?:is|are|was|has|must|should|can|may|needs|stays|returns|and)(?:n?['’]t|not)?\b)"
)
# Programs name their elements as no HTML tag or component is named, and put all inside them.
_PROGRAMS_ELEMENT = re.compile(r"<(?!paste)([a-z]++[-_][\w-]++)[\s>].*</\1>", re.DOTALL)
_PERSONS_SOURCES = (None, "user", "startup", "resume", "clear", "compact", "fork")
"""The last five say how a session began, and nothing of who wrote a prompt."""
_NO_ANSWER = "[no response text]"


def project_topic(folder: Path) -> str:
    """One topic for a whole repository, named after its top folder and a digest of its path."""
    top = repository_of(folder.resolve()) or folder.resolve()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", top.name).strip("-")[:60] or "project"
    return f"{name}-{sha256(bytes(top)).hexdigest()[:8]}"


def repository_of(folder: Path) -> Path | None:
    return next((f for f in (folder, *folder.parents) if (f / ".git").exists()), None)


def id_prefix(event: Event) -> str:
    """What the ids of the session's messages start with."""
    return f"{ID_PREFIX}{digest(json.dumps(event.fields.get('session_id')))[:8]}-"


def message_in(event: Event, sender: str | None = None) -> Message | None:
    """What the user or the agent said, if anything.

    Claude Code's prompt with no `source` may be a scheduled one, so it counts once in a session,
    unless it is only a yes or no. All else is new in each turn.
    """
    is_prompt, fields = event.moment == "prompt", event.fields
    text = _typed(event) if is_prompt else answer_in(event)
    if not text or fields.get("agent_id"):
        return None
    text = _ends(text, MAX_TEXT_CHARACTERS - 1)
    may_be_scheduled = is_prompt and event.agent is CLAUDE_CODE and fields.get("source") != "user"
    turn = None if may_be_scheduled and not is_bare_answer(text) else _turn(event)
    message_id = id_prefix(event) + digest(json.dumps([is_prompt, text, turn]))
    if is_prompt:
        return checked_message(message_id, "user", text, sender)
    return checked_message(message_id, "agent", text)


def answer_in(event: Event) -> str:
    text = event.fields.get("last_assistant_message") or event.fields.get("prompt_response")
    is_answer = event.moment == "stop" and isinstance(text, str) and text != _NO_ANSWER
    return well_formed(str(text)).strip() if is_answer else ""


def subject(event: Event) -> str | None:
    """What a briefing should be about: a prompt or a task, without the middle of a long paste."""
    text = (event.fields["tool_input"] if event.delegates else event.fields).get("prompt")
    return well_formed(_ends(text, 8000)) if isinstance(text, str) else None


def compactions(event: Event) -> int:
    """How often a Gemini CLI session was compacted, which only its transcript shows."""
    path = event.agent is GEMINI and event.fields.get("transcript_path")
    if isinstance(path, str):
        with suppress(ValueError, OSError), Path(path).open("rb") as lines:
            return sum(b"<state_snapshot>" in line for line in lines)
    return 0


def _ends(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n{text[-(most // 2) :]}"


def _typed(event: Event) -> str:
    text = event.fields.get("prompt")
    if not isinstance(text, str) or event.fields.get("source") not in _PERSONS_SOURCES:
        return ""
    # The other agents have run or expanded a command by now.
    command = event.agent is CLAUDE_CODE and _SLASH_COMMAND.match(text)
    if command and not os.path.lexists(f"/{command[1]}"):
        text = f"<command-name>{command[1]}</command-name><command-args>{text[command.end() :]}"
    text = typed_text(text)
    return "" if _PROGRAMS_ELEMENT.fullmatch(text) else text


def _turn(event: Event) -> object:
    """What tells this turn from others: the agent's id for it, or else the transcript's size."""
    for name in ("prompt_id", "turn_id", "timestamp"):
        if event.fields.get(name):
            return event.fields[name]
    try:
        return Path(event.fields["transcript_path"]).stat().st_size
    except (KeyError, TypeError, ValueError, OSError):
        return None
