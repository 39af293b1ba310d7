"""`Instar`'s calls about one person."""

from collections.abc import Sequence
from typing import Any

from instar_adapters.anyio import Driver
from instar_adapters.config import Config
from instar_proto import conversation
from instar_proto.conversation import ForgottenPerson
from instar_proto.errors import UsageError
from instar_proto.message import check_id, check_topic


class PersonCalls:
    config: Config
    driver: Driver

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
