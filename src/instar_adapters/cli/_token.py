from typing import Annotated

import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.instar import Instar
from instar_adapters.stores import SQLiteStore
from instar_proto.access import Credentials
from instar_proto.errors import NotFound

app = common.new_app()


@app.command()
def token(
    pin: Annotated[bool, typer.Option("--pin", help="Print the page's PIN instead.")] = False,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="First replace both, and end every login.")
    ] = False,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Print the service's bearer token. A running service follows a rotation at once."""

    async def work(instar: Instar) -> Credentials:
        return await (instar.access.rotate() if rotate else instar.access.credentials())

    store = common.named_store(db, config)
    if isinstance(store, SQLiteStore) and not store.path.exists():
        if rotate:
            raise NotFound(f"there is no database at {store.path}; give the service's --db")
        common.warn(f"making a new database at {store.path}; the token is for that one alone")
    credentials = common.run(work, db, config, model, create=True)
    if json:
        common.show_json(credentials)
    else:
        common.show(credentials.pin if pin else credentials.token)
