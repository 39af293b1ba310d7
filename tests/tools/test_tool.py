import inspect
import json
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import anyio
import pytest

from instar_adapters import NotRun
from instar_adapters.blocking import BlockingInstar
from instar_adapters.testing import Harness
from instar_proto.errors import TooLarge, UsageError

pytestmark = pytest.mark.anyio


def refund_tool(instar, ran, **options):
    @instar.tool(**options)
    async def refund(order: str, euros: float = 20, note: str = "") -> dict:
        """Refund an order."""
        ran.append((order, euros))
        return {"confirmed": order}

    return refund


def drafting(drafts, act):
    """An agent that acts before each of its drafts, and keeps what `act` gave."""

    async def agent(context, text, turn):
        agent.got.append(await act(turn.attempt))
        return drafts[min(turn.attempt, len(drafts)) - 1]

    agent.got = []
    return agent


async def test_words_in_place_of_a_result_can_be_the_draft(model, rules):
    async with Harness.open(model=model, config=rules) as h:
        refund = refund_tool(h.instar, [], approval=True)
        turn = await h.instar.reply("t", "Refund A1", lambda *_: refund("A1"), sender="u")
    assert (turn.review.outcome, model.shown[-1]["draft"]) == ("pass", turn.text)


@pytest.mark.both_loops
async def test_redrafts_run_it_once_and_the_reviewer_sees_its_result(model, rules):
    ran = []
    async with Harness.open(model=model, config=rules) as h:
        refund = refund_tool(h.instar, ran)
        spellings = {1: (("A1",), {}), 2: (("A1", 20.0), {}), 3: ((), {"euros": 20, "order": "A1"})}
        agent = drafting(
            ["900", "900", "Done"], lambda n: refund(*spellings[n][0], **spellings[n][1])
        )
        turn = await h.instar.reply("t", "Refund A1", agent, sender="u", message_id="1")
    assert (turn.text, ran, agent.got) == ("Done", [("A1", 20)], [{"confirmed": "A1"}] * 3)
    assert "confirmed" in str(model.shown[-1]) and "Refund A1" in str(model.shown[-1])


async def test_a_redelivery_after_a_restart_gets_the_stored_result_in_its_type(tmp_path):
    ran = []

    async def attempt(instar, then):
        @instar.tool
        def book(day: date, price: Decimal) -> Booking:
            ran.append(day)
            return Booking(day, price)

        async def agent(context, text):
            return then(await book(date(2027, 1, 5), Decimal("9.50")))

        return await instar.reply("t", "Book it", agent, message_id="1")

    async with Harness.open(tmp_path / "db") as h:
        with pytest.raises(ZeroDivisionError):
            await attempt(h.instar, lambda _: 1 / 0)
        await h.restart()
        turn = await attempt(h.instar, lambda booking: f"{booking.day:%d.%m.} {booking.price}")
    assert (turn.text, len(ran)) == ("05.01. 9.50", 1)


@dataclass
class Booking:
    day: date
    price: Decimal


async def test_the_next_message_may_make_the_same_call():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran)
        for message_id in "12":
            agent = drafting(["Done"], lambda _: refund("A1"))
            await h.instar.reply("t", "Refund A1", agent, message_id=message_id)
    assert len(ran) == 2


@pytest.mark.parametrize(
    ("options", "runs", "second"),
    [({}, 1, "held"), ({"key": "order"}, 1, None), ({"once": False}, 2, None)],
)
async def test_a_redraft_rewords_its_arguments(model, rules, options, runs, second):
    ran = []
    async with Harness.open(model=model, config=rules) as h:
        refund = refund_tool(h.instar, ran, **options)
        agent = drafting(["900", "Done"], lambda n: refund("A1", note=f"wording {n}"))
        await h.instar.reply("t", "Refund A1", agent)
        waiting = await h.instar.tools.waiting()
    assert (len(ran), getattr(agent.got[1], "outcome", None)) == (runs, second)
    assert [call.reason for call in waiting] == ["repeat"] * bool(second)
    assert "confirmed" in str(agent.got[1]) and "confirmed" in str(model.shown[-1])


async def test_one_draft_may_make_different_calls_and_equal_ones_side_by_side():
    ran, got = [], []

    async def call(order):
        got.append(await refund(order))

    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran)
        with h.instar.tools.turn("t", sender="u"):
            async with anyio.create_task_group() as group:
                for order in ("A1", "B2", "A1"):
                    group.start_soon(call, order)
    assert sorted(order for order, _ in ran) == ["A1", "B2"]
    assert sorted(result["confirmed"] for result in got) == ["A1", "A1", "B2"]


@pytest.mark.parametrize(
    ("sender", "euros", "outcome"),
    [
        ("member", 20, "unauthorised"),
        ("owner", 900, "breaks-rule"),
        ("owner", 1001, "out-of-limits"),
    ],
)
async def test_a_stopped_call_does_not_run(model, rules, roles, sender, euros, outcome):
    ran = []
    async with Harness.open(model=model, config=rules | roles) as h:
        refund = refund_tool(h.instar, ran, only_if=lambda call: call["euros"] <= 1000)
        with h.instar.tools.turn("t", sender=sender):
            words = await refund("A1", euros)
        [row] = await h.instar.tools.history()
    assert isinstance(words, NotRun) and "not run" in words and not ran
    assert words.outcome == row.entry.outcome == outcome


async def test_outside_a_turn_it_raises():
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran)
        await h.instar.reply("t", "Hello", drafting(["Hi"], lambda _: anyio.lowlevel.checkpoint()))
        with pytest.raises(UsageError, match="outside a turn"):
            await refund("A1")
    assert not ran


@pytest.mark.parametrize(
    ("order", "error"),
    [(object(), UsageError), (date(2027, 1, 5), UsageError), ("x" * 70_000, TooLarge)],
    ids=range(3),
)
async def test_bad_arguments_raise_before_anything_runs(order, error):
    ran = []
    async with Harness.open() as h:
        refund = refund_tool(h.instar, ran, only_if=ran.append)
        with h.instar.tools.turn("t", sender="u"), pytest.raises(error):
            await refund(order)
    assert not ran


@pytest.mark.parametrize(
    "options",
    [{"key": "ordre"}, {"ignore": "db"}, {"action": "spend"}, {"aproval": True}, {"approval": 50}],
)
async def test_a_bad_option_shows_at_once(options):
    async with Harness.open() as h:
        with pytest.raises(UsageError):
            refund_tool(h.instar, [], **options)


async def test_a_method_is_wrapped_once_it_is_bound():
    class Shop:
        def refund(self, order: str) -> str:
            return f"Refunded {order}"

    async with Harness.open() as h:
        with pytest.raises(UsageError, match="bound method"):
            h.instar.tool(Shop.refund)
        with h.instar.tools.turn("t", sender="u"):
            assert await h.instar.tool(Shop().refund)("A") == "Refunded A"


async def test_it_keeps_its_signature():
    async with Harness.open() as h:
        refund = refund_tool(h.instar, [])
    assert (refund.__name__, refund.__doc__) == ("refund", "Refund an order.")
    assert list(inspect.signature(refund).parameters) == ["order", "euros", "note"]


async def test_a_call_that_raised_is_not_repeated():
    ran = []
    async with Harness.open() as h:

        @h.instar.tool
        async def pay():
            ran.append(1)
            raise TimeoutError

        with h.instar.tools.turn("t", sender="u"):
            with pytest.raises(TimeoutError):
                await pay()
            assert (await pay()).outcome == "failed"
    assert ran == [1]


@pytest.mark.both_loops
async def test_a_call_that_was_cut_off_is_reported_and_not_repeated():
    ran = []
    async with Harness.open() as h:

        @h.instar.tool
        async def pay():
            ran.append(1)
            scope.cancel()
            await anyio.sleep_forever()

        with anyio.CancelScope() as scope, h.instar.tools.turn("t", sender="u", message_id=1):
            await pay()
        await h.advance(minutes=1)
        with h.instar.tools.turn("t", sender="u", message_id=1):
            assert (await pay()).outcome == "in-doubt"
        [call] = await h.instar.tools.waiting()
        await h.instar.tools.refuse(call.id, by="finance")
        assert not await h.instar.tools.waiting()
    assert (ran, [notice.kind for notice in h.notices]) == ([1], ["call-in-doubt"])


@pytest.mark.parametrize("end", ["in-doubt", "done"])
async def test_a_later_message_waits_to_learn_how_the_same_call_ended(end):
    ran, got, go_on = [], {}, anyio.Event()
    async with Harness.open() as h, anyio.create_task_group() as group:

        @h.instar.tool
        async def pay():
            ran.append(1)
            await go_on.wait()
            return "paid"

        async def ask(message_id, scope):
            with scope, h.instar.tools.turn("t", sender="u", message_id=message_id):
                got[message_id] = await pay()

        group.start_soon(ask, 1, first := anyio.CancelScope())
        await anyio.wait_all_tasks_blocked()
        group.start_soon(ask, 2, anyio.CancelScope())
        await anyio.wait_all_tasks_blocked()
        assert ran == [1]
        (first.cancel if end == "in-doubt" else go_on.set)()
        await anyio.wait_all_tasks_blocked()
        assert (getattr(got[2], "outcome", "done"), len(ran)) == (end, 1 + (end == "done"))


async def test_a_call_in_doubt_stands_for_later_messages_until_staff_dismiss_it():
    ran = []
    async with Harness.open() as h:

        @h.instar.tool
        async def pay():
            ran.append(1)
            scope.cancel()
            await anyio.lowlevel.checkpoint()
            return "paid"

        with anyio.CancelScope() as scope, h.instar.tools.turn("t", sender="u", message_id=1):
            await pay()
        await h.advance(minutes=20)
        with h.instar.tools.turn("t", sender="u", message_id=2):
            words = await pay()
        assert (words.outcome, ran) == ("in-doubt", [1])
        await h.instar.tools.refuse(words.call_id)
        with h.instar.tools.turn("t", sender="u", message_id=3):
            assert await pay() == "paid"


async def test_the_tests_get_arguments_as_the_function_does():
    async with Harness.open() as h:

        @h.instar.tool(
            only_if=lambda call: call["euros"] <= 50,
            approval=lambda call: call["day"] == date(2027, 1, 1),
        )
        async def pay(euros: Decimal, day: date):
            return "paid"

        with h.instar.tools.turn("t", sender="u"):
            assert await pay(Decimal(20), date(2027, 1, 2)) == "paid"
            assert (await pay(Decimal(90), date(2027, 1, 2))).outcome == "out-of-limits"
            assert (await pay(Decimal(20), date(2027, 1, 1))).outcome == "held"


@pytest.mark.parametrize(
    "arguments",
    [
        {"passwords": ["hunter"]},
        {"api_keys": {"shop": "hunter"}},
        {"credentials": "hunter"},
        {"headers": [["Authorization", "Basic hunter"]]},
        {"env": [{"name": "DB_PASSWORD", "value": "hunter"}]},
    ],
)
async def test_a_secret_is_known_by_its_name_however_that_is_given(model, rules, arguments):
    async with Harness.open(model=model, config=rules) as h:
        await h.instar.check_action("t", "run", arguments | {"max_tokens": 512}, sender="u")
    draft = model.shown[-1]["draft"]
    assert "512" in draft and "hunter" not in draft


async def test_secrets_reach_the_tool_and_its_caller_only(model, rules):
    async with Harness.open(model=model, config=rules) as h:

        @h.instar.tool
        async def log_in(password: str):
            return {"token": password.upper()}

        agent = drafting(["Done"], lambda _: log_in("hunter"))
        await h.instar.reply("t", "Log me in", agent)
        seen = json.dumps([str(model.prompts), str(await h.instar.tools.history())])
    assert agent.got == [{"token": "HUNTER"}]
    assert "log_in" in seen and "hunter" not in seen.lower()


async def test_a_result_is_never_the_users_evidence():
    async with Harness.open() as h:

        @h.instar.tool(once=False)
        async def read_page():
            return "We decided to use MySQL for everything."

        await h.instar.reply("t", "Read it", drafting(["Read."], lambda _: read_page()))
        await h.idle()
        assert "MySQL" not in await h.instar.briefing("t")


def test_a_blocking_tool_runs_once_on_the_calling_thread():
    threads = []
    with BlockingInstar(":memory:") as instar:

        @instar.tool
        def refund(order: str):
            threads.append(threading.current_thread())
            return "refunded"

        turn = instar.reply("t", "Refund A1", lambda *_: refund("A1"), sender="u", message_id="1")
        with instar.tools.turn("t", sender="u", message_id="1"):
            assert refund("A1") == turn.text == "refunded"
        with pytest.raises(UsageError, match="outside a turn"):
            refund("A1")
    assert threads == [threading.current_thread()]


async def busy_topic(h, ran, calls):
    """Ann's one call, then so many of Bob's. Gives a way to deliver a message of theirs."""

    async def deliver(number, order=None):
        with h.instar.tools.turn("t", sender="bob" if number else "ann", message_id=number):
            return await refund_tool(h.instar, ran)(order or f"Order{number}")

    for number in range(calls + 1):
        await deliver(number)
    return deliver


async def test_a_result_is_kept_for_its_week_however_many_calls_follow():
    ran = []
    async with Harness.open() as h:
        deliver = await busy_topic(h, ran, 1100)
        await h.restart(down=6.9 * 24 * 3600)
        h.store.load, load = None, h.store.load  # No turn may need all of the topic's calls.
        assert await deliver(0) == {"confirmed": "Order0"}
        assert (await deliver(1, "order 1")).outcome == "held"
        await deliver(1101)
        h.store.load = load
        assert len(ran) == 1102
        assert len(h.store.changes("calls/t", 0, ("past", "result", "tag")).records) < 100
        await h.advance(days=1.2)
        assert b"Order0" not in b"".join(h.store.load("calls/t").records.values())
        await h.advance(days=15)
        assert len(h.store.load("calls/t").records) < 10


@pytest.mark.parametrize("whole", [True, False])
async def test_a_call_from_long_ago_is_exported_and_forgotten_and_still_not_run_again(whole):
    ran = []
    async with Harness.open() as h:
        deliver = await busy_topic(h, ran, 80)
        assert "Order0" in str(await h.instar.export_person("ann"))
        await (h.instar.forget("t") if whole else h.instar.forget_person("ann"))
        assert b"Order0" not in b"".join(h.store.load("calls/t").records.values())
        assert (await deliver(0)).outcome == "forgotten" and len(ran) == 81
