"""Putting the core's notes into a model's messages, for the proxy and the integrations alike."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

from instar_proto.internal.conversation import NOT_SENT
from instar_proto.internal.proxy import Entry, Note

M = TypeVar("M")


class MessageFormat(Protocol[M]):
    """How the messages of an API or a framework are read, and given a note."""

    def entry(self, message: M) -> Entry:
        """A message as the core sees it."""

    def noted(self, message: M, note: str) -> list[M]:
        """The message with the note in it or, if it is no user's, after it."""

    def exchange(self, reply: str, answer: str, after: M) -> list[M]:
        """A message of the agent's, and then one in the user's role."""

    def unsigned(self, message: M) -> M:
        """The message without any thinking that is bound to what came before it."""


class JsonMessages:
    """A `MessageFormat`, less `entry`, for messages that are JSON with `role` and `content`."""

    text_type: ClassVar[str] = "text"
    """The type of a text part in a user's message."""

    def noted(self, message: dict[str, Any], note: str) -> list[dict[str, Any]]:
        if message.get("role") != "user":
            return [message, {"role": "user", "content": note}]
        content = message.get("content") or ""
        if isinstance(content, str):
            return [{**message, "content": f"{content}\n\n{note}"}]
        return [{**message, "content": [*content, {"type": self.text_type, "text": note}]}]

    def exchange(self, reply: str, answer: str, after: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"role": "assistant", "content": reply}, {"role": "user", "content": answer}]

    def unsigned(self, message: dict[str, Any]) -> dict[str, Any]:
        return message


def with_notes(
    form: MessageFormat[M], messages: Sequence[M], notes: Iterable[Note], lost_before: int
) -> list[M]:
    """The messages as the model is to see them. Those before `lost_before` lose their thinking."""
    groups = [[form.unsigned(m) if n < lost_before else m] for n, m in enumerate(messages)]
    for note in notes:
        group = groups[note.place]
        if note.is_feedback:
            group += form.exchange(NOT_SENT, note.text, group[-1])
        else:
            group[-1:] = form.noted(group[-1], note.text)
    return [message for group in groups for message in group]
