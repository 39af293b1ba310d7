"""`instar.tools`: the agent's tool calls, and those that wait for staff."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from instar_adapters._area import Area, Wiring
from instar_adapters._arguments import (
    Cursor,
    Id,
    PageSize,
    Scopes,
    TopicId,
    evidence_of,
    optional_text,
    optional_topic,
)
from instar_adapters._observability import observed
from instar_adapters._tools import Toolbox
from instar_adapters._turn import CURRENT_TURN, within
from instar_proto import conversation, flow
from instar_proto.conversation import ActionVerdict, TurnContext, WaitingCall
from instar_proto.internal.conversation import (
    CALL_LOG,
    Action,
    CallEntry,
    approve_call,
    refuse_call,
    waiting_calls,
)
from instar_proto.machine import Logged
from instar_proto.message import check_id, check_topic, optional_id, scopes_for


class ToolsArea(Area):
    """The check before a tool call, and the calls that wait for a person."""

    def __init__(self, wiring: Wiring, toolbox: Toolbox) -> None:
        super().__init__(wiring)
        self._toolbox = toolbox

    @property
    def wrapped(self) -> dict[str, str | None]:
        """The name of each function that `Instar.tool` has wrapped here, and its `action`."""
        return {name: tool.action for name, tool in self._toolbox.tools.items()}

    @property
    def current(self) -> TurnContext | None:
        """The turn that the caller is in. A tool learns from it whose call it is running."""
        turn = CURRENT_TURN.get()
        return turn.context if turn and turn.is_open else None

    async def check_action(
        self,
        topic: TopicId | int,
        name: str,
        arguments: Mapping[str, Any],
        *,
        sender: Id | int | None = None,
        channel: Id | None = None,
        external: bool | None = None,
        action: str | None = None,
        message: str | None = None,
        message_id: Id | int | None = None,
        evidence: Iterable[object] = (),
        scopes: Scopes | None = None,
        description: str = "",
    ) -> ActionVerdict:
        """Check a tool call against its sender's authority, the topic's decisions and the rules.

        If a model is needed and gives no verdict, a floor action or a call with a constraint in
        scope is stopped. Any other may run, and `checked` is false.

        Args:
            topic: The conversation.
            name: The tool.
            arguments: Its arguments: a JSON object of up to 64 KiB.
            sender: On whose behalf it would run.
            channel: Decides which rules apply. By default the message's, if that is external.
            external: Overrides what the channel's name implies.
            action: What the tool amounts to, if `[permissions.tools]` does not list it: `read`,
                `low-write`, `operational` or a floor action.
            message: What the agent is answering. By default, the topic's latest user message.
            message_id: That message's id.
            evidence: What the agent's earlier tools returned: texts, or JSON.
            scopes: Topics that outlive this one, whose items it is checked against too.
            description: What the tool does, for the models that judge the call.

        Returns:
            The verdict, which is true only if the call may run. If not, give the agent its
            `feedback`.

        Raises:
            UsageError: An argument is not valid, or `arguments` is not JSON.
            TooLarge: `arguments` is past its limit.
        """
        turn = _context(topic, sender, message_id, channel, message)
        turn = replace(turn, scopes=scopes_for(topic, scopes))
        call = Action(name, arguments, action, external, tuple(evidence_of(evidence)))
        call = replace(call, description=description)
        with observed("check_action", turn.topic) as noted:
            check = conversation.check_action(self._driver.assembly, self._config, turn, call)
            verdict = await self._driver.run(check)
            noted |= {"outcome": verdict.outcome, "checked": verdict.checked}
        return verdict

    @contextmanager
    def turn(
        self,
        topic: TopicId | int,
        *,
        sender: Id | int | None,
        message_id: Id | int | None = None,
        channel: Id | None = None,
        message: str | None = None,
        attempt_id: str | None = None,
        scopes: Scopes | None = None,
    ) -> Iterator[TurnContext]:
        """Say for whom the tools inside this `with` block run. `Instar.reply` does this itself.

        Args:
            topic: The conversation.
            sender: Whose authority the calls have: the platform's id, never a model's word.
            message_id: The message being answered, for which each call runs once. Without it,
                a call runs once in this block.
            channel: Decides which rules are in scope.
            message: The message's text, for the reviewer. By default, what the topic has.
            attempt_id: Blocks with the same one are one draft. By default each is a redraft of
                those before it for the same message.
            scopes: Topics that outlive this one, whose items the calls are checked against too.

        Raises:
            UsageError: An argument is not valid.
        """
        attempt = check_id(attempt_id or self._driver.assembly.new_id(), "attempt_id")
        context = replace(_context(topic, sender, message_id, channel, message), attempt_id=attempt)
        context = replace(context, scopes=scopes_for(topic, scopes))
        with within(context, {}):
            yield context

    async def waiting(self, topic: TopicId | int | None = None) -> list[WaitingCall]:
        """List the calls that are held, approved but not yet run, or in doubt; oldest first.

        Args:
            topic: Only this topic's. By default, those of all.

        Returns:
            Each with its `id`, `state`, `tool`, `arguments`, `topic_id`, `sender` and
            `warnings`. One for which something has changed is checked again first.
        """
        return await self._driver.run(waiting_calls(self._config, optional_topic(topic)))

    async def approve(
        self, call_id: Id, *, by: Id | None = None, override: Id | None = None
    ) -> None:
        """Have a held call run, in any process that has its tool. Its result comes as a notice.

        Args:
            call_id: As `waiting` gives it.
            by: Who approves, for the history. The caller vouches for them.
            override: The id of the call's warnings, as it was listed, to have it run despite them.

        Raises:
            NotFound: There is no such call.
            StateError: It is not held, or its last check gave a warning that is not overridden.
        """
        await self._driver.run(approve_call(call_id, by=by, override=override))

    async def refuse(self, call_id: Id, *, by: Id | None = None, reason: str = "") -> None:
        """See that a waiting call never runs, or dismiss one that has failed or is in doubt.

        Args:
            call_id: As `waiting` gives it.
            by: Who refuses, for the history.
            reason: For the history and the agent, up to 500 characters.

        Raises:
            NotFound: There is no such call.
            StateError: It has started or ended.
        """
        await self._driver.run(refuse_call(call_id, by=by, reason=reason))

    async def history(
        self,
        topic: TopicId | int | None = None,
        *,
        limit: PageSize = 100,
        before: Cursor | None = None,
    ) -> list[Logged[CallEntry]]:
        """The newest checks that did not simply pass, and what became of calls; oldest first.

        Args:
            topic: Only this one's.
            limit: The most rows.
            before: A row's `seq`, for the page before it.
        """
        name = optional_topic(topic)
        return await self._driver.run(flow.entries(CALL_LOG, limit, before=before, topic=name))


def _context(
    topic: TopicId | int,
    sender: Id | int | None,
    message_id: Id | int | None,
    channel: Id | None,
    message: str | None,
) -> TurnContext:
    return TurnContext(
        check_topic(topic),
        optional_id(sender, "sender"),
        optional_id(message_id, "message_id"),
        optional_id(channel, "channel"),
        optional_text(message, "message"),
    )
