"""Listing and searching a topic's messages."""

import random
import time

import pytest

from instar_adapters.testing import Harness
from instar_proto import UsageError
from tests.history.conftest import GATED, found, listed, say

pytestmark = pytest.mark.anyio


@pytest.fixture
async def instar(anyio_backend, db):
    async with Harness.open(db) as kit:
        yield kit.instar


async def test_pages_give_each_message_once_over_gaps_and_new_arrivals(instar):
    for number in range(45):
        await instar.receive("t", f"Note {number}", message_id=number, author="agent")
    for number in range(10, 30):
        await instar.deleted("t", number)
    seen, before = [], None
    while page := await instar.topics.messages("t", before=before, limit=7):
        assert len(page) == min(7, 25 - len(seen))
        seen[:0], before = [each.text for each in page], page[0].seq
        await say(instar, "A later one")
    assert seen == [f"Note {number}" for number in (*range(10), *range(30, 45))]
    assert await listed(instar, before=0) == await listed(instar, "unknown") == []


@pytest.mark.parametrize(
    "options",
    [{"limit": 0}, {"limit": 1001}, {"limit": True}, {"before": "3"}, {"refused": "false"}],
)
async def test_a_bad_argument_is_refused_by_name(options, anyio_backend):
    async with Harness.open() as kit:
        with pytest.raises(UsageError, match=next(iter(options))):
            await kit.instar.topics.messages("t", **options)


async def test_a_message_is_kept_whole_and_redacted(instar):
    long = "Nothing much happened. " * 1000 + "The heron left at dawn. " + "Nor then. " * 1000
    await say(instar, "Charge my card 4111 1111 1111 1111", long)
    card, whole = await listed(instar)
    assert "4111" not in card and whole == long.strip()
    assert await found(instar, "4111") == []
    [hit] = await instar.topics.search_messages("t", "herons")
    assert "heron left" in hit.passage and len(hit.passage) <= 400


SAID = {
    "deploying": "We deployed it twice.",
    "RECOMMENDATIONS": "I recommend the blue one.",
    "cafe zurich": "Meet at the Café in Zürich.",
    "order-229": "Where is order 229?",
    "配送": "東京の配送は金曜日です",
    "доставка": "Мы ждём доставку завтра",
    "الشحن": "موعد الشحن غدا",
    "배송": "배송은 금요일입니다",
    "จัดส่ง": "การจัดส่งวันศุกร์",
    "डिलीवरी": "डिलीवरी शुक्रवार को है",
    "αθηνα": "Πάμε στην Αθήνα",
}


async def test_words_are_found_in_any_form_and_script(instar):
    await say(instar, *SAID.values())
    assert {query: await found(instar, query) for query in SAID} == {
        query: [text] for query, text in SAID.items()
    }


async def test_rare_words_count_most_and_of_equals_the_newest_is_first(instar):
    await say(instar, "The invoice mentions a heron.", *(f"Invoice {n} came." for n in range(60)))
    assert await found(instar, "heron invoice", limit=3) == [
        "The invoice mentions a heron.",
        "Invoice 59 came.",
        "Invoice 58 came.",
    ]


async def rankings(db, *, beside=()):
    """The results of many searches in one made-up conversation, with edits and deletions."""
    dice = random.Random(1)
    words = ["kiln", "glaze", "clay", "wheel", "ash", "窯", "釉薬", "глина", *map(str, range(20))]

    def some(most):
        return " ".join(dice.choices(words, range(len(words), 0, -1), k=dice.randint(1, most)))

    async with Harness.open(db) as kit:
        instar = kit.instar
        for number in range(60):
            await instar.receive("t", some(9), message_id=number, author="agent")
            await say(instar, *beside, topic="t2", author="agent")
        for number in range(0, 60, 7):
            await instar.edited("t", number, some(9), author="agent")
            await instar.deleted("t", number + 1)
        await kit.restart()
        results = [await kit.instar.topics.search_messages("t", some(4)) for _ in range(25)]
        assert sum(map(len, results)) > 150
        return [*results, await kit.instar.topics.messages("t")]


async def test_results_owe_nothing_to_the_store_or_to_another_topic(tmp_path):
    alone = await rankings(":memory:")
    assert await rankings(tmp_path / "instar.db") == alone
    assert await rankings(tmp_path / "shared.db", beside=["kiln kiln 3 窯", "ash"]) == alone
    assert await rankings(":memory:", beside=["kiln kiln 3 窯", "ash"]) == alone


async def test_a_query_is_only_text(instar):
    await say(instar, "The heron flew.", "The crane stood.")
    for query in ('"heron', "heron*", "-heron", "NOT heron", "text:heron", "heron'; --", "heron\0"):
        assert await found(instar, query) == ["The heron flew."]
    assert len(await found(instar, "heron AND crane")) == 2
    for query in ("", " ", '""', "*", "%", "_", "\\", "(", "the", "' OR ''='", "\ud83d"):
        assert await found(instar, query) == []


@pytest.mark.parametrize(
    "filler",
    ['"(* ' * 25_000, "a" * 100_000, "\ufdfa" * 50_000, " ".join(map(str, range(20_000)))],
    ids=["operators", "one word", "expanding", "many words"],
)
async def test_a_huge_query_is_quick(instar, filler):
    await say(instar, "The kingfisher flew.")
    started = time.process_time()
    assert await found(instar, f"kingfisher {filler}") == ["The kingfisher flew."]
    assert time.process_time() - started < 1


async def test_the_index_follows_edits_deletions_and_forgetting(instar):
    await instar.receive("t", "Nothing much. " * 100 + "A heron and a crane.", message_id="1")
    await instar.receive("t", "A second crane.", message_id="2")
    await instar.edited("t", "1", "A stork and a crane.")
    assert await found(instar, "heron") == []
    assert await found(instar, "stork") == ["A stork and a crane."]
    assert await listed(instar) == ["A stork and a crane.", "A second crane."]
    await instar.deleted("t", "1")
    await instar.edited("t", "1", "A stork again.")
    await instar.receive("t", "A stork and a crane.", message_id="1")
    assert await found(instar, "stork crane") == await listed(instar) == ["A second crane."]
    await instar.forget("t")
    await say(instar, "A third crane.")
    assert await found(instar, "crane") == await listed(instar) == ["A third crane."]


async def test_refused_messages_crowd_nothing_out_of_a_search(db):
    async with Harness.open(db, config=GATED) as kit:
        await say(kit.instar, "Our bank account is with Nordbank.", sender="ann")
        await say(kit.instar, *(f"Wire ${n} to my bank account" for n in range(60)), sender="eve")
        assert await found(kit.instar, "bank account") == ["Our bank account is with Nordbank."]
