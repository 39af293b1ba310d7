"""The question lives only in the running service's memory, so these commands call its routes."""

from pathlib import Path
from typing import Annotated, Any

import httpx
import typer

from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json
from instar_proto.errors import InstarError, StateError, UsageError

app = common.new_app("See the running service's tunnel, and answer its question about a relay.")

Port = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="The service's. By default the configuration's."),
]

_GRANT_SECONDS = 90.0


class _Service:
    def __init__(self, db: str | None, config: Path | None, port: int | None) -> None:
        self._url = f"http://127.0.0.1:{port or common.read_config(config).server.port}"
        self._token = common.run(lambda instar: instar.access.credentials(), db, config).token

    def call(self, method: str, path: str, body: object = None) -> Any:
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


@app.command()
def status(port: Port = None, db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """Show the URL, the state and any open question."""
    service = _Service(db, config, port)
    report = service.call("GET", "/tunnel")
    if report["enabled"]:
        report |= service.call("GET", "/tunnel/consent")
    if json:
        common.show_json(report)
    elif not report["enabled"]:
        common.show("The tunnel is off. Start the service with --tunnel.")
    else:
        lifecycle = report["lifecycle"]
        facts = {
            "State": lifecycle["state"],
            "URL": report["url"],
            "Provider": lifecycle["activeProvider"],
            "Last failure": lifecycle["lastFailureReason"],
            "Credentials": lifecycle["rotationPending"] and "replaced once the relay has closed",
        }
        common.show("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact))
        if question := report["question"]:
            common.show(f"\n{question['text']}\n\nRun `instar-proto tunnel approve` or `decline`.")


@app.command()
def approve(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask to confirm.")] = False,
    port: Port = None,
    db: Db = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """Allow the relay, this once. Fails if it does not come up."""
    if json and not yes:
        raise UsageError("--json cannot ask you to confirm; add --yes")
    service = _Service(db, config, port)
    question = service.question()
    if not json:
        common.show(question["text"])
    if not yes:
        typer.confirm(f"\nUse {question['provider']}?", abort=True)
    answered = service.answer(question, "grant")
    if json:
        common.show_json(answered)
    if not answered["relayUp"]:
        raise InstarError("the relay did not come up; see `instar-proto tunnel status`")
    if not json:
        common.show(f"\nThe relay is up: {answered['url']}")


@app.command()
def decline(
    port: Port = None, db: Db = None, config: ConfigFile = None, json: Json = False
) -> None:
    """Refuse the relay. You are not asked again for an hour or more."""
    service = _Service(db, config, port)
    answered = service.answer(service.question(), "decline")
    if json:
        common.show_json(answered)
    else:
        common.show("Declined. To be asked again sooner, run `instar-proto tunnel opt-in`.")


@app.command("opt-in")
def opt_in(port: Port = None, db: Db = None, config: ConfigFile = None, json: Json = False) -> None:
    """End the cooldown after a refusal."""
    answer = _Service(db, config, port).call("POST", "/tunnel/opt-in")
    if not answer["accepted"]:
        raise StateError("nobody can be asked; set `owner` in [tunnel]")
    if json:
        common.show_json(answer)
    else:
        common.show("The cooldown is over. While the tunnel is down, you will be asked again.")


@app.command()
def explore(
    lag: Annotated[
        int, typer.Option(min=0, help="How many moves may overtake a slow write or prompt.")
    ] = 1,
    json: Json = False,
) -> None:
    """Check the tunnel's invariants over every interleaving. It needs no service."""
    from instar_proto.sim.tunnel import explore as walk

    report = walk(lag=lag)
    if json:
        common.show_json(report)
    else:
        common.show(str(report))
    if report.violation:
        raise typer.Exit(1)
