"""Whether a message is a hub command, and about which conversation. Doubt passes it through."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.hub.events import Conversation
from instar_proto.hub.settings import HubSettings
from instar_proto.questions.hub import (
    NOT_OFFERED,
    HubIntent,
    HubTurn,
    OfferedConversation,
    OfferedTopic,
)
from instar_proto.text import comparable, one_line, redact

# The conversation that a command is about
#
# The model's pick is checked against the message's words.


_WORD = re.compile(r"[^\W_]{3,}")
_COMMAND_WORDS = frozenset(
    _WORD.findall(
        "the this that one and for with from into about its own new now yes you can could please"
        " thanks open tie link bind move topic thread chat conversation agent bot"
    )
)


def meant_by(
    text: str, waiting: Sequence[Conversation], picked: Conversation | None, target: str
) -> set[str]:
    """The thread ids that a command may mean. None stands for the latest, and several for doubt.

    `target` is the name of the topic to tie to, whose words name no conversation.
    """
    if len(waiting) < 2:
        return {each.thread_id for each in waiting}
    said = set(Counter(_listed(text)) - Counter(_listed(target)))
    named = [each for each in waiting if _is_named(each, said)]
    if picked and (picked in named or not named):
        return {picked.thread_id}
    if named:
        return {each.thread_id for each in (*named, picked) if each}
    # A word from an older one's subject is no choice of it, but it is a doubt about the latest.
    said -= _words(f"{waiting[-1].peer} {waiting[-1].subject}")
    hinted = [each for each in waiting if said & _words(f"{each.peer} {each.subject}")]
    return {each.thread_id for each in (*hinted, waiting[-1])} if hinted else set()


def _is_named(conversation: Conversation, said: set[str]) -> bool:
    names = (_words(conversation.subject), _words(conversation.peer))
    return any(name and name <= said for name in names)


def _words(text: str) -> set[str]:
    return set(_listed(text))


def _listed(text: str) -> list[str]:
    return [word for word in map(comparable, _WORD.findall(text)) if word not in _COMMAND_WORDS]


# The decision
#
# A command is consumed, so any doubt passes the message through.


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
    """Whether a message is a hub command.

    Only a command has an `intent`, and only a tie a target.
    """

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
