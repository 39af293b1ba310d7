"""`Instar`'s calls that take words back, and that show a person what there is to forget."""

from collections.abc import Sequence
from typing import Any

from instar_adapters.anyio import Driver
from instar_adapters.config import Config
from instar_proto import conversation
from instar_proto.conversation import ForgottenPerson
from instar_proto.errors import UsageError
from instar_proto.message import Author, Message, check_id, check_topic, checked_message


class ForgettingCalls:
    config: Config
    driver: Driver

    async def edited(
        self,
        topic: str | int,
        message_id: str | int,
        text: str,
        *,
        sender: str | int | None = None,
        author: Author = "user",
        replies_to: str | Message | None = None,
    ) -> None:
        """Give a message its new text, which is read in place of the old.

        The edit passes the permission gate, and undoes no later correction.

        Args:
            topic, message_id, author, replies_to: As they were for `receive`.
            text: The new text.
            sender: Who wrote it. With roles, an edit of an old message needs this.

        Raises:
            UsageError: An argument is not valid.
        """
        message = checked_message(message_id, author, text, sender, replies_to=replies_to)
        await self.driver.run(
            conversation.edited(self.driver.assembly, self.config, check_topic(topic), message)
        )

    async def deleted(self, topic: str | int, message_id: str | int) -> None:
        """Remove a message's words, evidence and promises, and any item that had no other.

        Args:
            topic, message_id: As they were for `receive`. An unknown message is no error.

        Raises:
            UsageError: An argument is not valid.
        """
        gone = check_id(message_id, "message_id")
        await self.driver.run(
            conversation.deleted(self.driver.assembly, self.config, check_topic(topic), gone)
        )

    async def forget(self, topic: str | int, ref_id: str | None = None) -> None:
        """Remove an item, or all that any area holds about a conversation, for good.

        Args:
            topic: The conversation. Its message ids stay, so that a redelivery revives nothing.
            ref_id: Only this item, of the topic or a scope that it writes to, with the sentences
                that it rests on and all that repeats it.

        Raises:
            NotFound: There is no such item.
        """
        assembly, name = self.driver.assembly, check_topic(topic)
        await self.driver.run(conversation.forget(assembly, self.config, name, ref_id))

    async def export_person(
        self, id: str | int, *, topics: Sequence[str | int] = ()
    ) -> dict[str, Any]:
        """All that is stored of one person, in every topic and area. It changes nothing.

        Args:
            id: What you passed as their `sender`.
            topics: Topics and scopes that are theirs alone, beside those that are known to be.

        Returns:
            Plain data, ready for `json.dumps`. Its `topics` is empty for an unknown id.

        Raises:
            UsageError: An argument is not valid.
        """
        person, own = check_id(id, "person"), _checked_topics(topics)
        return await self.driver.run(conversation.export_person(self.driver.assembly, person, own))

    async def forget_person(
        self, id: str | int, *, topics: Sequence[str | int] = ()
    ) -> ForgottenPerson:
        """Remove one person's words and id from every topic and area, for good.

        Args:
            id: What you passed as their `sender`.
            topics: Topics and scopes to remove whole, whoever else has written in them.

        Returns:
            The topics that went whole, and those that stay without them.

        Raises:
            UsageError: An argument is not valid. Nothing has been removed.
            StoreError: Some of it may be left. Call it again.
        """
        person, own = check_id(id, "person"), _checked_topics(topics)
        flow = conversation.forget_person(self.driver.assembly, self.config, person, own)
        return await self.driver.run(flow)


def _checked_topics(topics: Sequence[str | int]) -> frozenset[str]:
    if isinstance(topics, str | bytes) or not isinstance(topics, Sequence):
        raise UsageError('topics must be a list, such as ["customer:c1"]')
    return frozenset(map(check_topic, topics))
