"""Is this a hub command? A command is consumed, so every doubt passes the message through."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from instar_proto import flow
from instar_proto.flow import Flow
from instar_proto.hub.settings import HubSettings
from instar_proto.questions.hub import HubIntent, HubTurn, OfferedTopic
from instar_proto.text import one_line

MAX_MESSAGE_CHARACTERS = 2000
MAX_NAME_CHARACTERS = 200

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


def skip_reason(settings: HubSettings, text: str, context: Sequence[HubTurn]) -> str | None:
    """Why a message is not worth a model call. This saves calls, and never says yes."""
    if settings.mode == "off":
        return "disabled"
    if not text.strip():
        return "empty-message"
    if len(text) > MAX_MESSAGE_CHARACTERS:
        return "message-too-long"
    texts = (text, *(turn.text for turn in _window(settings, context)))
    return None if any(_SIGNAL.search(each) for each in texts) else "no-hub-signal"


def decide(
    settings: HubSettings, text: str, context: Sequence[HubTurn], topics: Iterable[OfferedTopic]
) -> Flow[HubDecision]:
    if reason := skip_reason(settings, text, context):
        return HubDecision("prefilter-skip", reason)
    question = HubIntent(text, _window(settings, context), _offered(settings, topics))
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
    is_live = settings.mode == "live"
    return HubDecision(
        "llm", f"command-{read.intent}", read.confidence, read.intent, target, is_live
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
