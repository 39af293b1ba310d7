"""What has gone wrong behind the conversations: the store, a model, a rules file or a task."""

from starlette.requests import Request

from instar_adapters.instar import Instar
from instar_adapters.starlette import _reasons as reasons
from instar_adapters.starlette.panel import Context, panel
from instar_adapters.starlette.panels._pages import first_of
from instar_proto import org
from instar_proto.errors import ConfigError
from instar_proto.internal.routing import outages


@panel("Health", "trouble_health.html", order=0, place="attention")
async def health(instar: Instar) -> Context:
    state = await instar.readiness()
    return None if state.ready else {"store": state.store}


@panel("Model trouble", "trouble_models.html", order=1, place="attention")
async def models(instar: Instar) -> Context:
    if not instar.models.can_judge:
        return None
    now, in_use = instar.driver.clock.now(), instar.config.models.doors_in_use
    down = await instar.driver.run(outages())
    breakers = (await instar.models.statistics()).open_until
    context = {
        "outages": {door: outage for door, outage in down.items() if door in in_use},
        "limited": {door: until for door, until in breakers.items() if until > now},
        "shed": (await instar.models.usage(1)).today.shed,
    }
    return context if any(context.values()) else None


@panel("Rules file", "trouble_files.html", order=2, place="attention")
async def files(instar: Instar) -> Context:
    instar.org.require_on()
    settings, problems = instar.config.org, []
    for path in filter(None, (settings.intent_file, settings.agent_file, settings.user_file)):
        try:
            if trouble := await instar.driver.run(org.flows.file_trouble(path)):
                problems.append(f"{path} {trouble}. Its last good copy is in force.")
        except ConfigError as error:
            problems.append(str(error))
    return {"problems": problems} if problems else None


@panel("Parked work", "trouble_tasks.html", order=50, place="attention")
async def parked(instar: Instar, request: Request) -> Context:
    tasks = [task for task in await instar.tasks.all() if task.state == "parked"]
    return {**first_of(tasks, request, 5), "why": reasons.failure} if tasks else None
