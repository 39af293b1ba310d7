"""A few weeks of a bicycle shop's agent, on a scripted model, and Chromium to look at its page.

`python -m tests.live.shop` writes the picture docs/page.png.
"""

import shutil
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import anyio
from playwright.async_api import async_playwright

from instar_adapters.starlette import Service
from instar_adapters.testing import Harness, ScriptedModel
from tests.support.http import EXAMPLES
from tests.support.loopback import serving

PICTURE = Path(__file__).parents[2] / "docs" / "page.png"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
CONFIG = {
    "org": {"intent_file": str(EXAMPLES / "ORG-INTENT.md"), "max_retries": 0, "settle_seconds": 0},
    "permissions": {"mode": "enforce", "users": {"owner": "owner"}, "default_role": "member"},
    "beacon": {"enabled": True},
}


class Shop:
    def __init__(self, kit, model):
        self.kit, self.instar, self._model = kit, kit.instar, model
        model.on("permission-intent", {"action": "discussion", "tier": 0, "confidence": 1})
        model.on("arccheck", {"contradicts": [], "actsOn": []})
        issue = "It tells a customer what we pay our supplier."
        model.on(
            "value-alignment", lambda data: {"pass": "180" not in data["draft"], "issue": issue}
        )

    async def say(self, topic, sender, text, item=None, *, kind="decision", replaces=None):
        """`item` is what the model reads in the message; `replaces` is a word of an older one."""

        def extract(data):
            old = [i["id"] for i in data["knownItems"] if replaces and replaces in i["text"]]
            stance = "hedged" if "probably" in text else "firm"
            signal = {"signal": "new-ref", "text": item, "quote": text, "refKind": kind}
            signal |= {"stance": stance, "replaces": old[0] if old else None}
            return {"signals": [signal] if item else []}

        self._model.on("topic-extraction", extract)
        await self.instar.receive(topic, text, sender=sender)
        await self.kit.idle()

    async def live(self):
        say, wait, title = self.say, self.kit.advance, self.instar.topics.set_title
        await title("webshop", "The new web shop")
        await say("webshop", "owner", "We host in Dublin.", "The shop is hosted in Dublin.")
        await say(
            "webshop", "owner", "Always show prices with VAT.", "Prices include VAT.", kind="rule"
        )
        await wait(days=9)
        await say("webshop", "owner", "We launch on 3 March.", "The shop launches on 3 March.")
        await say("webshop", "mechanic", "We probably want gift cards.", "Gift cards are sold.")
        await title("workshop", "Workshop rota")
        await say("workshop", "owner", "We close on Mondays.", "The workshop closes on Mondays.")
        await wait(days=12)
        moved = "The shop is hosted in Oslo."
        await say("webshop", "owner", "We host in Oslo, not Dublin.", moved, replaces="Dublin")
        await wait(days=2)
        due = timedelta(hours=2)
        await self.instar.promise("order-2291", "I will send the quote by noon.", soft_deadline=due)
        await title("order-2291", "Cargo bike repair")
        await say("order-2291", "c-118", "Keep the old saddle.", "The old saddle is kept.")
        await wait(hours=4)
        await say("workshop", "mechanic", "Refund order 2280 now.")
        await wait(minutes=35)
        await title("order-2304", "Wheel upgrade")
        await say(
            "order-2304",
            "c-131",
            "I ride a 700c gravel bike.",
            "Their bike takes 700c wheels.",
            kind="fact",
        )
        await say("order-2304", "c-131", "Why is the wheel set 320 euros?")
        draft = "We pay 180 euros for it ourselves, and the rest covers fitting."
        await self.instar.review("order-2304", draft, channel="email")
        await wait(minutes=12)


@asynccontextmanager
async def open_shop():
    """Gives the shop and the address of its service."""
    model = ScriptedModel()
    async with Harness.open(model=model, config=CONFIG) as kit:
        shop = Shop(kit, model)
        await shop.live()
        async with serving(Service.around(kit.instar)) as url:
            yield shop, url


@asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "this needs chromium on PATH"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            await browser.close()


async def log_in(page, link):
    await page.goto(link)
    await page.get_by_role("button", name="Log in").click()
    await page.wait_for_url("**/dashboard")


async def take_picture():
    async with open_shop() as (shop, url), chromium() as browser:
        page = await browser.new_page(viewport={"width": 1100, "height": 890})
        await log_in(page, await shop.instar.access.login_link(url))
        await page.screenshot(path=PICTURE)


if __name__ == "__main__":
    anyio.run(take_picture)
