import time

import anyio

from benchmarks.timing import seconds
from instar_adapters import Instar
from instar_proto.hub._gate import skip_reason
from instar_proto.hub.settings import HubSettings


def test_the_hubs_prefilter(unit, target):
    settings = HubSettings("live", 1)
    cost = seconds(lambda: skip_reason(settings, "thanks, that was quick of you", ()), 2000)
    target("gates: the hub's pre-filter on small talk", cost / unit, scale="U")


def test_what_the_gate_adds_to_receive(tmp_path, target):
    async def median(name, config):
        times = []
        async with Instar.open(tmp_path / name, config=config) as instar:
            for _ in range(300):
                start = time.perf_counter()
                await instar.receive("t", "ok", sender="mia")
                times.append(time.perf_counter() - start)
        return sorted(times)[len(times) // 2]

    gated = anyio.run(
        median, "a.db", {"permissions": {"mode": "enforce", "users": {"mia": "member"}}}
    )
    target("gates: receive on SQLite, enforcing against off", gated / anyio.run(median, "b.db", {}))
