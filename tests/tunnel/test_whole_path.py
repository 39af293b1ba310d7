import json
import logging
import os
import signal
import time
from functools import partial
from pathlib import Path

import anyio
import httpx
import pytest

from instar_adapters import Instar
from instar_adapters.starlette import Service
from instar_adapters.testing import VirtualClock
from instar_proto.runtime._stepper import LEASE_SECONDS
from tests.support import warm
from tests.support.cloudflared import FakeCloudflared
from tests.support.http import AUTHORIZED, COMMAND, TOKEN, client_for, running_service
from tests.support.loopback import serving
from tests.support.relay import fake_relay, until
from tests.support.telegram import FORUM, USER, fake_telegram
from tests.tunnel.stage import bearer, port_of, settings, staged

pytestmark = pytest.mark.anyio


def on_telegram(folder, telegram):
    sections = {"telegram": telegram.settings()}
    return staged(folder, "rate-limited", tunnel={"group": FORUM}, sections=sections)


@pytest.mark.both_loops
async def test_from_an_outage_through_the_relay_and_back(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "instar")
    caplog.set_level(logging.INFO, "httpx")
    async with fake_telegram(monkeypatch) as telegram, on_telegram(tmp_path, telegram) as stage:
        old = await stage.access.credentials()
        await stage.expose()
        prompt, nonce = telegram.sent[0], stage.tunnel.pending_consent.nonce
        assert prompt.chat == USER
        assert [data for _, data in prompt.buttons] == [f"tc:g:{nonce}", f"tc:d:{nonce}"]
        assert "Only the owner" in await telegram.press(prompt, 0, user=USER + 1)
        assert not stage.relay.leases

        assert "Approved" in await telegram.press(prompt, 0)
        await stage.kit.idle()
        [lease] = stage.relay.leases
        seen = (await stage.client.get(f"{lease.url}/tunnel", headers=bearer(old.token))).json()
        assert (seen["url"], seen["lifecycle"]["state"]) == (lease.url, "relay-active")
        assert old.token.encode() in lease.traffic
        assert b"Bypass-Tunnel-Reminder: 1" in lease.traffic
        assert (await stage.client.get(f"{lease.url}/tunnel")).status_code == 401
        assert telegram.texts(USER)[-1].endswith(f"{lease.url}\nPIN: {old.pin}")
        assert not prompt.buttons
        assert "Nothing changed" in await telegram.press(prompt, f"tc:g:{nonce}")

        stage.cloudflared.behave("ok")
        await stage.kit.advance(299)
        assert await stage.state() == "relay-active"
        await stage.kit.advance(1)
        assert await stage.state() == "active"
        await until(lambda: lease.sockets == 0)
        url, new = await stage.tunnel.url(), await stage.access.credentials()
        assert url.endswith(".trycloudflare.com")
        for token, status in [(old.token, 403), (new.token, 200)]:
            answer = await stage.client.get(f"{url}/tunnel", headers=bearer(token))
            assert answer.status_code == status
        assert telegram.texts(USER)[-1].endswith(f"{url}\nPIN: {new.pin}")
        assert len(stage.cloudflared.alive) == 1

    to_group = "".join(telegram.texts(FORUM))
    assert len(telegram.texts(FORUM)) == 3
    assert not any(secret in to_group for secret in ("://", nonce, old.pin, new.pin))
    assert not any(secret in caplog.text for secret in (nonce, old.token, new.token, "PIN:"))
    assert new.token not in "".join(telegram.texts())
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("instar.db*"))
    assert nonce.encode() not in stored
    assert lease.url.encode() not in stored


async def test_buttons_go_however_the_prompt_closes(tmp_path, monkeypatch):
    async with fake_telegram(monkeypatch) as telegram:
        async with on_telegram(tmp_path, telegram) as stage:
            await stage.expose()
            assert await telegram.press(telegram.sent[0], 1) == "Declined."
            await stage.kit.idle()
            assert await stage.state() == "exhausted"
            assert await stage.tunnel.opt_in()
            await stage.kit.idle()
            assert sum(bool(message.buttons) for message in telegram.sent) == 1
        assert not any(message.buttons for message in telegram.sent)
        assert "withdrawn" in telegram.texts(USER)[-1]


async def test_a_prompt_that_telegram_refuses_is_no_refusal(tmp_path, monkeypatch):
    async with fake_telegram(monkeypatch) as telegram, on_telegram(tmp_path, telegram) as stage:
        telegram.fail("sendMessage", 403, "Forbidden: bot was blocked by the user")
        await stage.expose()
        assert await stage.state() == "exhausted"
        await stage.kit.advance(5)
        assert await stage.state() == "awaiting-consent"


async def test_a_press_reaches_the_tunnel_from_another_process(tmp_path, monkeypatch):
    cloudflared, db = FakeCloudflared(tmp_path, "network"), tmp_path / "instar.db"
    async with fake_telegram(monkeypatch) as telegram, fake_relay() as relay:
        tunnel = settings(cloudflared, relay)
        polls = {"tunnel": tunnel, "telegram": telegram.settings()}
        only_sends = {"tunnel": tunnel, "telegram": telegram.settings(updates="off")}
        async with (
            Instar.open(db, config=polls),
            Instar.open(db, config=only_sends) as instar,
            serving(Service.around(instar)) as local,
        ):
            await instar.tunnel.expose(port_of(local))
            prompt = await telegram.until_sent(1)
            nonce = instar.tunnel.pending_consent.nonce
            await until(lambda: not instar.tunnel._machine.is_busy)
            assert "Only the owner" in await telegram.press(prompt, 0, user=USER + 1)
            assert "Nothing changed" in await telegram.press(prompt, "tc:g:" + "0" * 32)
            assert not relay.leases
            assert "Approved" in await telegram.press(prompt, 0)
            assert await instar.tunnel.url() == relay.leases[0].url
            assert nonce.encode() not in b"".join(map(Path.read_bytes, tmp_path.glob("instar.db*")))


def write_config(folder, cloudflared, relay):
    section = settings(cloudflared, relay, enabled=False)
    lines = [f"{key} = {json.dumps(value)}" for key, value in section.items()]
    (folder / "instar.toml").write_text("\n".join(["[tunnel]", *lines]))


async def test_a_process_killed_on_the_relay_rotates_at_boot(tmp_path, anyio_backend):
    async with fake_relay() as relay, httpx.AsyncClient(headers=AUTHORIZED, timeout=60) as client:
        write_config(tmp_path, FakeCloudflared(tmp_path, "network"), relay)
        service = running_service(tmp_path, "--tunnel", "--backend", anyio_backend, command=COMMAND)
        with service as (process, url):
            await until(lambda: "tunnel approve" in (tmp_path / "serve.log").read_text())
            approve = [warm.instar_proto(), "tunnel", "approve", "--port", str(port_of(url))]
            approved = await anyio.run_process(approve, input=b"y\n", cwd=tmp_path)
            [lease] = relay.leases
            assert f"The relay is up: {lease.url}" in approved.stdout.decode()
            assert (await client.get(f"{lease.url}/tunnel")).json()["running"]
            process.kill()
            process.wait()

    # No tunnel is asked for this time, and the dead process's lock has yet to lapse.
    clock = VirtualClock(time.time())
    async with Instar.open(tmp_path / "instar.db", clock=clock) as instar:
        async with client_for(instar, authenticated=False) as local:
            assert (await local.get("/tunnel", headers=AUTHORIZED)).status_code == 403
        assert await instar.tunnel.refuses_credentials()
    clock.jump_to(clock.now() + LEASE_SECONDS + 1)
    async with Instar.open(tmp_path / "instar.db", clock=clock) as instar:
        assert not await instar.access.accepts_token(TOKEN)
        async with client_for(instar) as local:
            assert (await local.get("/tunnel")).json() == {"enabled": False, "url": None}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.both_loops
async def test_cloudflared_does_not_outlive_the_service(tmp_path, how, anyio_backend):
    cloudflared = FakeCloudflared(tmp_path, "silent")
    async with fake_relay() as relay:
        write_config(tmp_path, cloudflared, relay)
        with running_service(tmp_path, "--tunnel", "--backend", anyio_backend) as (process, _):
            await until(lambda: cloudflared.alive)
            os.kill(process.pid, how)
            await anyio.to_thread.run_sync(partial(process.wait, 60))
            await until(lambda: not cloudflared.alive)
