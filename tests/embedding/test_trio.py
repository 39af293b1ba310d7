from functools import partial

import httpx
import trio
import trio.testing

from instar_adapters.trio import open_notice_channel, serve
from instar_adapters.tunnels import Messenger, Provider
from instar_proto import flow
from instar_proto.machine import Notice
from tests.conftest import DEAD_PORT


def run_mocked(main):
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_beacon_time_passes_at_once_and_the_channel_ends_with_the_service(tmp_path):
    async def main():
        async with trio.open_nursery() as nursery:
            service = partial(serve, tmp_path / "a.db", config={"beacon": {"enabled": True}})
            instar = await nursery.start(service)
            notices, start = open_notice_channel(instar), trio.current_time()
            await instar.promise("build", "I will report on the build", cadence=3600)
            heard = []
            for _ in range(4):
                kind = (await notices.receive()).data["notices"][0]["kind"]
                heard.append((round((trio.current_time() - start) / 3600, 2), kind))
            assert heard == [(1, "heartbeat"), (2, "heartbeat"), (3, "heartbeat"), (4, "paused")]
            nursery.cancel_scope.cancel()
        assert [notice async for notice in notices] == []

    run_mocked(main)


def test_consent_time_passes_at_once(tmp_path):
    asked_at = []

    class Relay(Provider):
        name = "relay"

        async def run(self, port, ready):
            raise AssertionError("nobody has consented")

    class Silent(Messenger):
        async def ask(self, consent):
            asked_at.append(trio.current_time())
            return "1"

    def setup(instar):
        instar.tunnel.add(Relay())
        instar.tunnel.use_messenger(Silent())
        instar.tunnel.use_transport(httpx.MockTransport(lambda request: httpx.Response(503)))

    async def main():
        tunnel = {"enabled": True, "owner": "owner", "relay_providers": ["relay"]}
        config = {"tunnel": tunnel | {"cloudflared": str(tmp_path / "not-installed")}}
        async with trio.open_nursery() as nursery:
            instar = await nursery.start(partial(serve, ":memory:", config=config, setup=setup))
            await instar.tunnel.expose(DEAD_PORT)
            await trio.sleep(12 * 3600)
            nursery.cancel_scope.cancel()

    run_mocked(main)
    first, second, third = asked_at
    assert 900 + 3600 <= second - first <= 2 * 900 + 3660
    assert 900 + 4 * 3600 <= third - second <= 2 * 900 + 4 * 3660


def test_cancellation_is_prompt_and_an_unreceived_notice_is_kept(tmp_path):
    async def hanging(prompt):
        await trio.sleep_forever()

    async def main():
        async with trio.open_nursery() as nursery:
            instar = await nursery.start(partial(serve, tmp_path / "a.db", model=hanging))
            open_notice_channel(instar)
            await instar.receive("t", "We ship on Friday")
            await instar.driver.run(flow.publish(Notice("hello", "still there")))
            await trio.testing.wait_all_tasks_blocked()
            cancelled_at = trio.current_time()
            nursery.cancel_scope.cancel()
        assert trio.current_time() == cancelled_at
        async with trio.open_nursery() as nursery:
            instar = await nursery.start(serve, tmp_path / "a.db")
            assert (await open_notice_channel(instar).receive()).text == "still there"
            await instar.topics.caught_up("t")
            assert "Friday" in await instar.briefing("t")
            nursery.cancel_scope.cancel()

    run_mocked(main)
