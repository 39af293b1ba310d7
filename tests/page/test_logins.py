"""Who may act on the page, and the forms' guards."""

import json

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import UsageError
from tests.page.visitor import filled, logged_in, press, words
from tests.support.http import client_for

pytestmark = pytest.mark.anyio

BEACON = {"beacon": {"enabled": True}}


@pytest.fixture
async def kit(anyio_backend):
    async with Harness.open(config=BEACON) as harness:
        await harness.instar.beacon.promise("t", "I will look into it.")
        yield harness


async def is_pending(kit):
    return (await kit.instar.beacon.get("CMT-001")).status == "pending"


async def test_a_link_works_once_and_looking_at_it_does_not_use_it(kit):
    link = await kit.instar.access.login_link("http://127.0.0.1/dashboard/")
    async with (
        client_for(kit.instar, authenticated=False) as operator,
        client_for(kit.instar, authenticated=False) as other,
    ):
        preview = await other.get(link)
        assert not other.cookies
        form = await operator.get(link)
        assert "Mark kept" in words(await press(operator, form, "Log in"))
        assert "Mark kept" in words(await press(operator, form, "Log in"))  # A double click.
        assert (await press(other, preview, "Log in")).status_code == 403
        assert (await operator.get("/commitments")).status_code == 401
        await kit.advance(hours=12)
        assert (await operator.get("/dashboard")).status_code == 401


@pytest.mark.parametrize("end", ["time", "rotation"])
async def test_an_unused_link_ends(kit, end):
    link = await kit.instar.access.login_link("http://127.0.0.1")
    await (kit.advance(minutes=10) if end == "time" else kit.instar.access.rotate())
    async with client_for(kit.instar, authenticated=False) as client:
        refused = await press(client, await client.get(link), "Log in")
    assert refused.status_code == 403 and "has expired" in words(refused)


async def test_a_pin_only_reads_even_with_the_operators_form(kit):
    async with logged_in(kit.instar) as operator, logged_in(kit.instar, by_pin=True) as reader:
        page = await reader.get("/dashboard")
        assert "I will look into it." in words(page) and "only reads" in words(page)
        assert "dashboard-act" not in page.text
        refused = await press(reader, await operator.get("/dashboard"), "Mark kept")
        assert refused.status_code == 403 and await is_pending(kit)
        [key] = reader.cookies.values()
        assert (await reader.post("/login", data={"key": key})).status_code == 403


@pytest.mark.parametrize(
    "change",
    [
        {"headers": {"Sec-Fetch-Site": "cross-site"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"Origin": "http://127.0.0.1:8000"}},
        {"headers": {"Origin": "null"}},
        {"token": ""},
        {"token": f"9999999999.{'0' * 32}.{'0' * 64}"},
    ],
)
@pytest.mark.parametrize("auth", [True, False])
async def test_a_form_from_elsewhere_does_nothing(change, auth):
    async with Harness.open(config=BEACON | {"server": {"auth": auth}}) as kit:
        await kit.instar.beacon.promise("t", "Soon.")
        async with logged_in(kit.instar, by_pin=not auth) as client:
            page = await client.get("/dashboard")
            assert (await press(client, page, "Mark kept", **change)).status_code == 403
            assert await is_pending(kit)
            await press(client, page, "Mark kept", headers={"Origin": "http://127.0.0.1"})
            assert not await is_pending(kit)


async def test_a_form_belongs_to_its_login_and_to_its_day(kit):
    async with logged_in(kit.instar) as one, logged_in(kit.instar) as other:
        assert (await press(other, await one.get("/dashboard"), "Mark kept")).status_code == 403
    async with client_for(kit.instar) as bearer:
        page = await bearer.get("/dashboard")
        await kit.advance(days=1.1)
        assert "out of date" in words(await press(bearer, page, "Mark kept"))
    assert await is_pending(kit)


async def test_a_form_that_comes_again_counts_once_also_after_a_restart(kit):
    async with logged_in(kit.instar) as client:
        page, answers = await client.get("/dashboard"), []

        async def click():
            answers.append(words(await press(client, page, "Mark kept")))

        async with anyio.create_task_group() as group:
            group.start_soon(click)
            group.start_soon(click)
        cookies = client.cookies
    await kit.restart()
    async with client_for(kit.instar, authenticated=False) as client:
        client.cookies = cookies
        await click()
        log = words(await client.get("/dashboard-logs?log=operator"))
    assert all("Closed the promise as kept." in answer for answer in answers)
    assert sum("counted once" in answer for answer in answers) == 2
    assert log.count("Closed the promise as kept.") == 1


async def test_a_bad_form_is_refused_and_leads_only_to_the_page(kit):
    async with logged_in(kit.instar) as client:
        page = await client.get("/dashboard?done=<b>Pay+me")
        assert "Pay me" not in words(page)
        for bad in ({"action": "rotate"}, {"id": "x" * 999}, {"topic": "<b>"}):
            assert (await press(client, page, "Mark kept", **bad)).status_code == 400
        assert (await client.post("/dashboard-act", content="a=1&" * 99)).status_code == 413
        address, fields = filled(page, "Mark kept")
        done = await client.post(address, data=fields | {"back": "//elsewhere.test/?topic=t&x=1"})
    assert done.headers["location"] == "dashboard?topic=t&done=deliver"


async def test_two_instances_on_one_host_keep_their_own_logins(kit):
    async with (
        Harness.open(seed=1) as second,
        logged_in(kit.instar) as here,
        logged_in(second.instar) as there,
    ):
        there.cookies.update(here.cookies)
        here.cookies.update(there.cookies)
        assert [(await c.get("/dashboard")).status_code for c in (here, there)] == [200, 200]
        await there.post("/logout")
        here.cookies = there.cookies
        assert [(await c.get("/dashboard")).status_code for c in (here, there)] == [200, 401]


async def test_a_trailing_slash_leads_to_the_page(kit):
    async with client_for(kit.instar) as client:
        page = await client.get("/dashboard/?topic=t", follow_redirects=True)
    assert (page.status_code, str(page.url)) == (200, "http://127.0.0.1/dashboard?topic=t")


@pytest.mark.parametrize("url", ["", "127.0.0.1:4040", "http://a b", "http://a/?x=1", None])
async def test_a_link_needs_an_address(kit, url):
    with pytest.raises(UsageError, match="service's address"):
        await kit.instar.access.login_link(url)


def test_the_login_command(cli, tmp_path):
    status, _, error = cli("login", "--db", "typo.db")
    assert status == 1 and "no database at" in error and not (tmp_path / "typo.db").exists()
    cli("token")
    assert cli("login")[1].startswith("http://127.0.0.1:4040/login?key=")
    link = json.loads(cli("login", "--url", "https://example.test/", "--json")[1])["link"]

    async def follow():
        async with Instar.open("instar.db") as instar, client_for(instar, authenticated=False) as c:
            form = await c.get(link.removeprefix("https://example.test"))
            return words(await press(c, form, "Log in"))

    assert anyio.run(follow).startswith("Nothing needs you")
