import msgspec

from instar_proto.sim.tunnel._world import ScriptedProvider
from instar_proto.tunnel import events
from instar_proto.tunnel._cloudflared import CloudflaredLog
from instar_proto.tunnel._stored_fields import Stored
from instar_proto.tunnel._wording import parse_callback
from instar_proto.tunnel.settings import TunnelSettings
from tests.tunnel.rig import booted

WRONG_NONCE = "f" * 32


def callback(case):
    action, nonce = parse_callback(case["data"]) or (None, None)
    return {"action": action, "nonce": nonce}


def cloudflared(case):
    log, exited = CloudflaredLog(), case["exited"]
    for line in case["lines"]:
        log.feed(line)
    reason = log.exit_reason if exited else None
    return {"url": log.url, "ready": log.is_ready and not exited, "reason": reason}


def scenario(case):
    providers = msgspec.convert(case["providers"], list[ScriptedProvider])
    relays = [provider.name for provider in providers if provider.tier == 2]
    config = {"enabled": True, "owner": "owner", "relay_providers": relays} | case.get("config", {})
    config.pop("token", None)  # Ours comes from the environment.
    stored = case.get("stored")
    if stored == "corrupt":
        stored = b"{not json"
    elif stored is not None:
        known = {key: value for key, value in stored.items() if value is not None}
        stored = msgspec.convert({"rotation_pending": False} | known, Stored)
    host, world = booted(msgspec.convert(config, TunnelSettings), providers, stored)
    switches = {"rotator": True, "storage": True, "messenger": True}
    seen = []
    for step in case["steps"]:
        host.advance(step["at"] - host.now)
        switches |= {name: step[name] for name in switches if name in step}
        host.store.works, world.messenger_works = switches["storage"], switches["messenger"]
        # New credentials go to the same store.
        world.rotator_works = switches["rotator"] and switches["storage"]
        accepted = _apply(step, host, world)
        seen.append(_observe(world) | {"accepted": accepted})
    return {"steps": seen}


def _apply(step, host, world):
    user = step.get("user", "owner")
    match step["do"]:
        case "grant" | "decline":
            back = {"current": 1, "previous": 2, "wrong": 0}[step.get("nonce", "current")]
            nonce = world.prompts[-back].nonce if 0 < back <= len(world.prompts) else WRONG_NONCE
            return world.send(events.Consent(step["do"], nonce, user)) == "accepted"
        case "opt_in":
            return world.send(events.OptIn(user))
        case "start":
            world.start()
        case "stop":
            world.send(events.Stop())
        case "drop":
            world.drop()
        case "crash":
            host.crash()
            world.boot()
        case "set" if "provider" in step:
            world.providers[step["provider"]].outcome = step["outcome"]
        case other:
            assert other in ("set", "check"), other
    return None


def _observe(world):
    tunnel = world.tunnel
    secrets = [*world.urls, *(prompt.nonce for prompt in world.prompts), "PIN"]
    return {
        "state": tunnel.state,
        "provider": tunnel.provider,
        "live": world.live,
        "pending": tunnel.pending_consent and tunnel.pending_consent.provider,
        "refusals": tunnel.refusals,
        "rotation_pending": tunnel.rotation_pending,
        "reason": tunnel.reason,
        "rotations": world.rotations,
        "relay_starts": world.relay_starts,
        "prompts": len(world.prompts),
        "links": sum(message.url is not None for message in world.to_owner),
        "group": [message.kind for message in world.to_group],
        "leaked": any(secret in message.text for secret in secrets for message in world.to_group),
    }
