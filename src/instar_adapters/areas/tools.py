"""`instar.tools`: the agent's tool calls, and those that wait for staff."""

from collections.abc import Iterable, Mapping
from typing import Any

from instar_adapters._agents import evidence_of
from instar_adapters._observability import observed
from instar_adapters.areas.base import Area
from instar_proto import conversation
from instar_proto.conversation import Action, ActionVerdict, TurnContext
from instar_proto.message import check_id, check_text, check_topic

__all__ = ["ToolsArea"]


class ToolsArea(Area):
    async def check_action(
        self,
        topic: str | int,
        name: str,
        arguments: Mapping[str, Any],
        *,
        sender: str | int | None = None,
        channel: str | None = None,
        external: bool | None = None,
        action: str | None = None,
        message: str | None = None,
        message_id: str | int | None = None,
        evidence: Iterable[object] = (),
    ) -> ActionVerdict:
        """Check a tool call against its sender's authority, the topic's decisions and the rules.

        If a model is needed and gives no verdict, a floor action or a call with a constraint in
        scope is stopped. Any other may run, and `checked` is false.

        Args:
            topic: The conversation.
            name: The tool.
            arguments: Its arguments: a JSON object of up to 64 KiB.
            sender: On whose behalf it would run.
            channel: Decides which rules are in scope. With none, it counts as external.
            external: Overrides what the channel's name implies.
            action: What the tool amounts to, if `[permissions.tools]` does not list it: `read`,
                `low-write`, `operational` or a floor action.
            message: What the agent is answering. By default, the topic's latest user message.
            message_id: That message's id.
            evidence: What the agent's earlier tools returned: texts, or JSON.

        Returns:
            The verdict, which is true only if the call may run. If not, give the agent its
            `feedback`.

        Raises:
            UsageError: An argument is not valid, or `arguments` is not JSON.
            TooLarge: `arguments` is past its limit.
        """
        turn = _context(topic, sender, message_id, channel, message)
        call = Action(name, arguments, action, external, tuple(evidence_of(evidence)))
        with observed("check_action", turn.topic) as noted:
            verdict = await self._driver.run(conversation.check_action(self._config, turn, call))
            noted |= {"outcome": verdict.outcome, "checked": verdict.checked}
        return verdict


def _context(
    topic: str | int,
    sender: str | int | None,
    message_id: str | int | None,
    channel: str | None,
    message: str | None,
) -> TurnContext:
    return TurnContext(
        check_topic(topic),
        None if sender is None else check_id(sender, "sender"),
        None if message_id is None else check_id(message_id, "message_id"),
        None if channel is None else check_id(channel, "channel"),
        None if message is None else check_text(message, "message"),
    )
