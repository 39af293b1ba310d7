"""`Instar.stream`, and checks that do not wait for the message in hand, in virtual time."""

from copy import deepcopy

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness, ScriptedModel
from instar_proto._turn.streaming import CutPoints
from instar_proto.conversation._week import week
from tests.people.scene import where

L = 1.5
RULE = "Always use Postgres for storage."
FILLER = "Here is one more plain sentence about the plan. "


class Chat:
    """A model that takes `L` for everything: MySQL goes against every item, and 900 a rule."""

    def __init__(self, kit, model):
        self.kit, self.model, self.capture_seconds = kit, model, L
        self.contexts, self.checked, self.is_down = [], [], False
        model.on("topic-extraction", self._extract)
        model.on("arccheck", self._arccheck)
        model.on("value-alignment", self._review)

    async def _extract(self, data):
        await self.kit.clock.sleep(self.capture_seconds)
        return {"signals": []}

    async def _arccheck(self, data):
        self.checked.append(data)
        await self.kit.clock.sleep(L)
        ids = [item["id"] for item in data["items"] if "MySQL" in data["draft"]]
        is_banned = "no Redis" in data.get("message", "") and "Redis" in data["draft"]
        return {"contradicts": ids, "actsOn": [], "againstMessage": "no Redis" * is_banned}

    async def _review(self, data):
        await self.kit.clock.sleep(L)
        verdict = {"pass": "900" not in data["draft"], "issue": "Too much."}
        return "No idea." if self.is_down else verdict

    def agent(self, *drafts, pause=0.05):
        """Writes each draft in turn, a word at a time."""
        left = list(drafts)

        async def write(context, text):
            self.contexts.append(context)
            for word in (left.pop(0) if left[1:] else left[0]).splitlines(keepends=True):
                for part in word.replace(" ", " \0").split("\0"):
                    await self.kit.clock.sleep(pause)
                    yield part
            self.ended_at = self.now

        return write

    @property
    def now(self):
        return self.kit.clock.now() - self.began

    async def timed(self, work):
        results, self.began = [], self.kit.clock.now()

        async def run():
            results.append(await work())

        async with anyio.create_task_group() as group:
            group.start_soon(run)
            await self.kit.advance(300)
        return results[0]

    async def stream(self, agent, text="Which store, then?", take=None, **options):
        async def read():
            self.pieces, self.times = [], []
            options.setdefault("message_id", "m")
            async with self.kit.instar.stream("t", text, agent, **options) as stream:
                async for piece in stream:
                    self.pieces.append(piece)
                    self.times.append(self.now)
                    if len(self.pieces) == take:
                        break
            assert (stream.turn.text or "") == "".join(self.pieces)
            return stream.turn

        return await self.timed(read)

    async def answers(self):
        return [m.text for m in await self.kit.instar.topics.messages("t") if m.author == "agent"]


@pytest.fixture
async def empty(anyio_backend):
    model = ScriptedModel()
    async with Harness.open(model=model) as kit:
        yield Chat(kit, model)


@pytest.fixture
async def chat(empty):
    await empty.kit.instar.topics.record("t", RULE)
    return empty


@pytest.fixture
async def ruled(chat, tmp_path):
    (path := tmp_path / "ORG-INTENT.md").write_text("## Constraints\n- Refund 500 at most\n")
    await chat.kit.restart(config={"org": {"intent_file": str(path), "settle_seconds": 0}})
    return chat


@pytest.mark.parametrize("gate", ["items", "rules"])
@pytest.mark.parametrize("first", ["Yes. ", "We will keep to Postgres, as you decided. "])
async def test_a_long_answer_comes_soon_and_in_few_rounds(chat, ruled, gate, first):
    if gate == "items":
        await chat.kit.restart(config={})
    chat.capture_seconds, text = 60, first + FILLER * 56
    turn = await chat.stream(chat.agent(text))
    assert (turn.text, chat.pieces[0], turn.drafts) == (text, first, 1)
    assert chat.times[0] <= 0.05 * len(first.split()) + L + 1e-3
    assert chat.times[-1] <= chat.ended_at + 2 * L
    assert len(chat.checked) <= 4 and chat.checked[-1]["draft"] == text
    assert turn.review.arc.checked and await chat.answers() == [text.strip()]
    if gate == "rules":
        assert len((await chat.kit.instar.org.history()).history) == 1


@pytest.mark.parametrize("rest", ["Use Postgres.", "Sure thing. Use Postgres."])
@pytest.mark.both_loops
async def test_the_rest_is_written_again_when_a_later_piece_is_stopped(chat, rest):
    turn = await chat.stream(chat.agent("Sure thing. Use MySQL. " + FILLER * 20, rest))
    assert (turn.text, turn.drafts) == ("Sure thing. Use Postgres.", 2)
    assert "Already sent: Sure thing." in chat.contexts[1] and RULE in chat.contexts[1]
    assert await chat.answers() == [turn.text]


async def test_a_rest_that_keeps_failing_is_held_alone(ruled):
    turn = await ruled.stream(ruled.agent("Sorry. You get 900.", "You get 900. Bye now."))
    assert ruled.pieces == ["Sorry. ", "\n\n" + turn.review.holding_line] and turn.drafts == 3
    assert [d.text for d in await ruled.kit.instar.org.drafts()] == ["You get 900. Bye now."]
    assert (await ruled.stream(ruled.agent("Again."))).text is None


@pytest.mark.parametrize(("take", "rest"), [(None, "was held"), (1, "was stopped, or broke off")])
async def test_a_start_that_passed_counts_as_checked(ruled, take, rest):
    await ruled.stream(ruled.agent("Sorry. You get 900."), take=take, max_redrafts=0)
    summary = (await ruled.kit.instar.explain("t", "m")).summary
    assert summary == f"The start of the answer passed its checks and was sent. The rest {rest}."
    assert (await ruled.kit.instar.driver.run(week())).figures.unchecked == 0


async def test_a_live_start_is_checked_though_the_rest_is_held(ruled):
    await ruled.stream(ruled.agent("Use MySQL. You get 900."), live=True, max_redrafts=0)
    await ruled.stream(ruled.agent("Fine."), message_id="next")
    assert f'It went against "{RULE}"' in ruled.contexts[-1]


@pytest.mark.parametrize("what", ["topic", "item"])
@pytest.mark.parametrize(("rest", "take"), [("Bye.", None), ("Bye.", 1), ("900.", None)])
async def test_what_is_forgotten_in_mid_stream_stays_forgotten(ruled, what, rest, take):
    instar = ruled.kit.instar
    item = await instar.topics.record("t", "The codename is Zebra.")

    async def agent(context, text):
        yield "The codename is Zebra. "
        await instar.forget("t", *[item] * (what == "item"))
        await ruled.kit.clock.sleep(5)
        yield rest

    await ruled.stream(agent, take=take, max_redrafts=0)
    assert ruled.pieces[0] == "The codename is Zebra. " and not where(ruled.kit.store, "Zebra")


async def test_nothing_leaves_while_the_reviewers_are_down(ruled):
    ruled.is_down = True
    turn = await ruled.stream(ruled.agent("Hello there. " + FILLER * 3), live=True)
    assert ruled.pieces == [turn.review.holding_line]
    assert [d.text for d in await ruled.kit.instar.org.drafts()] == ["Hello there. " + FILLER * 3]


async def test_with_nothing_to_check_against_text_passes_at_once(empty):
    await empty.stream(empty.agent("Once upon a time"), "Tell me a story.")
    assert empty.times == pytest.approx([0.05, 0.1, 0.15, 0.2], abs=1e-3) and not empty.checked


async def test_live_text_goes_ahead_and_the_next_briefing_has_the_finding(chat):
    turn = await chat.stream(chat.agent("Use MySQL for it."), live=True)
    assert chat.times[0] < 0.06 and turn.review.arc.goes_against and turn.drafts == 1
    for number, count in enumerate((1, 0)):
        await chat.stream(chat.agent("Fine."), message_id=number)
        assert chat.contexts[-1].count(f'It went against "{RULE}"') == count


async def test_live_text_never_goes_ahead_of_a_rule(ruled):
    turn = await ruled.stream(ruled.agent("You get 900. Bye.", "You get 500."), live=True)
    assert turn.text == "You get 500."


@pytest.mark.parametrize(
    "block", ["```py\nx = 1. \n\n" + "# Go on. \n" * 200 + "```", '{"a": "One. Two. "}']
)
@pytest.mark.parametrize("live", [False, True])
async def test_code_and_structured_answers_come_whole(chat, block, live):
    text = block if block[0] == "{" else f"Look.\n{block}\nDone."
    assert (await chat.stream(chat.agent(text), live=live)).text == text
    assert any(block in piece for piece in chat.pieces)


@given(st.lists(st.sampled_from(["Hi. ", "a", "\n", "`", "```", "\n```\n", " ", "3.", "5"])))
def test_how_a_text_is_parted_moves_no_cut_into_a_code_block(parts):
    cuts, text = CutPoints(0), "Go "
    for part in ["", *parts]:
        cuts.scan(text := text + part)
        for end in filter(None, (cuts.sentence, cuts.anywhere)):
            (whole := CutPoints(0)).scan(text[:end] + "\n")
            assert whole.anywhere == end + 1


@pytest.mark.parametrize(
    "first",
    [
        "It costs 3.50 in all. ",
        "Ask Dr. Who, e.g. now. ",
        "1. Boil it!\n",
        "好的。",
        "[See](u) it. ",
    ],
)
def test_the_first_sentence(first):
    cuts, text = CutPoints(0), first + "More. And more."
    for end in range(len(text)):
        cuts.scan(text[:end])
    assert text[: cuts.first].strip() == first.strip()


@pytest.mark.both_loops
async def test_a_client_that_leaves_stops_the_writing_but_not_a_tool(chat):
    done = []

    @chat.kit.instar.tool(review=False)
    async def book():
        await chat.kit.clock.sleep(10)
        done.append("booked")
        return "B-1"

    async def agent(context, text):
        yield "One moment. "
        await book()
        await chat.kit.clock.sleep(1)
        done.append("wrote on")
        yield "Booked."

    await chat.stream(agent, take=1)
    assert done == ["booked"] and await chat.answers() == ["One moment."]
    assert [row.entry.outcome for row in await chat.kit.instar.tools.history()] == ["done"]
    again = await chat.stream(agent)
    assert (again.text, again.first_answer, done) == (None, "One moment.", ["booked"])


@pytest.mark.both_loops
async def test_an_agents_error_comes_through_and_what_went_out_is_kept(chat):
    async def agent(context, text):
        yield "One moment. "
        await chat.kit.clock.sleep(5)
        raise KeyError

    with pytest.raises(ExceptionGroup) as raised:
        await chat.stream(agent)
    assert raised.group_contains(KeyError) and await chat.answers() == ["One moment."]


@pytest.mark.both_loops
async def test_after_a_crash_a_redelivery_gets_only_the_rest(chat):
    copies = []

    async def agent(context, text):
        yield "One moment. "
        await chat.kit.clock.sleep(5)
        copies.append(deepcopy(chat.kit.store))
        yield "Lost."

    await chat.stream(agent)
    async with Harness.open(
        copies[0], model=chat.model, now=chat.kit.clock.now(), seed=1
    ) as chat.kit:
        turn = await chat.stream(chat.agent("It is Postgres."))
        assert (turn.text, turn.first_answer) == (" It is Postgres.", "One moment.")
        assert await chat.answers() == ["One moment. It is Postgres."]


@pytest.mark.both_loops
async def test_a_slow_reader_holds_the_agent_back(empty):
    written = []

    async def agent(context, text):
        while True:
            written.append(1)
            yield FILLER * 20

    async with empty.kit.instar.stream("t", "Tell me all", agent) as stream:
        await anext(stream)
        for _ in range(20):
            await empty.kit.advance(1)
    assert len(written) < 60


async def test_a_reply_does_not_wait_for_its_message_to_be_captured(chat):
    chat.capture_seconds = 60

    async def reply():
        turn = await chat.kit.instar.reply("t", "And no Redis.", chat.agent("Redis", "Fine"))
        return turn, chat.now

    turn, took = await chat.timed(reply)
    assert (turn.text, turn.review.arc.checked) == ("Fine", True)
    assert took == pytest.approx(2 * (0.05 + L), abs=1e-3)
    assert 'The user has just said: "no Redis"' in chat.contexts[1]


async def test_a_quick_model_that_skips_the_message_is_asked_again_about_its_items(empty):
    async def extract(data):
        await empty.kit.clock.sleep(0.2)
        rule = {"refKind": "rule", "text": RULE, "quote": RULE, "stance": "firm"}
        return {"signals": [{"signal": "new-ref", **rule}]}

    def arccheck(data):
        return {
            "contradicts": [i["id"] for i in data["items"] if "My" in data["draft"]],
            "actsOn": [],
        }

    empty.model.on("topic-extraction", extract)
    empty.model.on("arccheck", arccheck)
    agent = empty.agent("MySQL", "Postgres")
    assert (await empty.timed(lambda: empty.kit.instar.reply("t", RULE, agent))).text == "Postgres"


@pytest.mark.parametrize(("name", "outcome"), [("Redis", "contradicts-settled"), ("Nginx", "pass")])
async def test_nor_does_a_call(empty, name, outcome):
    empty.capture_seconds = 60

    async def agent(context, text):
        await empty.kit.clock.sleep(0.1)
        verdict = await empty.kit.instar.check_action("t", "install", {"name": name})
        return f"{verdict.outcome} {empty.now:.1f}"

    turn = await empty.timed(lambda: empty.kit.instar.reply("t", "Set up, but no Redis.", agent))
    assert turn.text == f"{outcome} 1.6"


def test_code_with_no_event_loop_streams_too():
    with BlockingInstar(":memory:") as instar:
        with instar.stream("t", "Hi", lambda context, text: iter(["Hello. ", "Bye."])) as stream:
            pieces = list(stream)
        assert "".join(pieces) == stream.turn.text == "Hello. Bye."
