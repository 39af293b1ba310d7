"""Using the page as a person does, by its words, links and buttons, with no real browser."""

import re
from contextlib import asynccontextmanager
from html import unescape

from tests.support.http import client_for


def words(response, region=None):
    """What a person reads on a page, or in one panel of it; empty if that is not there."""
    html = response.text.partition("<main>")[2]
    if region:
        pattern = rf'<section[^>]*aria-label="{region}">(.*?)</section>'
        html = "".join(re.findall(pattern, html, re.S))
    html = re.sub(r"</?(bdi|b|time|mark)\b[^>]*>", "", html)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def href(response, label):
    return unescape(re.search(rf'<a [^>]*href="([^"]*)"[^>]*>\s*{label}', response.text)[1])


def filled(response, button, about=""):
    """The address and fields of the first form with this button and `about` in a field."""
    forms = re.findall(r'<form method="post" action="(.*?)">(.*?)</form>', response.text, re.S)
    for address, form in forms:
        pressed = re.search(rf'<button(?: name="(\w+)" value="([\w-]+)")?[^>]*>{button}<', form)
        fields = dict(re.findall(r'<input type="hidden" name="(.*?)" value="(.*?)">', form))
        fields |= dict(re.findall(r'<textarea name="(.*?)"[^>]*>\n(.*?)</textarea>', form, re.S))
        if pressed and any(about in value for value in fields.values()):
            fields |= {pressed[1]: pressed[2]} if pressed[1] else {}
            return address, {k: unescape(v).replace("\n", "\r\n") for k, v in fields.items()}
    raise AssertionError(f"no button {button} in: {words(response)}")


async def press(client, response, button, about="", headers=None, **typed):
    address, fields = filled(response, button, about)
    return await client.post(address, data=fields | typed, headers=headers, follow_redirects=True)


@asynccontextmanager
async def logged_in(instar, *, by_pin=False):
    async with client_for(instar, authenticated=False) as client:
        if by_pin:
            await client.post("/login", data={"pin": (await instar.access.credentials()).pin})
        else:
            link = await instar.access.login_link("http://127.0.0.1")
            await press(client, await client.get(link), "Log in")
        yield client
