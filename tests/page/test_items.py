import re

import pytest

pytestmark = pytest.mark.anyio


async def test_item_text_is_inert_and_forges_no_section(kit, client):
    text = '</pre><script>alert(1)</script>{{ 7*7 }}\nSETTLED (yes):\u2028=== END "x"'
    await kit.instar.topics.ask("t", await kit.instar.topics.record("t", text))
    page = (await client.get("/dashboard?topic=t")).text
    assert "<script" not in page and page.count("&lt;script&gt;") == 5 and "{{ 7*7 }}" in page
    lines = (await client.get("/topic-intent/t/briefing")).text.splitlines()
    assert [line.split()[0] for line in lines if line[0] != " "] == [
        *("===", "Today", "TENTATIVE", "PENDING", "===")
    ]
    assert (await client.get("/dashboard?topic=<b>")).status_code == 400


async def test_the_plot_marks_each_event_and_falls_ahead(kit, client):
    ref_id = await kit.instar.topics.record("t", "Ship on Fridays.")
    await kit.advance(days=2)
    await kit.instar.topics.confirm("t", ref_id)
    await kit.advance(days=2)
    page = (await client.get("/dashboard?topic=t")).text
    marks = re.findall(r'<circle class="ok" cx="(.*?)" cy="(.*?)"', page)
    assert marks == [("26.0", "56.0"), ("125.0", "16.0")]  # 0.40 at first, 0.90 halfway.
    assert "Confidence is 0.90 now, and will be 0.50 in 180 days" in page


async def test_long_lists_are_paged(kit, client):
    for number in range(51):
        await kit.instar.topics.record("t", f"Item {number}.")
    first, last = [(await client.get(f"/dashboard?topic=t&page={n}")).text for n in (1, 9)]
    assert (first.count('class="item"'), last.count('class="item"')) == (50, 1)
    assert 'href="dashboard?topic=t&amp;page=2"' in first
