from pathlib import Path
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import Json
from instar_proto.errors import UsageError

app = common.new_app()

STARTER = """\
# Settings for instar-proto. Only topics is on until you uncomment more.
# Secrets come from the environment, and paths are relative to this file.
# `instar-proto doctor` checks it all.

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


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE")] = Path("instar.toml"), json: Json = False
) -> None:
    """Write a short, commented instar.toml. An existing one is left alone."""
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(STARTER)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    if json:
        common.show_json({"file": str(file)})
    else:
        common.show(f"Wrote {file}. Edit it, then run `instar-proto doctor`.")
