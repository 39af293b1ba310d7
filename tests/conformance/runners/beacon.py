from contextlib import suppress

from instar_proto.beacon import flows, snapshot_changed
from instar_proto.errors import NotFound, StateError
from instar_proto.message import public_topic_id
from instar_proto.times import from_iso
from tests.beacon.world import World

TIMES = ("next_update_due", "soft_deadline", "hard_deadline")
CHANGES = {
    "resume": flows.resume,
    "deliver": flows.deliver,
    "withdraw": lambda commitment_id: flows.withdraw(commitment_id, "no longer needed"),
}


def snapshot(case):
    return {"changed": snapshot_changed(case["before"], case["after"])}


def timeline(case):
    config = case.get("config", {})
    settings = {key: config[key] for key in ("pause_after", "quiet_hours") if key in config}
    start = from_iso(f"2026-01-01T{config.get('start_time', '12:00')}+09:00", "start_time")
    world = World(start, time_zone="Asia/Tokyo", **settings)
    ids = {}
    for step in case["steps"]:
        world.reach(step["at"])
        _take(world, step, ids)
    if (left := start + case["until"] - world.host.now) >= 0:
        world.advance(left)
    names = {ours: theirs for theirs, ours in ids.items()}
    messages = [
        {
            "at": at,
            "topic": public_topic_id(notice.topic),
            "notices": [item | {"id": names[item["id"]]} for item in notice.data["notices"]],
        }
        for at, notice in world.messages()
    ]
    final = {name: world.run(flows.get(ours)) for name, ours in ids.items()}
    return {
        "messages": sorted(messages, key=lambda message: (message["at"], message["topic"])),
        "final": {name: {"status": c.status, "paused": c.paused} for name, c in final.items()},
    }


def _take(world, step, ids):
    topic = str(step.get("topic"))
    # The scripted model knows a topic by its promise.
    promise = f"I'll report back on {topic}"
    match step["op"]:
        case "record":
            terms = {key: step.get(key) for key in ("cadence", "pause_after")}
            terms |= {key: world.start + step[key] for key in TIMES if step.get(key) is not None}
            ids[step["id"]] = world.promise(topic, promise, **terms)
        case "output":
            world.outputs[topic] = step["text"]
            world.verdicts[promise] = step.get("verdict", "working")
        case "say":
            world.say(topic, step["text"])
        case "restart":
            world.host.crash(step["down"])
        case change:
            with suppress(NotFound, StateError):
                world.run(CHANGES[change](ids.get(step["id"], "")))
