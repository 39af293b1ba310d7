"""The page in headless Chromium, at phone and desktop width. Screenshots go to .cache/page/."""

import shutil
import time
from pathlib import Path

import anyio
import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from instar_adapters import Instar
from instar_proto.times import DAY
from instar_proto.topics import Evidence
from instar_proto.topics.events import Import, ImportedRef
from tests.support.http import EVERY_AREA, running_service

SCREENSHOTS = Path(__file__).parents[2] / ".cache" / "page"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = "<img src=x onerror=\"document.title='ran'\"> </pre><script>document.title='ran'</script>"
ITEMS = [
    (
        "decision",
        "Login is by magic link.",
        {"extract-user": 60, "user-affirm": 41, "user-reref": 9},
    ),
    ("goal", "Find out why churn rose in March.", {"extract-user": 6, "user-affirm": 4}),
    ("fact", "We host in Dublin.", {"extract-user": 30, "user-affirm": 20, "conflict-mark": 2}),
    ("fact", "We host in Oslo.", {"extract-user": 8, "user-affirm": 5, "conflict-mark": 2}),
    ("decision", "Ship on Fridays.", {"extract-agent": 25, "extract-user": 21, "contradiction": 7}),
    ("fact", f"{MARKUP} {'unbroken' * 12} 予算は五万円", {"extract-user": 0}),
]


async def fill(db):
    def ref(number, kind, text, days_ago):
        events = tuple(
            Evidence(f"r{number}", event, f"m{days}", time.time() - days * DAY)
            for event, days in days_ago.items()
        )
        return ImportedRef(f"r{number}", kind, text, events)

    async with Instar.open(db) as instar:
        await instar.topics._send("launch", Import(tuple(ref(n, *i) for n, i in enumerate(ITEMS))))
        await instar.topics.ask("launch", "r1")
        await instar.topics.record("C024BE91L:" + "1712345678." * 8, "Keep answers short.")
        return await instar.access.credentials()


def busy_the_other_areas(url, token):
    promise = {"userRequest": MARKUP, "agentResponse": "I will report back.", "topicId": "launch"}
    order = {"author": "user", "text": "Deploy to production now.", "sender": "U2"}
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=60) as client:
        for path, body in (
            ("commitments", promise),
            ("topic-intent/ops/messages", order),
            ("topic-intent/ops/review", {"draftText": f"We buy it for 180 euros. {MARKUP}"}),
        ):
            client.post(f"{url}/{path}", json=body).raise_for_status()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    credentials = anyio.run(fill, folder / "instar.db")
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    (folder / "instar.toml").write_text(EVERY_AREA)
    service = running_service(folder, "--model", "openai:none", token="")
    with service as (_, url), sync_playwright() as playwright:
        busy_the_other_areas(url, credentials.token)
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser, url, credentials.pin
        browser.close()


@pytest.mark.parametrize(("width", "scheme"), [(360, "light"), (1280, "light"), (768, "dark")])
def test_log_in_read_a_topic_and_log_out(site, width, scheme):
    browser, url, pin = site
    page = browser.new_page(viewport={"width": width, "height": 740}, color_scheme=scheme)
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def look(name):
        page.screenshot(path=SCREENSHOTS / f"{name}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.title() != "ran" and page.locator("img, script").count() == 0
        expect(page.get_by_text("server's log")).to_have_count(0)

    page.goto(url)
    page.get_by_label("PIN").fill("x")
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_have_text("That PIN is wrong.")
    look("login")
    page.get_by_label("PIN").fill(pin)
    page.get_by_role("button").click()
    expect(page.get_by_role("region", name="Topics")).to_contain_text("2 in conflict")
    look("home")
    refusal = page.get_by_role("row").filter(has_text="floor-no-grant")
    assert refusal.bounding_box()["height"] < 90
    models = page.get_by_role("region", name="Models").locator(".body")
    assert models.evaluate("body => body.scrollWidth <= body.clientWidth")

    page.get_by_role("link", name="launch").first.click()
    expect(page.get_by_role("region", name="Conflicts")).to_contain_text("Dublin")
    expect(page.get_by_role("region", name="Pending question")).to_contain_text("churn")
    expect(page.get_by_role("region", name="Briefing")).to_contain_text(MARKUP)
    settled = page.locator("article", has_text="magic link")
    expect(settled.locator(".badge")).to_have_text("settled")
    expect(settled.locator("circle")).to_have_count(3)
    settled.get_by_text("Evidence").click()
    expect(settled.get_by_role("cell", name="the user affirmed it")).to_be_visible()
    look("topic")
    assert all(address.startswith(url) for address in requested)

    page.get_by_role("button", name="Log out").click()
    page.goto(f"{url}/dashboard?topic=launch")
    expect(page.get_by_label("PIN")).to_be_visible()
    page.close()
