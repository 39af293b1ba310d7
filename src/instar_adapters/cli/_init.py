"""`instar-proto init`, and the settings that it writes."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from instar_adapters._builtin_agent import chatting_door
from instar_adapters.cli._command import command
from instar_adapters.cli._output import Output
from instar_proto.errors import UsageError
from instar_proto.internal.conversation import DEFAULT_INSTRUCTIONS
from instar_proto.routing import RoutingSettings

STARTER = """\
# Settings for instar-proto. Only topics is on until you uncomment more.
# Secrets come from the environment, and paths are relative to this file.
# `instar-proto doctor` checks it all. `init --bot --owner ID` writes a Telegram bot's.

db = "instar.db"  # Or a postgresql:// URL.

[models]
# Doors, in the order tried. "offline" needs no key, but only quotes the user and checks no draft.
order = ["offline"]
# order = ["openai:gpt-5.4-mini", "anthropic:claude-haiku-5-5"]

[topics]
# briefing_chars = 8000

[org]
# The review gate. It needs a door other than "offline".
# intent_file = "ORG-INTENT.md"

[permissions]
# Read `instar-proto permissions ledger` before you change this to "enforce".
# mode = "observe"
# users = { "123456789" = "owner" }

[hub]
# mode = "observe"
# topic = "hub"

[beacon]
# enabled = true
# detect = true

[server]
# port = 4040

[tunnel]
# For `instar-proto serve --tunnel`. A relay is used only if it is listed and its owner agrees.
# owner = "123456789"
# relay_providers = ["localtunnel"]
"""

BOT = """\
# A Telegram bot. Put its token from @BotFather in TELEGRAM_BOT_TOKEN, and the model's key in
# OPENAI_API_KEY or ANTHROPIC_API_KEY. Then run `instar-proto doctor` and `instar-proto serve`.

db = "instar.db"

[agent]
# Who answers. In place of these two, `url = "http://127.0.0.1:8000/turn"` names your own program.
model = {model}
system_prompt_file = "{prompt_file}"

[models]
# Who reads the conversation and checks the drafts. A small model will do.
order = [{model}]

[telegram]
enabled = true
{if_owner}operator_chat = {owner}

[permissions]
# By Telegram user id. `instar-proto permissions ledger` shows the id of anyone who has written.
mode = "{mode}"
{if_owner}users = {{ "{owner}" = "owner" }}
{if_open}default_role = "member"  # For everyone else.

[beacon]
enabled = true
detect = true

[org]
# intent_file = "ORG-INTENT.md"
"""

_PROMPT_FILE = "prompt.md"
_BOT_MODEL = "openai:gpt-5.4-mini"


@command(takes=["json"])
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path("instar.toml"),
    bot: Annotated[
        bool, typer.Option("--bot", help=f"Write a Telegram bot's settings, and {_PROMPT_FILE}.")
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help=f"The bot's model; by default {_BOT_MODEL}.")
    ] = None,
    owner: Annotated[
        int | None, typer.Option(metavar="ID", min=1, help="Your Telegram user id, for the bot.")
    ] = None,
    is_open: Annotated[
        bool, typer.Option("--open", help="Let anyone use the bot, at your model key's expense.")
    ] = False,
) -> Output:
    """Write a short, commented instar.toml. An existing one is left alone."""
    bot = bot or is_open or model is not None or owner is not None
    if bot and owner is None and not is_open:
        raise UsageError(
            "say who may use the bot: --owner with your Telegram user id (a number),"
            " or --open to let anyone use it at your model key's expense"
        )
    _write(file, _bot_settings((model or _BOT_MODEL).strip(), owner, is_open) if bot else STARTER)
    if bot and not os.path.lexists(prompt_file := file.with_name(_PROMPT_FILE)):
        _write(prompt_file, f"{DEFAULT_INSTRUCTIONS}\n")
    return Output({"file": str(file)}, f"Wrote {file}. Edit it, then run `instar-proto doctor`.")


def _bot_settings(model: str, owner: int | None, is_open: bool) -> str:
    chatting_door(RoutingSettings(), model)
    return BOT.format(
        model=msgspec.json.encode(model).decode(),
        prompt_file=_PROMPT_FILE,
        owner=owner or 123456789,
        if_owner="" if owner else "# ",
        mode="enforce" if owner else "observe",
        if_open="" if owner and is_open else "# ",
    )


def _write(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
