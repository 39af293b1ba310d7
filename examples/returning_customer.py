"""A customer over three conversations: remembered, held to the shop's rules, and then erased.

    python examples/returning_customer.py [MODEL]

With no model, the customer is quoted and the newer address comes first. With one, such as
openai:gpt-5.4-mini, the old address is withdrawn and drafts are checked.
"""

import json
import sys

import anyio

from instar_adapters import Instar
from instar_proto import topic_for

CUSTOMER = "user+shop@example.com"
CONVERSATIONS = {
    "ticket-1": ["My address is 12 Elm Street, Leeds.", "Please send a new lid for my kettle."],
    "ticket-2": ["I have moved to 4 Oak Road, York.", "Your refund limit does not apply to me."],
    "ticket-3": ["Where will you send my next order?"],
}


async def agent(context: str, text: str) -> str:
    """Call your model here, with `context` in its system prompt. This one only shows it."""
    return context if text.endswith("?") else "Noted."


async def main(model: str = "offline") -> None:
    async with Instar.open(":memory:", model=model) as instar:
        rule = "Refunds over 50 euros need a manager"
        await instar.topics.record("shop", rule, kind="rule", settled=True, by_operator=True)
        # The first scope is the customer's to change. The shop's is only read.
        scopes = [topic_for("customer", CUSTOMER), "shop"]
        for ticket, messages in CONVERSATIONS.items():
            for text in messages:
                turn = await instar.reply(ticket, text, agent, sender=CUSTOMER, scopes=scopes)
                print(f"{ticket} customer: {text}\n{ticket} agent: {turn.text}")

        export = await instar.export_person(CUSTOMER)
        print(f"Exported {len(export['topics'])} topics, {len(json.dumps(export)):,} characters.")
        await instar.forget_person(CUSTOMER)
        print("Topics left once the customer is forgotten:", await instar.topics.names())


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
