"""An operator follows up a complaint about yesterday. Screenshots go to .cache/page/."""

import json

import pytest
from playwright.async_api import expect

from instar_adapters.starlette import Service
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.routing import DoorResult
from instar_proto.times import iso
from tests.history.conftest import answering
from tests.live.shop import CONFIG, log_in
from tests.live.test_page import ARABIC, MARKUP, SCREENSHOTS, anyio_backend, browser  # noqa: F401
from tests.support.loopback import serving

pytestmark = pytest.mark.anyio

ITEMS = {
    "Never replace parts without asking me.": "Parts are replaced only after asking.",
    "Keep the old saddle.": "The old saddle is kept.",
}


def scripted():
    def paid(answer):
        return lambda data: DoorResult("ok", json.dumps(answer(data)), None, 900, 40)

    def extract(data):
        stated = ((q, text) for q, text in ITEMS.items() if q in data["message"]["text"])
        firm = {"signal": "new-ref", "refKind": "rule", "stance": "firm"}
        return {"signals": [firm | {"text": text, "quote": quote} for quote, text in stated]}

    def arccheck(data):
        ids = [i["id"] for i in data["items"] if "saddle" in i["text"]]
        return {"contradicts": ids * ("new saddle" in data["draft"]), "actsOn": []}

    model = ScriptedModel()
    model.on("topic-extraction", paid(extract))
    model.on("arccheck", paid(arccheck))
    issue = "It tells a customer what we pay our supplier."
    model.on("value-alignment", paid(lambda d: {"pass": "180" not in d["draft"], "issue": issue}))
    model.on("permission-intent", {"action": "discussion", "tier": 0, "confidence": 1})
    return model


async def have_a_bad_day(kit):
    """Gives that day's date."""
    instar = kit.instar

    @instar.tool
    async def add_part(part: str) -> dict:
        return {"added": part, "note": f"{ARABIC}\n{MARKUP}"}

    async def fit(context, text):
        if "REVIEW FEEDBACK" not in context:
            await add_part("new saddle")
            await add_part("brake pads")
        return "I have booked new brake pads and a new saddle for Friday."

    async def say(text, agent):
        who = {"sender": "c-118", "sender_name": "Customer 118", "scopes": ["customer:118"]}
        await instar.reply("order-2291", text, agent, max_redrafts=1, channel="email", **who)
        await kit.advance(minutes=7)

    await instar.topics.set_title("order-2291", "Cargo bike repair")
    await say(" ".join(ITEMS), answering("Understood."))
    for day in range(30):
        await say(f"Any news on day {day}?", answering("The frame is still at the welder's."))
        await kit.advance(hours=9)
    await kit.advance(days=1)
    date = iso(instar.driver.clock.now())[:10]
    await say("The brakes squeal. Can you sort the bike out for Friday?", fit)
    await say("Why is the wheel set so dear?", answering("We pay 180 for it ourselves."))
    await kit.advance(days=1)
    await say(f"I told you not to touch that! {MARKUP} {'unbroken' * 12}", answering("I am sorry."))
    await say(ARABIC, answering("Thank you."))
    return date


@pytest.mark.parametrize(("width", "scheme"), [(360, "light"), (1280, "dark")])
async def test_a_complaint_about_yesterday(browser, width, scheme):  # noqa: F811
    config = CONFIG | {"org": CONFIG["org"] | {"max_retries": 1}, "topics": {"keep_prompts": True}}
    config["permissions"] = CONFIG["permissions"] | {"default_role": "contributor"}
    async with (
        Harness.open(model=scripted(), config=config) as kit,
        serving(Service.around(kit.instar)) as url,
    ):
        date = await have_a_bad_day(kit)
        page = await browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)

        async def look(name, *, full_page=False):
            await page.wait_for_load_state()
            await page.screenshot(path=SCREENSHOTS / f"{name}-{width}.png", full_page=full_page)
            assert await page.evaluate("document.documentElement.scrollWidth") <= width
            assert await page.title() != "ran" and await page.locator("img, script").count() == 0

        await log_in(page, await kit.instar.access.login_link(url))
        await look("week", full_page=True)
        await page.get_by_role("link", name="Drafts sent back").click()
        await look("turns")
        await page.get_by_role("link", name="Cargo bike repair").first.click()
        await look("topic")
        await page.get_by_role("link", name="Read the conversation").click()
        await expect(page.get_by_text("Thank you.")).to_be_in_viewport()
        await look("conversation")
        await page.get_by_label("Date").fill(date)
        await page.get_by_role("button", name="Go to date").click()
        await expect(page.locator("#here")).to_contain_text("The brakes squeal")
        await expect(page.locator("#here")).to_be_in_viewport()
        await look("yesterday")
        await page.locator("#here").get_by_role("link", name="Explain").click()
        why = page.get_by_role("region", name="Explanation")
        await expect(why).to_contain_text("went out although it goes against")
        await look("explained")
        await why.get_by_text("arccheck, through").first.click()
        await why.screenshot(path=SCREENSHOTS / f"explanation-{width}.png")
        await why.get_by_role("link", name="The old saddle is kept.").first.click()
        await page.locator(".item[open]").get_by_role("link", name="in order-2291").click()
        await expect(page.locator("#here")).to_contain_text("Keep the old saddle.")
