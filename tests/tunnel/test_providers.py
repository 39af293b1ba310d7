import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from instar_adapters.anyio._clock import SystemClock
from instar_adapters.anyio._concurrency import Outcome, task_group
from instar_adapters.tunnels._localtunnel import Localtunnel
from instar_proto.errors import TaskFailed
from tests.conftest import DEAD_END, DEAD_PORT
from tests.support.loopback import serving
from tests.support.relay import fake_relay, until
from tests.tunnel.stage import DNS_WAIT, port_of, staged

pytestmark = pytest.mark.anyio

NO_RELAY = {"relay_providers": []}


async def reason(stage):
    return (await stage.tunnel.status()).lifecycle.last_failure_reason


async def test_a_quick_tunnel_gets_no_settings_but_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNNEL_LOGLEVEL", "fatal")
    monkeypatch.setenv("TUNNEL_TOKEN", "for-a-named-tunnel")
    async with staged(tmp_path, "noisy") as stage:
        await stage.expose()
        [run] = stage.cloudflared.runs
        assert await stage.tunnel.url() == f"https://{run['hostname']}"
        config = run["arguments"][3]
        assert run["arguments"] == [
            *("tunnel", "--no-autoupdate", "--config", config),
            *("--metrics", "127.0.0.1:0", "--url", stage.local),
        ]
        assert run["environment"] == {}
    assert all(line.startswith("#") for line in lines_of(config))


def lines_of(path):
    return Path(path).read_text().splitlines()


async def test_a_named_tunnel_comes_first_with_its_token_in_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNNEL_TOKEN", "the-token")
    async with staged(tmp_path, "ok", tunnel={"hostname": "agent.invalid"}) as stage:
        stage.cloudflared.name_tunnel("agent.invalid", stage.local)
        await stage.expose()
        status, [run] = await stage.tunnel.status(), stage.cloudflared.runs
        assert (status.url, status.type) == ("https://agent.invalid", "named")
        assert run["arguments"] == ["tunnel", "--no-autoupdate", "--metrics", "127.0.0.1:0", "run"]
        assert run["environment"] == {"TUNNEL_TOKEN": "the-token"}


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("rate-limited", "rate-limited"), ("network", "network"), ("crash", "process-exit")],
)
async def test_why_cloudflared_failed(tmp_path, mode, expected):
    async with staged(tmp_path, mode, tunnel=NO_RELAY) as stage:
        await stage.expose()
        assert (await stage.state(), await reason(stage)) == ("exhausted", expected)


async def test_a_missing_program_is_looked_for_again(tmp_path, caplog):
    async with staged(tmp_path, "ok", tunnel=NO_RELAY) as stage:
        away = stage.cloudflared.path.rename(tmp_path / "away")
        await stage.expose()
        assert await reason(stage) == "binary-missing"
        assert caplog.text.count("binary-missing") == 1
        away.rename(stage.cloudflared.path)
        await stage.kit.advance(20 + DNS_WAIT)
        assert await stage.state() == "active"


async def test_a_new_name_is_not_looked_up_at_once_and_a_miss_kills_no_tunnel(tmp_path):
    async with staged(tmp_path, "ok") as stage:
        stage.cloudflared.resolves = False
        await stage.tunnel.expose(port_of(stage.local))
        await stage.kit.advance(DNS_WAIT - 1)
        assert stage.cloudflared.requests == 0
        await stage.kit.advance(31 * 60)
        assert (await stage.state(), stage.tunnel.pending_consent) == ("starting", None)
        stage.cloudflared.resolves = True
        await stage.kit.advance(30)
        assert await stage.state() == "active"
        stage.cloudflared.resolves = False
        await stage.kit.advance(600)
        assert (await stage.state(), len(stage.cloudflared.runs)) == ("active", 1)


async def test_a_live_program_whose_url_has_died_is_replaced(tmp_path):
    async with staged(tmp_path, "ok") as stage:
        await stage.expose()
        [first] = stage.cloudflared.runs
        stage.cloudflared.forgotten.add(first["hostname"])
        await stage.kit.advance(120)
        stage.cloudflared.forgotten.clear()
        await stage.kit.advance(300)
        assert len(stage.cloudflared.runs) == 1
        stage.cloudflared.forgotten.add(first["hostname"])
        await stage.kit.advance(300)
        _, second = stage.cloudflared.runs
        assert await stage.tunnel.url() == f"https://{second['hostname']}"
        assert stage.cloudflared.alive == [second["pid"]]


@pytest.mark.parametrize(("protocol", "runs"), [("auto", 2), ("http2", 1)])
async def test_http2_serves_where_udp_is_blocked(tmp_path, protocol, runs):
    async with staged(tmp_path, "no-udp", tunnel={"protocol": protocol}) as stage:
        await stage.expose()
        assert (await stage.state(), len(stage.cloudflared.runs)) == ("active", runs)
        assert stage.cloudflared.runs[-1]["arguments"][2:4] == ["--protocol", "http2"]


async def test_a_start_that_hangs_is_ended(tmp_path):
    async with staged(tmp_path, "silent", tunnel=NO_RELAY) as stage:
        await stage.tunnel.expose(port_of(stage.local))
        await until(lambda: stage.cloudflared.alive)
        stage.kit.clock.jump_to(stage.kit.clock.now() + 30)
        await until(lambda: not stage.cloudflared.alive)
        assert await reason(stage) == "timeout"


async def test_a_dead_cloudflared_is_noticed_and_replaced(tmp_path):
    async with staged(tmp_path, "ok") as stage:
        await stage.expose()
        first = await stage.tunnel.url()
        os.kill(*stage.cloudflared.alive, signal.SIGKILL)
        await until(lambda: stage.tunnel._machine.state == "retrying")
        await stage.kit.advance(5 + DNS_WAIT)
        assert await stage.tunnel.url() != first


async def test_one_that_ignores_sigterm_is_killed(tmp_path):
    async with staged(tmp_path, "stubborn") as stage:
        await stage.expose()
        assert stage.cloudflared.alive
        await stage.tunnel.stop()
        assert not stage.cloudflared.alive


async def test_a_redirect_does_not_pass_the_probe(tmp_path):
    app = Starlette(routes=[Route("/health", RedirectResponse("/ok")), Route("/ok", Response())])
    async with staged(tmp_path, "ok", tunnel=NO_RELAY, app=app) as stage:
        await stage.expose()
        await stage.kit.advance(12)
        assert await reason(stage) == "reachability-failed"
        assert not stage.cloudflared.alive


@asynccontextmanager
async def relayed(relay):
    """A bare client in front of an echo server. Gives its URL and its end, each as an `Outcome`."""

    async def echo(request):
        return Response(await request.body())

    url, end = Outcome(), Outcome()

    async def run(port):
        with pytest.raises(TaskFailed) as failure:
            await Localtunnel(relay.url, SystemClock()).run(port, url.set)
        end.set(failure.value.reason)

    app = Starlette(routes=[Route("/", echo, methods=["POST"])])
    async with serving(app) as local, task_group() as group:
        group.start_soon(run, port_of(local))
        yield url, end
        group.cancel_scope.cancel()


@pytest.mark.parametrize(("count", "limit", "sockets"), [(4, 4, 4), (None, 4, 1), (6, 2, 2)])
async def test_more_visitors_than_sockets(count, limit, sockets):
    async def visit(number):
        body = bytes([number]) * 200_000
        answer = await client.post(await url.get(), content=body, headers={"Connection": "close"})
        assert answer.content == body

    async with fake_relay() as relay, httpx.AsyncClient(timeout=60) as client:
        relay.max_conn_count, relay.socket_limit = count, limit
        async with relayed(relay) as (url, _):
            async with task_group() as visitors:
                for number in range(10):
                    visitors.start_soon(visit, number)
            [lease] = relay.leases
            await until(lambda: lease.sockets == sockets)
            assert lease.accepted >= 10
        await until(lambda: lease.sockets == 0)
        lease.revoke()
        await until(lambda: lease.is_dead)
        assert (await client.post(lease.url)).status_code == 404


async def test_a_lost_lease_ends_the_client():
    async with fake_relay() as relay, relayed(relay) as (url, end):
        await url.get()
        relay.leases[0].revoke()
        assert await end.get() == "network"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Response(status_code=429), "rate-limited"),
        (JSONResponse({"message": "no"}, 403), "unknown"),
        (Response("<html>"), "unknown"),
        (Response(b" " * 100_000), "unknown"),
        (JSONResponse({"url": "javascript:alert(1)", "port": DEAD_PORT}), "unknown"),
        (JSONResponse({"url": f"{DEAD_END}\nPIN: 1", "port": DEAD_PORT}), "unknown"),
        (JSONResponse({"url": DEAD_END, "port": 70_000}), "unknown"),
    ],
)
async def test_a_bad_lease_fails_at_once(answer, expected):
    async with fake_relay() as relay:
        relay.answer = answer
        async with relayed(relay) as (_, end):
            with anyio.fail_after(60):
                assert await end.get() == expected
