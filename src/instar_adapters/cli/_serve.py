import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
import typer
from msgspec.structs import asdict, replace

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.instar import Instar
from instar_adapters.settings.server import ServerSettings
from instar_adapters.starlette import _server as server
from instar_proto.errors import ConfigError

app = common.new_app()


@app.command()
def serve(
    port: Annotated[
        int | None, typer.Option(metavar="N", help="By default 4040; 0 takes a free one.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="By default 127.0.0.1.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="asyncio (the default) or trio.")
    ] = None,
    tunnel: Annotated[bool, typer.Option("--tunnel", help="Keep a public URL for it.")] = False,
    db: Db = None,
    config: ConfigFile = None,
    model: ModelSpec = None,
    json: Json = False,
) -> None:
    """Run the HTTP service, its page and any [agent] until SIGTERM or Ctrl-C."""
    settings = common.read_config(config)
    where = _overridden(settings.server, port=port, host=host, backend=backend)
    settings = replace(settings, server=where)
    if tunnel:
        settings = replace(settings, tunnel=replace(settings.tunnel, enabled=True))
    if settings.tunnel.enabled and not where.auth:
        raise ConfigError("a tunnel needs auth: remove `auth = false` from [server]")
    if settings.tunnel.enabled and where.host not in ("127.0.0.1", "localhost", "0.0.0.0"):
        raise ConfigError("a tunnel connects to 127.0.0.1, so the service must listen there")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")

    with server.listen(where) as listener:
        name = f"[{where.host}]" if ":" in where.host else where.host
        url = f"http://{name}:{listener.getsockname()[1]}"

        def announce() -> None:
            if json:
                print(msgspec.json.encode({"url": url}).decode())
            else:
                print(f"Serving on {url}; the page is {url}/dashboard")
                print(_how_to_get_in(url, db, config) if where.auth else "Auth is off.")
                if settings.agent.enabled:
                    print(f"{settings.agent.model or settings.agent.url} answers the chats.")
            sys.stdout.flush()

        async def open_and_serve() -> None:
            async with Instar.open(db, config=settings, model=model) as instar:
                seed = os.environ.get("INSTAR_TOKEN", "").strip()
                if where.auth and seed and not await instar.access.accepts_token(seed):
                    common.warn("INSTAR_TOKEN holds a retired token, which stays refused")
                instar.proxy.require_usable()
                await server.serve(instar, listener, announce)

        anyio.run(open_and_serve, backend=where.backend)


def _how_to_get_in(url: str, db: str | None, config: Path | None) -> str:
    # A database's URL may hold its password.
    store = ["--db", "STORE" if "://" in db else db] if db else []
    same = [*store, *(["--config", str(config)] if config else [])]
    commands = {
        "To act on the page": ["login", "--url", url],
        "To read it by PIN": ["token", "--pin"],
        "For the API's token": ["token"],
    }
    return "\n".join(
        f"{purpose}: {shlex.join(['instar-proto', *words, *same])}"
        for purpose, words in commands.items()
    )


def _overridden(settings: ServerSettings, **options: Any) -> ServerSettings:
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("backend") not in (None, "asyncio", "trio"):
        raise ConfigError("--backend must be asyncio or trio")
    return ServerSettings(**asdict(settings) | given)
