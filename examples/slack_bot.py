"""A Slack bot with the permission gate enforced. Put your member id in slack_bot.toml, then:

    SLACK_BOT_TOKEN=... SLACK_SIGNING_SECRET=... \
        python examples/slack_bot.py examples/slack_bot.toml 127.0.0.1:3000

Give Slack a public HTTPS address that leads to that port, as the app's request URL.
"""

import asyncio
import sys

import hypercorn.asyncio

from instar_adapters import Instar


async def agent(context: str, text: str) -> str:
    """Call your model here, with `context` in its system prompt. This one only shows it."""
    return (context or "Nothing so far.") if text.endswith("?") else "Noted."


async def main(config: str, address: str) -> None:
    async with Instar.open(config=config) as instar:
        instar.chats.answer_with(agent)
        server = hypercorn.Config.from_mapping(bind=[address])
        await hypercorn.asyncio.serve(instar.chats.webhook("slack"), server)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
