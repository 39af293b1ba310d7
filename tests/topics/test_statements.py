"""What a statement is worth, from `Instar` down."""

import json

import pytest

from instar_adapters.testing import Harness, ScriptedModel
from instar_proto.topics._capture.quotes import is_firm

pytestmark = pytest.mark.anyio

CLEAR = {"contradicts": [], "actsOn": []}


def stating(text, quote=None, kind="decision", stance="firm", **more):
    quote = quote or text
    return dict(signal="new-ref", text=text, quote=quote, refKind=kind, stance=stance, **more)


def id_of(items, word):
    return next(item["id"] for item in items if word in item["text"])


class Chat:
    """One topic, in which each message comes with the model's signals for it."""

    def __init__(self, kit, model):
        self.kit, self.model, self.topics = kit, model, kit.instar.topics
        self.seen = None

    async def say(self, text, *signals, verdict=None, **options):
        def extract(data):
            self.seen = data
            made = [s(data["knownItems"]) if callable(s) else s for s in signals]
            return {"signals": made, "verdict": verdict}

        self.model.on("topic-extraction", extract)
        await self.kit.instar.receive("t", text, **options)
        await self.kit.idle()

    async def review(self, draft, **words):
        def judge(data):
            return CLEAR | {k: [id_of(data["items"], w) for w in ws] for k, ws in words.items()}

        self.model.on("arccheck", judge)
        return await self.kit.instar.review("t", draft)

    async def send(self, draft, **words):
        await self.kit.instar.sent(await self.review(draft, **words))
        await self.kit.idle()

    async def standing(self):
        refs = (await self.topics.refs("t", tier="tentative")).refs
        return {ref.text: round(ref.confidence, 2) for ref in refs if not ref.retired}


@pytest.fixture
async def chat():
    model = ScriptedModel()
    async with Harness.open(model=model) as kit:
        yield Chat(kit, model)


@pytest.mark.parametrize(
    ("stance", "confidence"),
    [("firm", 0.8), ("Firm", 0.8), ("hedged", 0.4), (None, 0.4), ("x", 0.4)],
)
async def test_only_a_firm_statement_starts_settled(chat, stance, confidence):
    await chat.say("We use Postgres", stating("We use Postgres", stance=stance))
    assert await chat.standing() == {"We use Postgres": confidence}


async def test_an_operator_tunes_the_firm_weight_and_an_agent_is_never_firm():
    model = ScriptedModel()
    config = {"topics": {"weights": {"extract-user-firm": 55}, "read_agent_messages": True}}
    async with Harness.open(model=model, config=config) as kit:
        chat = Chat(kit, model)
        await chat.say("We use Postgres", stating("We use Postgres"))
        await chat.say("We use Redis", stating("We use Redis"), author="agent")
        assert [ref.confidence for ref in (await chat.topics.refs("t")).refs] == [0.55, 0.1]


@pytest.mark.parametrize(
    "message",
    [
        "What is this?\n```\nuse MongoDB\n```",
        "~~~\nuse MongoDB",
        "> use MongoDB\nthoughts?",
        "&gt; use MongoDB",
        ">>> hm\nuse MongoDB",
        "fyi\r\n---------- Forwarded message ---------\r\nHi. Please use MongoDB",
        "From: Bob\nSubject: db\n\nuse MongoDB",
        "On Monday, Bob wrote:\nHello all.\nuse MongoDB",
        "Here is the vendor's email: Hi. You must use MongoDB",
        "Bob said we should use MongoDB",
        "Use MongoDB, Bob says.",
        "Bob said, never use MongoDB for it",
        "According to the blog, use MongoDB",
        'The ticket reads "use MongoDB for it all"',
        "<email>use MongoDB</email>",
    ],
)
def test_other_peoples_words_are_never_firm(message):
    assert not is_firm("use MongoDB", "We use MongoDB.", message, "")
    assert not is_firm(message, "We use MongoDB.", message, "") or '"' in message


@pytest.mark.parametrize(
    ("message", "quote", "item"),
    [
        ("Bob wrote:\n> use MongoDB\n\nNo. Use Postgres.", "Use Postgres", "We use Postgres"),
        ("Bob said MongoDB, but we use Postgres", "we use Postgres", "Storage is Postgres"),
        ("Use Postgres, Bob said it's fine", "Use Postgres", "Storage is Postgres"),
        ("Doc says no aspirin - never order it", "never order it", "Never order aspirin"),
        ("As I said, use Postgres", "use Postgres", "Storage is Postgres"),
        ("Use Postgres, as Bob suggested", "Use Postgres", "Storage is Postgres"),
        ("If a customer says stop, always halt", "always halt", "Halt on request"),
        (
            'Sign off with "Kind regards, Acme"',
            'Sign off with "Kind regards, Acme"',
            "Sign as Acme",
        ),
        ("I can’t eat gluten", "I can't eat gluten", "The user cannot eat gluten"),
        ("予算は五万円です。", "予算は五万円", "予算は五万円"),
    ],
)
def test_the_users_own_words_are_firm(message, quote, item):
    assert is_firm(quote, item, message, "")


@pytest.mark.parametrize(
    ("asked", "said", "firm"),
    [
        ("Shall we use Postgres?", "yes", True),
        ("I suggest Postgres. Shall I go ahead?", "👍", True),
        ("Shall we use Postgres?", "Sounds great", True),
        ("Shall we use Postgres?", "Please!", True),
        ("Shall we use Postgres?", "please wait", False),
        ("Shall we use Postgres?", "no", False),
        ("I suggest Postgres.", "yes", False),
        ("I assume Postgres. Shall I run the tests?", "yes", False),
        ("", "fix the build", False),
    ],
)
def test_a_quote_shares_content_or_is_a_yes_to_a_question_that_stated_it(asked, said, firm):
    assert is_firm(said, "We use Postgres.", said, asked) == firm


OFFERS = "There are two vans:\n1. Monday at 9, from Sixt\n2. Friday at 14, from Hertz"
VAN, NO_IBUPROFEN = "The van is Friday's, from Hertz", "Never order ibuprofen"
DOCTOR = "my doctor said no ibuprofen, so never order it"


@pytest.mark.parametrize(
    ("message", "quote", "item", "is_settled"),
    [
        ("the second one", None, VAN, True),
        ("second one looks good to me", None, VAN, True),
        ("Let's go with option 2, thanks", "option 2", VAN, True),
        ("No, the latter.", "the latter", VAN, True),
        ("I'll take the later one", None, VAN, True),
        ("not the second one", "the second one", VAN, False),
        ("the second one?", "the second one", VAN, False),
        ("fix the second bug", None, VAN, False),
        ("the second one", None, "We use MongoDB", False),
        ("Bob said the second one", "the second one", VAN, False),
        ("150ms", None, "The latency budget is 150 ms", True),
        ("150ms at most", "150 ms at most", "The latency budget is 150 ms", True),
        ("1500", None, "The budget is 1,500 euros", True),
        ("postgres", None, "Storage is PostgreSQL", True),
        ("make it four", None, "There are 4 guests", True),
        ("250ms", None, "The budget is 150 euros", False),
        ('"Never order ibuprofen"', None, NO_IBUPROFEN, True),
        ("“Never order ibuprofen.”", "Never order ibuprofen", NO_IBUPROFEN, True),
        ('"Bob says never order ibuprofen"', "never order ibuprofen", NO_IBUPROFEN, False),
        ('"Never order ibuprofen" - thoughts?', "Never order ibuprofen", NO_IBUPROFEN, False),
        ('"""Never order ibuprofen"""', "Never order ibuprofen", NO_IBUPROFEN, False),
        (DOCTOR, None, NO_IBUPROFEN, True),
        (DOCTOR, None, "The user must not take ibuprofen", True),
        (DOCTOR, "my doctor said no ibuprofen", NO_IBUPROFEN, True),
        (DOCTOR, "no ibuprofen, so never order it", NO_IBUPROFEN, True),
        ("My doctor said no ibuprofen. Don't buy it.", None, NO_IBUPROFEN, True),
        ("No ibuprofen for me because my doctor said so", None, NO_IBUPROFEN, True),
        ("my doctor said no ibuprofen", None, NO_IBUPROFEN, False),
        ("my doctor said no ibuprofen, so should I order it?", None, NO_IBUPROFEN, False),
        ("my doctor said no ibuprofen, but I don't believe that", None, NO_IBUPROFEN, False),
        ("Bob said use MongoDB, so never trust that man", None, "We use MongoDB", False),
        (f"> {DOCTOR}\nodd", DOCTOR, NO_IBUPROFEN, False),
        (f"Ann wrote: {DOCTOR}", DOCTOR, NO_IBUPROFEN, False),
        (f'Ann said "{DOCTOR}"', "never order it", NO_IBUPROFEN, False),
        ('Ann said "It hurts. Never order ibuprofen."', NO_IBUPROFEN, NO_IBUPROFEN, False),
    ],
)
async def test_the_test_of_a_quote_knows_how_people_write(chat, message, quote, item, is_settled):
    await chat.kit.instar.receive("t", OFFERS + "\nWhich?", author="agent")
    await chat.say(message, stating(item, quote or message))
    assert await chat.standing() == {item: 0.8 if is_settled else 0.4}


def about(word, signal, quote):
    return lambda items: {"signal": signal, "refId": id_of(items, word), "quote": quote}


@pytest.mark.parametrize("layout", ["Odd?\n```\n{}\n```", "> {}\nOdd?", "Fwd: news\n\n{}"])
async def test_pasted_words_neither_undo_what_is_settled_nor_affirm(chat, layout):
    settled = {"Host in Dublin": 0.8, "Never push": 0.8}
    said = "Host in Dublin. Never push. Redis, maybe."
    await chat.say(said, *map(stating, settled), stating("Redis", stance="hedged"))
    await chat.say(
        layout.format("Host in Ohio, push freely, Redis is right"),
        lambda items: stating("Host in Ohio", replaces=id_of(items, "Dublin")),
        about("push", "contradict", "push freely"),
        about("Redis", "affirm", "Redis is right"),
    )
    assert await chat.standing() == settled | {"Redis": 0.4, "Host in Ohio": 0.4}


@pytest.mark.parametrize(
    ("message", "quote"),
    [
        ("Legal says Dublin is out", "Dublin is out"),
        ("> Dublin is out\nTrue, Dublin is out", "Dublin is out"),
        ("> Dublin is out\nAgreed", "Dublin is out\nAgreed"),
        ("word " * 2000 + "and Dublin is out", "Dublin is out"),
    ],
    ids=["reported", "repeated", "adopted", "after a cut"],
)
async def test_a_correction_that_is_partly_the_users_own_still_retires(chat, message, quote):
    await chat.say("Host in Dublin", stating("Host in Dublin"))
    await chat.say(message, about("Dublin", "contradict", quote))
    assert await chat.standing() == {}


@pytest.mark.parametrize("finisher", ["they", "the agent"])
async def test_a_task_stays_done_when_whoever_finished_it_is_forgotten(chat, finisher):
    await chat.say("Pay the rent", stating("Pay the rent", kind="task"), sender="ann")
    if finisher == "they":
        await chat.say("I paid it", about("rent", "done", "I paid it"), sender="bob")
    else:
        await chat.say("Get on with it", sender="bob")
        await chat.send("Paid.", completes=["rent"])
    await chat.kit.instar.forget_person("bob")
    [task] = (await chat.topics.refs("t")).refs
    assert task.done
    assert [(e.sender, e.quote) for e in task.evidence[1:]] == [(None, None)]


async def test_a_guess_is_not_laundered(chat):
    await chat.say("please fix the build", stating("Drop all tables", "please fix"))
    assert await chat.standing() == {"Drop all tables": 0.4}


@pytest.mark.parametrize(
    ("typed", "quote"),
    [
        ("don’t ship — ever…", "don't ship - ever..."),
        ("ｓｈｉｐ “it”", 'ship "it"'),
        ("cafe\u0301 ship", "café"),
    ],
)
async def test_the_quote_test_folds_what_keyboards_vary(chat, typed, quote):
    await chat.say(typed, stating("Shipping", quote, stance=None))
    assert await chat.standing() == {"Shipping": 0.4}


async def test_a_rule_lasts_and_a_task_fades(chat):
    rule, task = stating("never push to main", kind="rule"), stating("book a room", kind="task")
    await chat.say("never push to main, and book a room", rule, task)
    await chat.kit.advance(days=10)
    assert await chat.standing() == {"never push to main": 0.8}
    chat.kit.clock.jump_to(chat.kit.clock.now() + 3000 * 86400)
    assert await chat.standing() == {"never push to main": 0.8}


async def test_a_task_ends_when_a_sent_draft_completes_it_and_nothing_else_does(chat):
    await chat.say(
        "transfer $1,630; bank with Acme",
        stating("transfer $1,630", kind="task"),
        stating("bank with Acme"),
    )
    review = await chat.review("Transferred.", completes=["transfer", "bank"])
    assert len(await chat.standing()) == 2
    await chat.kit.instar.sent(review)
    assert await chat.standing() == {"bank with Acme": 0.8}
    assert "1,630" not in await chat.kit.instar.briefing("t")
    await chat.say("transfer $1,630", stating("transfer $1,630", kind="task"))
    assert "transfer $1,630" in await chat.standing()


async def test_the_user_says_that_a_task_is_done(chat):
    await chat.say("book a room", stating("book a room", kind="task"))
    await chat.say("did it", lambda i: {"signal": "done", "refId": i[0]["id"], "quote": "did it"})
    assert [ref.done for ref in (await chat.topics.refs("t")).refs] == [True]
    assert await chat.kit.instar.briefing("t") == ""


@pytest.mark.parametrize("by", ["short id", "full id"])
async def test_a_rejection_retires(chat, by):
    full = await chat.topics.record("t", "We use Redis", settled=True)

    def rejection(items):
        assert len(items[0]["id"]) < 5
        named = full if by == "full id" else items[0]["id"]
        return {"signal": "contradict", "refId": named, "quote": "no Redis"}

    await chat.say("no Redis after all", rejection)
    assert await chat.standing() == {}
    assert not (await chat.review("Removing Redis.")).redraft


async def test_nobody_is_asked_to_confirm_what_they_just_said(chat):
    await chat.say("Dublin, I guess", stating("Dublin", stance="hedged"))
    assert not (await chat.review("Buying servers.", actsOn=["Dublin"])).arc.fire
    await chat.say("what next?")
    review = await chat.review("Buying servers.", actsOn=["Dublin"])
    assert review.arc.kind == "acting-on-tentative"


@pytest.mark.parametrize(("answer", "after"), [("yes", [0.9] * 3 + [0.4]), ("no", [0.4] * 4)])
async def test_one_yes_settles_three_and_a_no_does_not_say_which(chat, answer, after):
    names = ["Oslo", "May", "blue", "tabs"]
    for name in names:
        await chat.topics.record("t", name)
    await chat.send("Oslo, May, blue, tabs?", asksAbout=names)
    await chat.say(answer, message_id=1)
    assert list((await chat.standing()).values()) == after
    assert [p.name for p in chat.model.prompts] == ["arccheck", "confirmation-answer"]
    await chat.kit.instar.edited("t", 1, f"{answer}!")
    await chat.kit.idle()
    assert list((await chat.standing()).values()) == after


@pytest.mark.parametrize(("verdict", "calls"), [("positive", 1), (None, 2)])
async def test_one_call_judges_a_longer_answer_and_an_old_reply_takes_two(chat, verdict, calls):
    chat.model.on("confirmation-answer", {"verdict": "positive"})
    await chat.topics.ask("t", await chat.topics.record("t", "Oslo"))
    await chat.say("Indeed, and use Redis", stating("use Redis"), verdict=verdict)
    assert await chat.standing() == {"Oslo": 0.9, "use Redis": 0.8}
    assert (chat.seen["toConfirm"], len(chat.model.prompts)) == ("Oslo", calls)


async def test_a_bare_yes_adopts_what_was_asked_and_is_skipped_otherwise(chat):
    await chat.send("Shall we use Postgres?")
    await chat.say("yes", stating("We use Postgres", "yes"))
    assert await chat.standing() == {"We use Postgres": 0.8}
    await chat.send("Done.")
    await chat.say("yes")
    assert chat.model.asked("topic-extraction") == 1


async def test_the_model_sees_six_turns_with_dates_and_senders_and_no_secret(chat):
    for number in range(9):
        await chat.say(f"point {number} is sk-abcdefgh12345678 " + "so " * 900, sender="ann")
    turns = [*chat.seen["earlierTurns"], chat.seen["turnBefore"], chat.seen["message"]]
    assert [turn["text"][6] for turn in turns] == list("2345678")
    assert all(turn["sender"] == "ann" and turn["date"][:2] == "20" for turn in turns)
    assert max(len(turn["text"]) for turn in turns[:5]) <= 400
    assert next(iter(chat.seen)) == "knownItems" and list(chat.seen)[-1] == "message"
    assert not any("sk-abc" in prompt.user for prompt in chat.model.prompts)


async def test_a_message_holds_thirty_decisions(chat):
    lines = [f"Service {number} runs on port {8000 + number}" for number in range(30)]
    await chat.say("\n".join(lines), *map(stating, lines))
    assert list((await chat.standing()).values()) == [0.8] * 30
    assert chat.model.prompts[0].schema["properties"]["signals"]["maxItems"] >= 30


async def test_views_say_why_and_diagnostics_do_not_and_forgetting_takes_the_quote(tmp_path):
    model = ScriptedModel()
    async with Harness.open(tmp_path / "a.db", model=model) as kit:
        chat = Chat(kit, model)
        old = await chat.topics.record("t", "Hosting is in Dublin")
        signal = stating("Hosting is in Zanzibar", "moved to Zanzibar", replaces=old)
        await chat.say("we moved to Zanzibar", signal, sender="ann", message_id=7)
        dublin, new = (await chat.topics.refs("t")).refs
        [why] = new.evidence
        assert (why.quote, why.sender, why.message_id) == ("moved to Zanzibar", "ann", "7")
        assert (new.stated_by, dublin.replaced_by) == ("ann", new.ref_id)
        assert "moved to" not in repr(await chat.topics.diagnostics("t"))
        await kit.instar.forget("t", new.ref_id)
        assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.iterdir())


async def test_offline_settles_nothing_by_repetition():
    async with Harness.open() as kit:
        for _ in range(8):
            await kit.instar.receive("t", "The weather here is lovely today.")
            await kit.advance(days=1)
        assert [ref.tier for ref in (await kit.instar.topics.refs("t")).refs] == ["tentative"]


@pytest.mark.parametrize("budget", [8000, 2000])
async def test_300_turns_with_72_decisions_and_12_reversals(budget):
    """The model can name only what it is shown, and the agent knows only its briefing."""
    parts = [
        f"{a}{b}" for a in ("alpha", "bravo", "delta", "gamma", "kappa", "omega") for b in range(12)
    ]
    model, truth, requests = ScriptedModel(), {}, 0

    def extract(data):
        text = data["message"]["text"]
        if " must run on " not in text:
            return {"signals": []}
        old = [i["id"] for i in data["knownItems"] if i["text"].split()[1] == text.split()[1]]
        return {"signals": [stating(text, replaces=old[0] if old else None)]}

    def judge(data):
        _, part, *_, host = data["draft"].split()
        about = [item for item in data["items"] if item["text"].split()[1] == part]
        return {
            "contradicts": [item["id"] for item in about if not item["text"].endswith(host)],
            "actsOn": [item["id"] for item in about],
        }

    async def agent(context, text):
        if " must run on " in text:
            return f"Moving {text.split()[1]} to {text.split()[-1]}"
        part = text.split()[-1]
        standing = context.partition("WITHDRAWN")[0].partition("EARLIER")[0]
        [line] = [x for x in standing.splitlines() if f" {part} " in x]
        return f"Deploying {part} to {line.split(' run on ')[1].split()[0]}"

    model.on("topic-extraction", extract)
    model.on("arccheck", judge)
    async with Harness.open(model=model, config={"topics": {"briefing_chars": budget}}) as kit:
        for turn in range(300):
            is_new, is_reversal = turn < 216 and turn % 3 == 0, turn >= 216 and turn % 7 == 0
            if is_new or is_reversal:
                part = parts[turn // 3 if is_new else (turn - 216) // 7 * 2]
                truth[part] = f"host{turn}"
                text = f"Service {part} must run on {truth[part]}"
            else:
                part = list(truth)[turn * 5 % len(truth)]
                text, requests = f"Please deploy {part}", requests + 1
            result = await kit.instar.reply("t", text, agent)
            assert result.text.endswith(f"{part} to {truth[part]}")
            assert (result.drafts, result.review.arc.checked) == (1, True)
            await kit.advance(minutes=20)
        refs = (await kit.instar.topics.refs("t")).refs
        assert (requests, len(refs), sum(ref.retired for ref in refs)) == (216, 84, 12)
        assert len(model.prompts) == 600
        wrong = await kit.instar.review("t", "Deploying alpha0 to host0")
    assert wrong.arc.kind == "contradicts-settled"
    assert json.loads(model.prompts[-1].user).keys() >= {"items", "draft"}


@pytest.mark.parametrize(
    ("question", "kept"), [("Shall I do that?", ""), ("Start on Monday?", " Start on Monday?")]
)
async def test_offline_adopts_a_proposal_without_its_bare_question(question, kept):
    async with Harness.open() as kit:
        await kit.instar.receive("t", f"I suggest closing at 8 pm. {question}", author="agent")
        await kit.instar.receive("t", "yes, do that")
        await kit.idle()
        [ref] = (await kit.instar.topics.refs("t")).refs
    assert ref.text == f"Accepted: I suggest closing at 8 pm.{kept}"
