import json

import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import ConfigError
from tests.support.http import client_for

pytestmark = pytest.mark.anyio


async def status(client, token):
    headers = {"Authorization": f"Bearer {token}".encode()}
    return (await client.get("/topic-intent", headers=headers)).status_code


async def log_in(client, pin):
    return (await client.post("/login", data={"pin": pin})).status_code


async def test_every_route_but_two_needs_the_token_even_from_loopback(kit):
    async with client_for(kit.instar, authenticated=False) as client:
        open_paths = set()
        for path, methods in (await client.get("/openapi.json")).json()["paths"].items():
            for method in methods:
                if (await client.request(method, path)).status_code != 401:
                    open_paths.add(path)
        assert open_paths == {"/health", "/ready", "/openapi.json"}
        assert [await status(client, token) for token in ("", "wrong", "é")] == [401, 403, 403]
        assert (await client.get("/dashboard")).status_code == 401


async def test_a_login_opens_the_page_alone_until_it_ends(kit, client):
    async with client_for(kit.instar, authenticated=False) as browser:
        for end in (
            lambda: browser.post("/logout"),
            lambda: kit.advance(days=7),
            lambda: client.post("/auth/rotate"),
        ):
            assert await log_in(browser, (await kit.instar.access.credentials()).pin) == 303
            cookie = {"Cookie": "; ".join(map("=".join, browser.cookies.items()))}
            assert (await browser.get("/dashboard")).status_code == 200
            assert (await browser.get("/topic-intent")).status_code == 401
            await end()
            assert (await browser.get("/dashboard", headers=cookie)).status_code == 401
    assert (await client.get("/topic-intent")).status_code == 403


async def test_wrong_pins_lock_the_login_across_a_restart(kit):
    pin = (await kit.instar.access.credentials()).pin
    for _ in range(4):
        async with client_for(kit.instar, authenticated=False) as client:
            assert [await log_in(client, "x") for _ in range(6)] == [403] * 5 + [429]
        await kit.restart(down=60)
        async with client_for(kit.instar, authenticated=False) as client:
            assert await log_in(client, pin) == 429
        await kit.advance(minutes=14)
    async with client_for(kit.instar, authenticated=False) as client:
        locked = await client.post("/login", data={"pin": pin})
        assert locked.headers["retry-after"] == str(23 * 3600)
        await kit.advance(hours=23)
        assert await log_in(client, pin) == 303


async def test_a_retired_token_stays_refused_though_it_is_in_the_environment(monkeypatch):
    monkeypatch.setenv("INSTAR_TOKEN", "first\n")
    async with Harness.open() as kit:
        assert (await kit.instar.access.credentials()).token == "first"
        rotated = await kit.instar.access.rotate()
        assert rotated.token not in repr(rotated)
        await kit.restart()
        async with client_for(kit.instar) as client:
            assert [await status(client, t) for t in ("first", rotated.token)] == [403, 200]
        monkeypatch.setenv("INSTAR_TOKEN", "second")
        await kit.restart()
        async with client_for(kit.instar) as client:
            assert [await status(client, t) for t in (rotated.token, "second")] == [403, 200]


async def test_a_token_that_no_header_could_carry_is_refused(monkeypatch):
    monkeypatch.setenv("INSTAR_TOKEN", "two wörds")
    async with Instar.open(":memory:") as instar:
        with pytest.raises(ConfigError, match="INSTAR_TOKEN"):
            await instar.access.credentials()


async def test_no_credential_works_while_the_tunnel_owes_a_rotation(kit, client, monkeypatch):
    async def refuses():
        return True

    pin = (await kit.instar.access.credentials()).pin
    async with client_for(kit.instar, authenticated=False) as browser:
        await log_in(browser, pin)
        monkeypatch.setattr(kit.instar.tunnel, "refuses_credentials", refuses)
        assert (await browser.get("/dashboard")).status_code == 403
        assert await log_in(browser, pin) == 403
    assert (await client.get("/topic-intent")).status_code == 403
    assert (await client.get("/health")).status_code == 200


async def test_with_auth_off_only_other_sites_are_refused():
    async with (
        Harness.open(config={"server": {"auth": False}}) as kit,
        client_for(kit.instar, authenticated=False) as client,
    ):
        assert (await client.get("/dashboard")).status_code == 200
        assert (await client.delete("/topic-intent/1")).status_code == 200
        foreign = {"Sec-Fetch-Site": "cross-site"}
        assert (await client.delete("/topic-intent/1", headers=foreign)).status_code == 403


def test_the_token_command(cli, tmp_path):
    first = json.loads(cli("token", "--json")[1])
    assert cli("token") == (0, first["token"] + "\n", "")
    assert cli("token", "--pin")[1].strip() == first["pin"] and len(first["pin"]) == 6
    assert first["token"] != cli("token", "--rotate")[1].strip() == cli("token")[1].strip()
    assert (tmp_path / "instar.db").stat().st_mode & 0o077 == 0


def test_a_mistyped_database_is_not_taken_for_the_services(cli, tmp_path):
    status, output, error = cli("token", "--rotate", "--db", "typo.db")
    assert (status, output) == (1, "") and "no database at" in error
    assert not (tmp_path / "typo.db").exists()
    assert "making a new database" in cli("token", "--db", "typo.db")[2]
