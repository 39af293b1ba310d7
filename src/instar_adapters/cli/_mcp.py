import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli import loading
from instar_adapters.cli._common import ConfigFile, Db, ModelSpec, Scopes
from instar_adapters.coding_agents._messages import project_topic
from instar_adapters.instar import Instar
from instar_proto.errors import ConfigError

app = common.new_app()


@app.command()
def mcp(
    topic: Annotated[
        str | None,
        typer.Option(
            metavar="ID", envvar="INSTAR_TOPIC", help="The only topic that the agent may reach."
        ),
    ] = None,
    project: Annotated[
        bool, typer.Option("--project", help="The repository's topic, as for the hook.")
    ] = False,
    sender: Annotated[
        str | None, typer.Option(metavar="ID", help="The person whom the agent works for.")
    ] = None,
    scopes: Scopes = None,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
) -> None:
    """Serve the briefing, search, checks and promises as MCP tools, on stdin and stdout."""
    if find_spec("mcp") is None:
        raise ConfigError('this command needs an extra: pip install ".[mcp]", in the clone')
    with loading():
        from instar_adapters.coding_agents._mcp_server import create_server

    if project and not topic:
        topic = project_topic(Path(os.environ.get("CLAUDE_PROJECT_DIR") or "."))

    async def serve(instar: Instar) -> None:
        await create_server(instar, topic, sender, scopes).run_stdio_async()

    common.run(serve, db, config, model, create=True)
