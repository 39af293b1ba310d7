import json
import socket
import threading
from functools import partial

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from instar_adapters import Instar
from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness, VirtualClock
from instar_adapters.tunnels import Messenger, Provider
from instar_proto.errors import (
    ConfigError,
    FeatureOff,
    StateError,
    StoreError,
    TaskFailed,
    UsageError,
)
from instar_proto.tunnel._stored_fields import Stored, remember
from tests.conftest import DEAD_PORT
from tests.support.cloudflared import FakeCloudflared
from tests.support.http import client_for
from tests.support.relay import until
from tests.tunnel.stage import DNS_WAIT, port_of, staged

pytestmark = pytest.mark.anyio

OWN_APP = Starlette(routes=[Route("/ping", Response("pong"))])


async def test_the_route_and_the_panel_show_no_nonce(tmp_path):
    async with staged(tmp_path, "rate-limited") as stage, client_for(stage.kit.instar) as client:
        await stage.expose()
        consent = stage.tunnel.pending_consent
        assert (await client.get("/tunnel")).json() == {
            "enabled": True,
            "running": False,
            "url": None,
            "type": "quick",
            "startedAt": None,
            "lifecycle": {
                "state": "awaiting-consent",
                "activeProvider": None,
                "lastFailureReason": "rate-limited",
                "episodeId": consent.episode_id,
                "rotationPending": False,
            },
        }
        page, question = await client.get("/dashboard"), await client.get("/tunnel/consent")
        assert "asked to allow localtunnel" in page.text
        assert consent.nonce not in page.text + question.text
        assert await stage.tunnel.grant_consent(consent.nonce)
        assert stage.relay.leases[0].url in (await client.get("/dashboard")).text
        summary = (await stage.tunnel.status()).summary
        assert (summary.provider, summary.active) == ("localtunnel", True)


def test_a_blocking_host_may_look_for_a_question_before_it_exposes(tmp_path):
    class Flaky(Provider):
        name, tier, runs = "flaky", 1, 0

        async def run(self, port, ready):
            self.runs += 1
            if self.runs > 1:
                retried.set()
            raise TaskFailed("network")

    def set_up(instar):
        instar.tunnel.add(Flaky())

    async def pass_time():
        while not retried.is_set():
            clock.jump_to(clock.now() + 5)
            await anyio.wait_all_tasks_blocked()

    retried, clock = threading.Event(), VirtualClock()
    config = {"tunnel": {"enabled": True, "cloudflared": str(tmp_path / "missing")}}
    with BlockingInstar(":memory:", config=config, setup=set_up, clock=clock) as instar:
        assert instar.tunnel.pending_consent is None
        instar.tunnel.expose(DEAD_PORT)
        instar.call(pass_time)
        assert instar.tunnel.status().lifecycle.last_failure_reason is not None


async def test_an_old_yes_does_not_answer_a_new_question(tmp_path):
    async with staged(tmp_path, "network") as stage, client_for(stage.kit.instar) as client:
        await stage.expose()
        answer = {"id": (await client.get("/tunnel/consent")).json()["question"]["id"]}
        post = partial(client.post, "/tunnel/consent")
        assert (await stage.client.post(f"{stage.local}/tunnel/consent")).status_code == 401
        assert (await post(json=answer | {"action": "yes"})).status_code == 400
        assert (await post(json=answer | {"action": "decline"})).status_code == 200
        assert (await client.post("/tunnel/opt-in")).json() == {"accepted": True}
        await stage.kit.idle()
        assert (await post(json=answer | {"action": "grant"})).status_code == 409
        nonce = stage.tunnel.pending_consent.nonce
        assert not await stage.tunnel.grant_consent(nonce, user="stranger")
        assert not await stage.tunnel.decline_consent(nonce[::-1])
        assert (await stage.state(), stage.relay.leases) == ("awaiting-consent", [])


async def test_the_command_line(tmp_path, cli):
    async with staged(tmp_path, "network") as stage:

        async def tunnel(*arguments):
            port = port_of(stage.local)
            result = await anyio.to_thread.run_sync(cli, "tunnel", *arguments, "--port", port)
            await stage.kit.idle()
            return result

        await stage.expose()
        assert "Silence means no" in (await tunnel("status"))[1]
        assert "--yes" in (await tunnel("approve", "--json"))[2]
        assert (await tunnel("decline"))[0] == 0
        assert "no question is open" in (await tunnel("approve", "--yes"))[2]
        assert (await tunnel("opt-in"))[0] == 0
        stage.relay.answer = Response(status_code=429)
        status, out, _ = await tunnel("approve", "--yes", "--json")
        assert (status, json.loads(out)) == (1, {"relayUp": False, "url": None})
        report = json.loads((await tunnel("status", "--json"))[1])
        assert report["lifecycle"]["lastFailureReason"] == "rate-limited"


def test_the_command_line_without_a_service(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, _, error = cli("tunnel", "status", "--port", unused.getsockname()[1])
    assert status == 1
    assert "--port" in error


async def test_leaving_closes_the_relay_and_rotates(tmp_path):
    async with staged(tmp_path, "network") as stage:
        old = await stage.access.credentials()
        await stage.expose()
        assert await stage.tunnel.grant_consent(stage.tunnel.pending_consent.nonce)
        async with Instar.open(tmp_path / "instar.db", worker=False) as other:
            assert await other.tunnel.refuses_credentials()
            assert not await stage.tunnel.refuses_credentials()
    async with Instar.open(tmp_path / "instar.db", worker=False) as other:
        assert not await other.tunnel.refuses_credentials()
        assert not await other.access.accepts_token(old.token)


async def test_a_relay_that_drops_is_followed_by_rotation(tmp_path):
    async with staged(tmp_path, "network") as stage:
        old = await stage.access.credentials()
        await stage.expose()
        await stage.tunnel.grant_consent(stage.tunnel.pending_consent.nonce)
        stage.relay.leases[0].revoke()
        await until(lambda: stage.tunnel._machine.state == "exhausted")
        await stage.kit.idle()
        assert not await stage.access.accepts_token(old.token)


async def test_an_app_that_cannot_rotate_gets_no_relay(tmp_path):
    def setup(instar):
        instar.tunnel.use_app(probe_path="/ping")

    async with staged(tmp_path, "network", setup=setup, app=OWN_APP) as stage:
        await stage.expose()
        assert await stage.state() == "exhausted"
        stage.cloudflared.behave("ok")
        await stage.kit.advance(5 + DNS_WAIT)
        assert (await stage.client.get(f"{await stage.tunnel.url()}/ping")).text == "pong"


async def test_an_app_with_its_own_rotation_and_messenger(tmp_path):
    heard, rotations = [], []

    class Inbox(Messenger):
        async def ask(self, consent):
            heard.append(consent)

        async def tell_owner(self, text):
            heard.append(text)

    async def rotate():
        rotations.append(True)
        if len(rotations) == 1:
            raise OSError("the vault is locked")

    def setup(instar):
        instar.tunnel.use_app(probe_path="/ping", rotate=rotate)
        instar.tunnel.use_messenger(Inbox())

    async with staged(tmp_path, "network", setup=setup, app=OWN_APP) as stage:
        await stage.expose()
        assert await stage.tunnel.grant_consent(heard[0].nonce)
        await stage.tunnel.stop()
        assert heard[1].endswith(stage.relay.leases[0].url)
        assert (len(rotations), (await stage.tunnel.status()).lifecycle.rotation_pending) == (
            1,
            True,
        )
        await stage.kit.restart()
        assert len(rotations) == 2
        assert not await stage.kit.instar.tunnel.refuses_credentials()


class Counted(Provider):
    name, tier = "counted", 1

    def __init__(self):
        self.running = 0

    async def run(self, port, ready):
        self.running += 1
        try:
            await anyio.sleep_forever()
        finally:
            self.running -= 1


async def test_one_process_at_a_time_runs_the_tunnel(tmp_path, caplog):
    clock, first, second = VirtualClock(), Counted(), Counted()
    config = {"tunnel": {"enabled": True, "port": DEAD_PORT, "cloudflared": str(tmp_path / "none")}}
    opened = partial(Instar.open, tmp_path / "instar.db", config=config, clock=clock)
    async with opened(setup=lambda instar: instar.tunnel.add(second)) as waiting:
        async with opened(setup=lambda instar: instar.tunnel.add(first)) as owner:
            await owner.tunnel.expose()
            await until(lambda: first.running)
            await waiting.tunnel.expose()
            await until(lambda: "another process has the tunnel" in caplog.text)
            assert not second.running
        assert not first.running
        await until(lambda: second.running or clock.jump_to(clock.now() + 0.1))


async def test_a_marker_that_appears_later_is_noticed(tmp_path):
    async with Harness.open(tmp_path / "instar.db") as kit:
        old = await kit.instar.access.credentials()
        assert not await kit.instar.tunnel.refuses_credentials()
        await kit.instar.driver.run(remember("", Stored(rotation_pending=True)))
        await kit.advance(1)
        assert await kit.instar.tunnel.refuses_credentials()
        await kit.idle()
        assert not await kit.instar.tunnel.refuses_credentials()
        assert not await kit.instar.access.accepts_token(old.token)


async def test_a_store_that_is_down_is_not_taken_for_a_relay(tmp_path, monkeypatch):
    def down(*args, **kwargs):
        raise StoreError("the store cannot be reached")

    async with Harness.open(tmp_path / "instar.db") as kit:
        old = await kit.instar.access.credentials()
        with monkeypatch.context() as patch:
            for method in ("load", "changes", "version", "version_now"):
                patch.setattr(kit.instar.driver.store, method, down)
            with pytest.raises(StoreError):
                await kit.instar.tunnel.refuses_credentials()
        await kit.idle()
        assert not await kit.instar.tunnel.refuses_credentials()
        assert await kit.instar.access.accepts_token(old.token)


async def test_what_cannot_be_exposed(tmp_path):
    on = {"enabled": True, "cloudflared": str(FakeCloudflared(tmp_path, "network").path)}
    for config, port, error in [
        ({}, DEAD_PORT, FeatureOff),
        ({"tunnel": on, "server": {"auth": False}}, DEAD_PORT, ConfigError),
        ({"tunnel": on}, None, UsageError),
        ({"tunnel": on}, 70_000, UsageError),
    ]:
        async with Instar.open(":memory:", config=config) as instar:
            with pytest.raises(error):
                await instar.tunnel.expose(port)
            with pytest.raises(StateError, match="setup"):
                instar.tunnel.use_app()
    with pytest.raises(ConfigError, match="'ngrok' is not one of: localtunnel"):
        async with Instar.open(":memory:", config={"tunnel": on | {"relay_providers": ["ngrok"]}}):
            pass


@pytest.mark.parametrize(
    ("tunnel", "name", "status"),
    [
        ({}, "cloudflared", "ok"),
        ({"cloudflared": "./not-installed"}, "cloudflared", "error"),
        ({"hostname": "agent.invalid"}, "named tunnel", "warning"),
        ({"hostname": "agent.invalid", "config_file": "missing.yml"}, "named tunnel", "error"),
        ({"relay_providers": ["localtunnel"]}, "relay", "warning"),
        ({"relay_providers": ["localtunnel"], "owner": 42}, "relay", "ok"),
        ({"relay_providers": ["localtunel"], "owner": 42}, "relay", "warning"),
    ],
)
async def test_doctor(tmp_path, tunnel, name, status):
    cloudflared = FakeCloudflared(tmp_path)
    config = {"tunnel": {"enabled": True, "cloudflared": str(cloudflared.path)} | tunnel}
    async with Instar.open(":memory:", config=config, worker=False) as instar:
        assert {check.name: check.status for check in await instar.checks()}[name] == status
    assert not cloudflared.runs
