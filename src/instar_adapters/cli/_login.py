from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto import flow
from instar_proto.access import NAME, Access
from instar_proto.errors import NotFound

app = common.new_app()


@app.command()
def login(
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The service's address. By default that of the last `serve` on this store.",
        ),
    ] = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Print a link that opens the page with the right to act. It works once, within 10 minutes."""

    async def work(instar: Instar) -> str:
        served = await instar.driver.run(flow.read(Access, NAME, lambda machine, _: machine.url))
        server = instar.config.server
        return await instar.access.login_link(url or served or server.url(server.port))

    store = common.named_store(db, config)
    if isinstance(store, SQLiteStore) and not store.path.exists():
        raise NotFound(f"there is no database at {store.path}; give the service's --db")
    link = common.run(work, db, config)
    if json:
        common.show_json({"link": link})
    else:
        common.show(link)
