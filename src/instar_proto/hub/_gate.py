"""Is this a hub command? A command is consumed, so every doubt passes the message through."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.hub._conversation import Conversation
from instar_proto.hub._mentions import meant_by
from instar_proto.hub.settings import HubSettings
from instar_proto.questions.hub import (
    NOT_OFFERED,
    HubIntent,
    HubTurn,
    OfferedConversation,
    OfferedTopic,
)
from instar_proto.text import one_line, redact

MAX_MESSAGE_CHARACTERS = 2000
MAX_NAME_CHARACTERS = 200

_MAX_WAITING = 40

_SIGNAL = re.compile(
    r"""(?<![^\W_])(?:re|un)?(?:
        open|ti(?:e[ds]?|eing)(?![^\W_])|tying|bind|bound(?![^\W_])|link
      | attach|connect|mov(?:e[ds]?|ing)(?![^\W_])|merg|spin|spun|split|topic
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_FAILURES = {
    "no_door": "no-provider",
    "timeout": "timeout",
    "bad_output": "unparseable-output",
    None: "unparseable-output",
}


class HubDecision(Struct, frozen=True):
    """Only a command has an `intent`, and only a tie has a target."""

    source: Literal["prefilter-skip", "fail-open", "llm"]
    reason: str
    confidence: float = 0
    intent: Literal["open", "tie"] | None = None
    target: OfferedTopic | None = None
    consume: bool = False
    thread_id: str | None = None
    """The waiting conversation that a command names. None is the latest."""


def skip_reason(
    settings: HubSettings,
    text: str,
    context: Sequence[HubTurn],
    waiting: Sequence[Conversation] | None = None,
) -> str | None:
    """Why a message is not worth a model call. This saves calls, and never says yes."""
    if settings.mode == "off":
        return "disabled"
    if not text.strip():
        return "empty-message"
    if len(text) > MAX_MESSAGE_CHARACTERS:
        return "message-too-long"
    if waiting is not None:
        return None if waiting else "nothing-waiting"
    texts = (text, *(turn.text for turn in _window(settings, context)))
    return None if any(_SIGNAL.search(each) for each in texts) else "no-hub-signal"


def decide(
    settings: HubSettings,
    text: str,
    context: Sequence[HubTurn],
    topics: Iterable[OfferedTopic],
    waiting: Sequence[Conversation] | None = None,
) -> Flow[HubDecision]:
    """Ask a model whether a message is a command.

    Args:
        settings: The mode and the limits.
        text: The message.
        context: The turns before it, oldest first.
        topics: Those that a conversation can be tied to.
        waiting: The conversations that wait, oldest first. If they are not known, a message with
            no word about opening or linking is skipped.

    Returns:
        The decision. A failure is one that consumes nothing.
    """
    if reason := skip_reason(settings, text, context, waiting):
        return HubDecision("prefilter-skip", reason)
    shown = (waiting or ())[-_MAX_WAITING:]
    choices = tuple(OfferedConversation(n, c.peer, c.subject) for n, c in enumerate(shown, 1))
    question = HubIntent(
        redact(text), _window(settings, context), _offered(settings, topics), choices
    )
    answer = yield from flow.ask(question)
    read = question.read(answer)
    if read is None:
        return HubDecision("fail-open", _FAILURES.get(answer.failure, "error"))
    target = next((topic for topic in question.topics if topic.id == read.target_topic_id), None)
    if read.intent is None:
        return HubDecision("llm", "not-a-command", read.confidence)
    if read.confidence < settings.min_confidence:
        return HubDecision("llm", "below-confidence", read.confidence)
    if read.intent == "tie" and target is None:
        return HubDecision("llm", "target-not-in-enum", read.confidence)
    picked = shown[read.conversation - 1] if read.conversation else None
    meant = meant_by(text, waiting or (), picked, target.name if target else "")
    if len(meant) > 1 or (shown and read.conversation == NOT_OFFERED):
        return HubDecision("llm", "unclear-conversation", read.confidence)
    reason, thread_id = f"command-{read.intent}", next(iter(meant), None)
    return HubDecision(
        "llm", reason, read.confidence, read.intent, target, settings.enforces, thread_id
    )


def _window(settings: HubSettings, context: Sequence[HubTurn]) -> tuple[HubTurn, ...]:
    last = context[max(0, len(context) - settings.max_turns) :]
    return tuple(HubTurn(t.from_user, one_line(t.text, settings.max_turn_chars)) for t in last)


def _offered(settings: HubSettings, topics: Iterable[OfferedTopic]) -> tuple[OfferedTopic, ...]:
    offered: dict[int, OfferedTopic] = {}
    for topic in topics:
        if len(offered) == settings.max_topics:
            break
        name = topic.name.strip()[:MAX_NAME_CHARACTERS] or f"topic {topic.id}"
        offered.setdefault(topic.id, OfferedTopic(topic.id, name))
    return tuple(offered.values())
