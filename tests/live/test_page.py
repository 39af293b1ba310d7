"""The page in headless Chromium, at phone and desktop width. Screenshots go to .cache/page/."""

import subprocess
from pathlib import Path

import anyio
import pytest
from playwright.async_api import expect
from starlette.responses import HTMLResponse

from tests.live.shop import chromium, log_in, open_shop
from tests.support.http import COMMAND, running_service
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio

SCREENSHOTS = Path(__file__).parents[2] / ".cache" / "page"
MARKUP = "<img src=x onerror=\"document.title='ran'\"> </pre><script>document.title='ran'</script>"
TELEGRAM = "telegram:-1001234567890:123456789012345678901234567890"
ARABIC = "Kafka هو ما نستخدمه مع Postgres دائما"
# The distance from the left edge of each of these words, where it first comes in an element.
PLACES = """(element, words) => words.map(word => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    while (!texts.nextNode().data.includes(word));
    const start = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, start);
    range.setEnd(texts.currentNode, start + word.length);
    return range.getBoundingClientRect().left;
})"""
TOO_SMALL = """all => all.filter(each => {
    const box = each.getBoundingClientRect();
    return each.checkVisibility() && Math.min(box.width, box.height) < 43.5;
}).map(each => each.outerHTML)"""


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"  # Playwright has no other.


@pytest.fixture(scope="module")
async def browser(anyio_backend):
    async with chromium() as running:
        yield running


@pytest.fixture
async def site():
    async with open_shop() as opened:
        yield opened


async def make_it_messy(shop):
    instar = shop.instar

    @instar.tool(approval=True)
    async def refund(order: str, euros: float, note: str) -> str:
        return "done"

    async def agent(context, text):
        await refund("A-2291", 80, f"{ARABIC}\n{MARKUP}")
        return "A colleague will look at it."

    await shop.say(
        "workshop", "mechanic", "We close on Fridays.", "It closes on Fridays.", replaces="Mondays"
    )
    await shop.say(TELEGRAM, "owner", "Hello.")
    await instar.reply(TELEGRAM, "Please sort out my order.", agent, sender="owner")
    await instar.promise(TELEGRAM, f"{MARKUP} {'unbroken' * 12}")
    await instar.review(TELEGRAM, f"{'All is well. ' * 40}{MARKUP} We pay 180.", channel="telegram")
    await instar.topics.record("webshop", f"{MARKUP} {'unbroken' * 12}")
    for number in range(500):
        await instar.topics.record(
            TELEGRAM, f"Part {number} is kept on shelf {number % 9}.", settled=number % 3 == 0
        )


@pytest.mark.parametrize(("width", "scheme"), [(360, "light"), (1280, "light"), (768, "dark")])
async def test_an_operators_round(browser, site, width, scheme):
    shop, url = site
    await make_it_messy(shop)
    page = await browser.new_page(viewport={"width": width, "height": 740}, color_scheme=scheme)
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def region(name):
        return page.get_by_role("region", name=name, exact=True)

    async def press(within, button, outcome):
        await within.get_by_role("button", name=button, exact=True).first.click()
        await expect(page.get_by_role("status")).to_have_text(outcome)
        await expect(page.get_by_role("status")).to_be_in_viewport()

    async def look(name):
        await page.wait_for_load_state()
        await page.screenshot(path=SCREENSHOTS / f"{name}-{width}.png", full_page=True)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert await page.locator(".body").evaluate_all(overflowing) == 0
        assert await page.title() != "ran" and await page.locator("img, script").count() == 0
        if width < 600:
            assert await page.locator("a, button, summary, input").evaluate_all(TOO_SMALL) == []
        await expect(page.get_by_text("server's log")).to_have_count(0)

    await log_in(page, await shop.instar.access.login_link(url))
    await look("overview")
    await expect(page.get_by_role("searchbox", name="Search")).to_be_in_viewport()
    draft = region("Held drafts").locator("article").first
    await draft.get_by_text("Edit", exact=True).click()
    await expect(draft.get_by_role("button", name="Release", exact=True)).to_be_hidden()
    await draft.get_by_label("Text to send").fill("That covers fitting.\nShall I book it?")
    await look("editing")
    await press(draft, "Release this text", "Released the draft as edited.")
    await press(region("Held calls"), "Approve", "Approved the call.")
    await press(region("Disputes"), "Confirm", "Confirmed the item.")
    await press(region("Overdue promises"), "Mark kept", "Closed the promise as kept.")
    await shop.kit.idle()
    sent = [notice.text for notice in shop.kit.notices if notice.kind == "draft-released"]
    assert sent == ["That covers fitting.\nShall I book it?"]

    await page.get_by_role("searchbox", name="Search").fill("host")
    await page.get_by_role("button", name="Search").click()
    await expect(page.get_by_role("link", name="Wheel upgrade")).to_have_count(0)
    await look("search")
    await page.get_by_role("link", name="is hosted in Oslo").click()
    item = page.locator(".item[open]")
    await expect(item.get_by_text("We host in Oslo, not Dublin.")).to_be_visible()
    await expect(item.get_by_role("link", name="hosted in Dublin")).to_be_visible()
    await look("topic")
    await item.get_by_text("Correct", exact=True).click()
    await item.get_by_label("What is right").fill("The shop is hosted in Bergen.")
    await press(item, "Replace the item", "Corrected the item.")
    await expect(item).to_contain_text("The operator recorded it")
    await page.get_by_label("A message").fill("Where do we host?")
    await page.get_by_role("button", name="Brief").click()
    await expect(region("Briefing")).to_contain_text("for that message")
    await expect(region("Briefing")).to_contain_text("Bergen")

    await page.goto(f"{url}/dashboard?topic={TELEGRAM}")
    await look("long-topic")
    assert (await region("Items").bounding_box())["height"] < 50 * (85 if width < 600 else 42)
    await page.get_by_role("link", name="Logs", exact=True).click()
    await expect(region("Reviews")).to_contain_text("released by the operator, with an edit")
    await look("logs")
    await page.get_by_role("link", name="Tool calls").click()
    await look("calls")

    await page.get_by_role("searchbox", name="Search").fill("c-13")
    await page.keyboard.press("Enter")
    await region("People").get_by_role("link", name="c-131").click()
    async with page.expect_download() as export:
        await page.get_by_role("link", name="Export as JSON").click()
    assert "gravel bike" in await anyio.Path(await (await export.value).path()).read_text()
    await page.get_by_text("Erase", exact=True).click()
    await look("person")
    await press(page, "Erase for good", "Erased the person.")
    await page.goto(f"{url}/dashboard?q=gravel")
    await expect(page.get_by_text("Nothing has all")).to_be_visible()
    assert all(address.startswith(url) for address in requested)
    await page.close()


async def test_arabic_runs_right_to_left_around_a_latin_word(browser, site):
    shop, url = site
    await shop.instar.topics.record("arabic", ARABIC, settled=True)
    await shop.instar.review("arabic", f"{ARABIC} 180", channel="email")
    page = await browser.new_page(viewport={"width": 900, "height": 740})
    await log_in(page, await shop.instar.access.login_link(url))
    await page.goto(f"{url}/dashboard?topic=arabic")
    await page.screenshot(path=SCREENSHOTS / "arabic.png", full_page=True)
    for part in (".draft", ".item .text", ".body > .briefing"):
        places = await page.locator(part).evaluate(PLACES, ARABIC.split())
        assert places == sorted(places, reverse=True), part
    await page.close()


async def test_a_double_click_acts_once(browser, site):
    shop, url = site
    page = await browser.new_page()
    await log_in(page, await shop.instar.access.login_link(url))
    await page.get_by_role("button", name="Release", exact=True).dblclick()
    await expect(page.get_by_role("status")).to_contain_text("Released the draft.")
    await shop.kit.idle()
    assert sum(notice.kind == "draft-released" for notice in shop.kit.notices) == 1
    await page.close()


async def test_a_copy_of_a_form_on_another_origin_does_nothing(browser, site):
    shop, url = site
    page = await browser.new_page()
    await log_in(page, await shop.instar.access.login_link(url))
    form = await page.locator("#held-drafts form").first.evaluate("form => form.outerHTML")
    copy = HTMLResponse(form.replace('action="dashboard-act', f'action="{url}/dashboard-act'))

    async def other_site(scope, receive, send):
        if scope["type"] == "http":
            await copy(scope, receive, send)

    async with serving(other_site) as elsewhere:
        await page.goto(elsewhere)
        await page.get_by_role("button", name="Release").click()
        await expect(page.get_by_role("alert")).to_contain_text("other sites")
    assert len(await shop.instar.org.drafts()) == 1
    await page.close()


async def test_two_services_by_command_with_a_pin_on_one_and_a_link_on_the_other(browser, tmp_path):
    async def command(folder, *words):
        done = await anyio.run_process([*COMMAND, *words], cwd=folder, stderr=subprocess.STDOUT)
        return done.stdout.decode().strip()

    one, other = tmp_path / "one", tmp_path / "other"
    one.mkdir(), other.mkdir()
    page = await browser.new_page(viewport={"width": 360, "height": 740})
    with running_service(one) as (_, reading), running_service(other) as (_, acting):
        await page.goto(reading)
        await page.get_by_label("PIN").fill("x")
        await page.get_by_role("button").click()
        await expect(page.get_by_role("alert")).to_have_text("That PIN is wrong.")
        await page.screenshot(path=SCREENSHOTS / "login.png")
        await page.get_by_label("PIN").fill(await command(one, "token", "--pin"))
        await page.get_by_role("button").click()
        await page.wait_for_url("**/dashboard")
        await log_in(page, await command(other, "login"))
        assert page.url.startswith(acting)
        await expect(page.get_by_text("only reads")).to_have_count(0)
        await page.get_by_role("button", name="Log out").click()
        await expect(page.get_by_label("PIN")).to_be_visible()
        await page.goto(f"{reading}/dashboard/")
        await expect(page.get_by_text("This login only reads")).to_be_visible()
    await page.close()
