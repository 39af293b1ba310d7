"""What the three integrations have in common."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from instar_adapters._observability import observed
from instar_adapters.instar import Instar
from instar_proto.conversation import Inbound, Review, TurnContext, _resent
from instar_proto.conversation._actions import Action, ActionVerdict, check_listed_tool
from instar_proto.conversation._drafts import Drafts
from instar_proto.conversation._results import Reported, note_reported
from instar_proto.message import check_id, check_topic, scopes_for


async def receive(instar: Instar, topic: str | int, text: str, **origin: Any) -> Inbound:
    inbound = await instar.receive(topic, text, **origin)
    await note_verdict(instar, topic, text, inbound)
    return inbound


async def note_verdict(instar: Instar, topic: str | int, text: str, inbound: Inbound) -> None:
    await instar.driver.run(_resent.note_verdict(check_topic(topic), text, deliver=inbound.deliver))


async def withheld(instar: Instar, topic: str | int, texts: Sequence[str]) -> set[str]:
    return await instar.driver.run(_resent.withheld(check_topic(topic), texts)) if texts else set()


async def refusal(
    instar: Instar, turn: TurnContext, tool: str, arguments: Any
) -> ActionVerdict | None:
    """By `[permissions.tools]`. Also for a wrapped tool's name: the framework may have it bare."""
    wrapped = instar.tools.wrapped
    call = Action(tool, arguments, wrapped.get(tool))
    check = check_listed_tool(instar.config, turn, call, is_checked_again=tool in wrapped)
    return await instar.driver.run(check)


def words_for_user(refused: ActionVerdict | None) -> str:
    permission = None if refused is None else refused.permission
    return "" if permission is None else permission.reply or ""


async def note_results(instar: Instar, turn: TurnContext, calls: Iterable[Reported]) -> None:
    """The record has those of wrapped tools already."""
    if bare := [call for call in calls if call.tool not in instar.tools.wrapped]:
        await instar.driver.run(note_reported(turn, bare))


def turn_of(instar: Instar, topic: str | int, text: str | None, **origin: Any) -> TurnContext:
    """That of a message's first draft."""
    sender, message_id, channel = (
        None if origin[name] is None else check_id(origin[name], name)
        for name in ("sender", "message_id", "channel")
    )
    turn = TurnContext(check_topic(topic), sender, message_id, channel, text)
    scopes = scopes_for(topic, origin["scopes"])
    return replace(turn, attempt_id=instar.driver.assembly.new_id(), scopes=scopes)


class Answer:
    """The core's `Drafts`, for a framework that calls its model itself."""

    def __init__(self, instar: Instar, turn: TurnContext, inbound: Inbound) -> None:
        self.drafts = Drafts(instar.driver.assembly, instar.config, turn, inbound)
        self._driver = instar.driver

    async def judge(self, text: str, *, is_last: bool | None = None) -> Review:
        with observed("review", self.drafts.turn.topic) as noted:
            review = await self._driver.run(self.drafts.judge(text, is_last=is_last))
            arc = review.arc
            noted |= {"outcome": review.outcome, "checked": arc.checked, "fired": arc.kind}
        return review

    async def sent(self, review: Review) -> None:
        await self._driver.run(self.drafts.sent(review))
