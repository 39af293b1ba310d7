"""Carrying out a scenario's steps."""

from instar_proto import beacon, conversation, flow, hub, org, tunnel
from instar_proto.errors import InstarError, NotFound, UsageError
from instar_proto.flow import Flow
from instar_proto.message import Message
from instar_proto.org.machine import ReviewQueue
from instar_proto.permissions.events import Issue
from instar_proto.permissions.machine import Grants
from instar_proto.sim import steps
from instar_proto.sim._world import World
from instar_proto.sim.steps import Step, seconds


def act(world: World, step: Step) -> None:
    if world.narrator:
        world.narrator.acted(step)
    world.acted.append(step)
    config = world.processes.all[step.process].config
    match step:
        case steps.Say():
            world.chat.arrive(step)
        case steps.Model(component, None):
            world.model.scripts.pop(component, None)
        case steps.Model(component, reply) if reply is not None:
            world.model.scripts[component] = reply
        case steps.Door(outcome, name):
            if name is None:
                world.model.doors.clear()
            elif name not in (doors := world.config.models.candidates):
                raise UsageError(f"the scenario has no door {name!r:.40}, only {', '.join(doors)}")
            world.model.doors[name] = outcome
        case steps.Rules(text):
            if not world.config.org.enabled:
                raise UsageError('a rules step needs the gate on: give the scenario rules = ""')
            world.rules.append(text)
        case steps.Promise() if not config.beacon.enabled:
            raise UsageError("a promise step needs enabled = true under [config.beacon]")
        case steps.Output(topic, text):
            world.outputs[topic] = text
        case steps.Tunnel():
            _tunnel(world, step)
        case steps.Provider(name, outcome):
            if name not in world.providers.providers:
                raise UsageError(f"the scenario has no provider {name!r:.40}")
            world.providers.providers[name].outcome = outcome
        case steps.Crash(down):
            world.crash(seconds(down), step.process)
        case steps.Clock(by):
            world.chat.doubt()
            for process in world.processes.all:
                process.step_clock(by)
        case _:
            world.calls[len(world.acted) - 1] = step
            world.start(_tracked(world, len(world.acted) - 1), step.process)


def _tracked(world: World, number: int) -> Flow[None]:
    # Not `finally`, which for a crashed process would run whenever Python collects it.
    try:
        yield from _call(world, world.acted[number])
    except InstarError:
        del world.calls[number]
        raise
    del world.calls[number]


def _call(world: World, step: Step) -> Flow[None]:
    process = world.processes.all[step.process]
    assembly, config, now = process.assembly, process.config, process.now
    match step:
        case steps.Edit(topic, message_id, None):
            yield from conversation.deleted(assembly, config, topic, message_id)
        case steps.Edit(topic, message_id, str(text)):
            said = world.chat.messages.get((topic, message_id))
            edit = Message(message_id, "user", text, said.sender if said else None)
            yield from conversation.edited(assembly, config, topic, edit)
        case steps.Forget(topic):
            afterwards = [listener(topic) for listener in world.on_forget]
            yield from conversation.forget(assembly, config, topic)
            for check in afterwards:
                check()
        case steps.Brief(topic, scopes):
            briefing = yield from conversation.briefing(assembly, config, topic, scopes=scopes)
            world.note("topics", briefing or f"{topic} has an empty briefing")
        case steps.Operator("approve" | "refuse" as action):
            yield from world.tools.decide(config, approve=action == "approve")
        case steps.Operator(action):
            waiting = yield from flow.read(ReviewQueue, "", ReviewQueue.waiting)
            if not waiting:
                raise NotFound("no draft waits")
            yield from (org.release if action == "release" else org.drop)(waiting[0].id)
        case steps.Grant(user, scope, lasts):
            yield from flow.send(Grants, "", Issue(scope, user, "owner", seconds(lasts)))
        case steps.Surface(thread, subject):
            yield from hub.surface(config.hub, thread, "another agent", subject)
        case steps.Promise(topic, text, cadence, deadline):
            terms = beacon.Terms(
                cadence=None if cadence is None else seconds(cadence),
                hard_deadline=None if deadline is None else now + seconds(deadline),
            )
            made = yield from beacon.flows.record(beacon.Commitment(text, topic, terms=terms))
            world.note("beacon", f"records {made.id}")
        case steps.Commitment(name, "deliver"):
            yield from beacon.flows.deliver(name)
        case steps.Commitment(name, "withdraw"):
            yield from beacon.flows.withdraw(name, "The scenario withdrew it")
        case steps.Commitment(name, "resume"):
            yield from beacon.flows.resume(name)


def _tunnel(world: World, step: steps.Tunnel) -> None:
    providers = world.providers
    match step.action:
        case "start":
            world.wants_tunnel = True
            providers.start()
        case "stop":
            world.wants_tunnel = False
            providers.send(tunnel.events.Stop())
        case "drop":
            providers.drop()
        case "opt-in":
            providers.send(tunnel.events.OptIn(step.user))
        case answer:
            back = 1 + step.stale
            nonce = providers.prompts[-back].nonce if len(providers.prompts) >= back else "0" * 32
            providers.send(tunnel.events.Consent(answer, nonce, step.user))
