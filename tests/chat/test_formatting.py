"""An agent's Markdown, in each platform's own formatting."""

import pytest

from instar_adapters.testing import Harness
from tests.chat.test_agent import TOPIC
from tests.chat.test_slack import bot as slack_bot
from tests.support.slack import refusal

pytestmark = pytest.mark.anyio

ANSWER = """\
# 🚚 Vans

**Monday** is *free*, see [the plan](https://example.com/p?a=1&b=2) or ask @someone.

3. `ls *`
   - ~~old~~

| Day | Price |
|---|---|
| Mon | 80 |

> Mind **this**
"""


def answering(text):
    async def agent(context, message):
        return text

    return lambda instar: instar.chats.answer_with(agent)


async def answer(telegram, text):
    async with Harness.open(config={"telegram": telegram.settings()}, setup=answering(text)) as kit:
        await telegram.say("hello")
        await kit.idle()
    return telegram.sent


async def test_telegram_gets_entities(telegram):
    (sent,) = await answer(telegram, ANSWER)
    table = "Day  Price\n───  ─────\nMon  80"
    assert sent.text == (
        "🚚 Vans\n\nMonday is free, see the plan or ask @someone.\n\n3. ls *\n    • old\n\n"
        f"{table}\n\nMind this"
    )
    assert sent.styled == [
        ("bold", "🚚 Vans"),
        ("bold", "Monday"),
        ("italic", "free"),
        ("https://example.com/p?a=1&b=2", "the plan"),
        ("code", "@someone"),
        ("code", "ls *"),
        ("strikethrough", "old"),
        ("pre", table),
        ("blockquote", "Mind this"),
        ("bold", "this"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and 2**8 + 2**4, in __init__.py and my_file_name",
        "<b>x</b> &amp; <!channel>\n  indented",
        "[1]: https://example.com",
        "42.",
        r'\\host\share, "\"" and \d+\.\[',
        "#",
        "| a |\n|---|\n| b | lost |",
        ">" * 500 + " deep",
        "*" * 1500 + "a" + "*" * 1500,
    ],
)
async def test_what_is_no_formatting_stays_as_typed(telegram, text):
    (sent,) = await answer(telegram, text)
    assert (sent.text.strip(), sent.styled) == (text, [])


@pytest.mark.parametrize(
    ("words", "url"), [("Ann", "tg://user?id=1"), ("bank.com", "https://example.com")]
)
async def test_a_link_hides_no_mention_and_poses_as_no_other(telegram, words, url):
    (sent,) = await answer(telegram, f"[{words}]({url})")
    assert (sent.text, sent.styled) == (f"{words} ({url})", [])


async def test_each_part_of_a_long_answer_keeps_its_formatting(telegram):
    code, words = "🙂 = 1\n" * 1000, [f"w{n}" for n in range(300)]
    bold = " ".join(f"**{word}**" for word in words)
    styled = [
        s for sent in await answer(telegram, f"```py\n{code}```\n{bold}") for s in sent.styled
    ]
    assert "".join(text for kind, text in styled if kind == "pre") == code.strip()
    assert [text for kind, text in styled if kind == "bold"] == words


async def test_refused_formatting_goes_plain_with_its_links(telegram, slack):
    text, plain = "**See** [this](https://example.com)", "See this (https://example.com)"
    telegram.fail("sendMessage", 400, "Bad Request: wrong HTTP URL")
    assert [(sent.text, sent.styled) for sent in await answer(telegram, text)] == [(plain, [])]
    slack.failures.append(refusal("invalid_blocks"))
    async with slack_bot(slack, answering(text)) as kit:
        await slack.say("hello")
        await kit.idle()
    assert [(sent.text, sent.blocks) for sent in slack.sent] == [(plain, None)]


async def test_a_stored_answer_keeps_its_formatting_over_a_restart(telegram, tmp_path):
    telegram.fail("sendMessage", 500)
    options = {
        "config": {"telegram": telegram.settings()},
        "setup": answering("**a**" + " b" * 3000),
    }
    async with Harness.open(tmp_path / "db", **options) as kit:
        await telegram.say("hello")
        await kit.idle()
        await kit.restart()
        await kit.advance(60)
    assert [sent.styled for sent in telegram.sent] == [[("bold", "a")], []]


async def test_the_hosts_own_text_is_plain_unless_it_asks(telegram):
    async with Harness.open(config={"telegram": telegram.settings()}) as kit:
        await kit.instar.chats.send(TOPIC, "**a**")
        await kit.instar.chats.send(TOPIC, "**a**", markdown=True)
    assert telegram.texts() == ["**a**", "a"]


async def test_slack_gets_rich_text_in_which_no_mention_lives(slack):
    text = "**<!channel>** https://example.com/a. [b](https://example.com/b)\n```\n<@U1>\n```"
    async with slack_bot(slack, answering(text)) as kit:
        await slack.say("hello")
        await kit.idle()
    (sent,) = slack.sent
    assert "<" not in sent.text
    words, code = sent.blocks[0]["elements"]
    assert [each for each in words["elements"] if each["text"].strip(". \n")] == [
        {"type": "text", "text": "<!channel>", "style": {"bold": True}},
        {"type": "link", "text": "https://example.com/a", "url": "https://example.com/a"},
        {"type": "link", "text": "b", "url": "https://example.com/b"},
    ]
    assert code == {
        "type": "rich_text_preformatted",
        "elements": [{"type": "text", "text": "<@U1>"}],
    }
