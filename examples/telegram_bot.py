"""A Telegram bot with the permission gate enforced. Put your user id in telegram_bot.toml, then:

TELEGRAM_BOT_TOKEN=... python examples/telegram_bot.py examples/telegram_bot.toml
"""

import signal
import sys

import anyio

from instar_adapters import Instar


async def agent(context: str, text: str) -> str:
    """Call your model here, with `context` in its system prompt. This one only shows it."""
    return (context or "Nothing so far.") if text.endswith("?") else "Noted."


async def main(config: str) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with Instar.open(config=config) as instar:
            instar.chats.answer_with(agent)
            await anext(signals)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
