"""The commands that run the HTTP service, give access to it, and manage its tunnel."""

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

from instar_adapters.cli import loading
from instar_adapters.cli._command import (
    WITH_MODEL,
    Options,
    command,
    group,
)
from instar_adapters.cli._output import Output, show, warn
from instar_adapters.instar import Instar
from instar_adapters.settings import ServerSettings
from instar_proto import flow
from instar_proto.access import NAME, Access
from instar_proto.errors import ConfigError, InstarError, NotFound, StateError, UsageError


@command(takes=WITH_MODEL)
def serve(
    options: Options,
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
) -> None:
    """Run the HTTP service, its page and any [agent] until SIGTERM or Ctrl-C."""
    with loading():
        from instar_adapters.starlette import _server as server

    settings = options.settings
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
            if options.json:
                print(msgspec.json.encode({"url": url}).decode())
            else:
                print(f"Serving on {url}; the page is {url}/dashboard")
                print(
                    _how_to_get_in(url, options.db, options.config)
                    if where.auth
                    else "Auth is off."
                )
                if settings.agent.enabled:
                    print(f"{settings.agent.model or settings.agent.url} answers the chats.")
            sys.stdout.flush()

        async def open_and_serve() -> None:
            async with Instar.open(options.db, config=settings, model=options.model) as instar:
                seed = os.environ.get("INSTAR_TOKEN", "").strip()
                if where.auth and seed and not await instar.access.accepts_token(seed):
                    warn("INSTAR_TOKEN holds a retired token, which stays refused")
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


def _overridden(settings: ServerSettings, **flags: Any) -> ServerSettings:
    given = {name: value for name, value in flags.items() if value is not None}
    if given.get("backend") not in (None, "asyncio", "trio"):
        raise ConfigError("--backend must be asyncio or trio")
    return ServerSettings(**asdict(settings) | given)


@command()
def login(
    options: Options,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The service's address. By default that of the last `serve` on this store.",
        ),
    ] = None,
) -> Output:
    """Print a link that opens the page with the right to act. It works once, within 10 minutes."""

    async def work(instar: Instar) -> str:
        served = await instar.driver.run(flow.read(Access, NAME, lambda machine, _: machine.url))
        server = instar.config.server
        return await instar.access.login_link(url or served or server.url(server.port))

    _require_store(options)
    link = options.run(work)
    return Output({"link": link}, link)


@command(takes=WITH_MODEL)
def token(
    options: Options,
    pin: Annotated[bool, typer.Option("--pin", help="Print the page's PIN instead.")] = False,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="First replace both, and end every login.")
    ] = False,
) -> Output:
    """Print the service's bearer token. A running service follows a rotation at once."""
    if rotate:
        _require_store(options)
    elif missing := options.missing_file:
        warn(f"making a new database at {missing}; the token is for that one alone")
    found = options.run(
        lambda instar: instar.access.rotate() if rotate else instar.access.credentials(),
        create=True,
    )
    return Output(found, found.pin if pin else found.token)


def _require_store(options: Options) -> None:
    if missing := options.missing_file:
        raise NotFound(f"there is no database at {missing}; give the service's --db")


# The tunnel
#
# A request for consent lives only in the running service's memory, so these commands call its
# routes.


tunnel = group("See the running service's tunnel, and answer its question about a relay.")

Port = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="The service's. By default the configuration's."),
]

_GRANT_SECONDS = 90.0


class _Service:
    """The running service, as its client on this machine."""

    def __init__(self, options: Options, port: int | None) -> None:
        self._url = f"http://127.0.0.1:{port or options.settings.server.port}"
        self._token = options.run(lambda instar: instar.access.credentials()).token

    def call(self, method: str, path: str, body: object = None) -> Any:
        import httpx

        try:
            response = httpx.request(
                method,
                self._url + path,
                json=body,
                headers={"Authorization": f"Bearer {self._token}"},
                timeout=_GRANT_SECONDS,
                trust_env=False,
            )
            answer = response.json()
            if response.is_success:
                return answer
            raise InstarError(f"the service answered {response.status_code}: {answer['error']}")
        except (httpx.HTTPError, ValueError, LookupError, TypeError):
            hint = "is `instar-proto serve --tunnel` running? Name its port with --port"
            raise InstarError(f"our service does not answer at {self._url}; {hint}") from None

    def question(self) -> Any:
        question = self.call("GET", "/tunnel/consent")["question"]
        if question is None:
            raise StateError("no question is open; see `instar-proto tunnel status`")
        return question

    def answer(self, question: Any, action: str) -> Any:
        return self.call("POST", "/tunnel/consent", {"id": question["id"], "action": action})


@command(tunnel)
def status(options: Options, port: Port = None) -> Output:
    """Show the URL, the state and any open question."""
    service = _Service(options, port)
    report = service.call("GET", "/tunnel")
    if not report["enabled"]:
        return Output(report, "The tunnel is off. Start the service with --tunnel.")
    report |= service.call("GET", "/tunnel/consent")
    lifecycle = report["lifecycle"]
    facts = {
        "State": lifecycle["state"],
        "URL": report["url"],
        "Provider": lifecycle["activeProvider"],
        "Last failure": lifecycle["lastFailureReason"],
        "Credentials": lifecycle["rotationPending"] and "replaced once the relay has closed",
    }
    lines = [f"{name}: {fact}" for name, fact in facts.items() if fact]
    if question := report["question"]:
        lines.append(f"\n{question['text']}\n\nRun `instar-proto tunnel approve` or `decline`.")
    return Output(report, lines)


@command(tunnel)
def approve(
    options: Options,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask to confirm.")] = False,
    port: Port = None,
) -> Output:
    """Allow the relay, this once. Fails if it does not come up."""
    if options.json and not yes:
        raise UsageError("--json cannot ask you to confirm; add --yes")
    service = _Service(options, port)
    question = service.question()
    if not options.json:
        show(question["text"])
    if not yes:
        typer.confirm(f"\nUse {question['provider']}?", abort=True)
    answered = service.answer(question, "grant")
    if answered["relayUp"]:
        return Output(answered, f"\nThe relay is up: {answered['url']}")
    fault = "the relay did not come up; see `instar-proto tunnel status`"
    return Output(answered, (), fault, failed=True)


@command(tunnel)
def decline(options: Options, port: Port = None) -> Output:
    """Refuse the relay. You are not asked again for an hour or more."""
    service = _Service(options, port)
    answered = service.answer(service.question(), "decline")
    return Output(answered, "Declined. To be asked again sooner, run `instar-proto tunnel opt-in`.")


@command(tunnel)
def opt_in(options: Options, port: Port = None) -> Output:
    """End the cooldown after a refusal."""
    answer = _Service(options, port).call("POST", "/tunnel/opt-in")
    if not answer["accepted"]:
        raise StateError("nobody can be asked; set `owner` in [tunnel]")
    text = "The cooldown is over. While the tunnel is down, you will be asked again."
    return Output(answer, text)


@command(tunnel, takes=["json"])
def explore(
    lag: Annotated[
        int, typer.Option(min=0, help="How many moves may overtake a slow write or prompt.")
    ] = 1,
) -> Output:
    """Check the tunnel's invariants over every interleaving. It needs no service."""
    from instar_proto.sim.tunnel import explore as walk

    report = walk(lag=lag)
    return Output(report, str(report), failed=bool(report.violation))
