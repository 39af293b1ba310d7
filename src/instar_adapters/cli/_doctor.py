import logging
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import typer

from instar_adapters._answering._service import hears_chat
from instar_adapters.areas.base import Check
from instar_adapters.areas.models import with_model
from instar_adapters.cli import _common as common
from instar_adapters.cli._common import ConfigFile, Db, Json, ModelSpec
from instar_adapters.cli._store_check import copy_of
from instar_adapters.config import Config
from instar_adapters.instar import Instar
from instar_adapters.stores import MemoryStore, Store
from instar_proto.errors import InstarError, StoreError

app = common.new_app()

_STORE_FIX = "check --db; upgrade instar-proto for a newer store; restore a backup of a damaged one"


@app.command()
def doctor(
    db: Db = None, config: ConfigFile = None, model: ModelSpec = None, json: Json = False
) -> None:
    """Check the configuration, the store and each door, and say how to fix what is wrong.

    It works on a copy of the store, and asks each door a made-up question or two. The exit status
    is 1 if there is an error.
    """
    checks = _examine(db, config, model)
    is_well = all(check.status != "error" for check in checks)
    if json:
        common.show_json({"ok": is_well, "checks": checks})
    else:
        for check in checks:
            common.show(f"{check.status:<8}{check.name}: {check.detail}")
            if check.fix:
                common.show(f"{'':<8}fix: {check.fix}")
    raise typer.Exit(0 if is_well else 1)


def _examine(db: str | None, config: Path | None, model: str | None) -> list[Check]:
    try:
        settings = with_model(common.read_config(config), model)
    except InstarError as error:
        fix = "correct that and run this again; `instar-proto init` writes a valid file"
        return [Check("configuration", "error", str(error), fix)]
    checks = [Check("configuration", "ok", "it is valid")]
    with TemporaryDirectory(prefix="instar-") as folder:
        copy: Store = MemoryStore()
        try:
            copy, check = copy_of(settings.db if db is None else db, Path(folder))
        except InstarError as error:
            check = Check("store", "error", str(error), _STORE_FIX)
        checks.append(check)
        logger = logging.getLogger("instar.models")
        logger.disabled = True  # A door's trouble is printed once, with its fix.
        try:
            return checks + anyio.run(_check_areas, settings, copy)
        finally:
            logger.disabled = False


async def _check_areas(settings: Config, store: Store) -> list[Check]:
    try:
        async with Instar.open(store, config=settings, worker=False) as instar:
            parked = Counter(t.kind for t in await instar.tasks.all() if t.state == "parked")
            return [_tasks_check(parked), *await instar.checks(), *_nobody_listens(settings)]
    except StoreError as error:
        return [Check("store", "error", str(error), _STORE_FIX)]
    except InstarError as error:
        return [Check("start", "error", str(error), "correct that and run this again")]
    except Exception as error:
        return [Check("start", "error", f"{type(error).__name__} was raised", "report this bug")]


def _nobody_listens(settings: Config) -> list[Check]:
    if settings.agent.enabled:
        return []
    detail = "there is no [agent], so under `serve` nobody listens to any chat"
    if not hears_chat(settings):
        return [Check("agent", "ok", detail)]
    fix = "name a model or a url in [agent], unless a program of your own answers"
    return [Check("agent", "warning", detail, fix)]


def _tasks_check(parked: Counter[str]) -> Check:
    if not parked:
        return Check("tasks", "ok", "none is parked")
    counts = ", ".join(f"{count:,} {kind}" for kind, count in parked.items())
    fix = "`instar-proto tasks` lists them, and retries or drops each"
    return Check("tasks", "warning", f"parked after failing again and again: {counts}", fix)
