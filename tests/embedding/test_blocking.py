import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

from instar_adapters.blocking import BlockingInstar
from instar_proto import ConfigError, StateError, UsageError, flow
from instar_proto.machine import Notice
from tests.support.judges import objecting_to


def test_threads_share_one_instar_and_their_agents_run_on_them(tmp_path):
    def request(topic):
        thread, sent = threading.current_thread(), []

        def agent(context, text):
            assert threading.current_thread() is thread
            yield "Using "
            yield "Postgres." if "FEEDBACK" in context else "MySQL."

        instar.reply(topic, "We store it all in Postgres", agent, send=sent.append)
        return sent, len(instar.topics.refs(topic).refs)

    instar = BlockingInstar(tmp_path / "a.db", model=objecting_to("MySQL"))
    with instar, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(request, range(8))) == [(["Using Postgres."], 1)] * 8
    with pytest.raises(StateError, match="closed"):
        instar.briefing("0")


def test_errors_come_out_plain_and_notices_reach_a_plain_function():
    with pytest.raises(ConfigError):
        BlockingInstar(":memory:", config={"nonsense": 1})
    notices = SimpleQueue()
    with BlockingInstar(":memory:", on_notice=notices.put) as instar:
        with pytest.raises(ZeroDivisionError):
            instar.reply("t", "hello", lambda context, text: 1 / 0)
        instar.call(lambda: instar.instar.driver.run(flow.publish(Notice("hello", "there"))))
        assert notices.get(timeout=30).text == "there"


def test_an_async_function_in_place_of_a_plain_one_is_still_run():
    got = SimpleQueue()

    async def take(value):
        got.put(value)

    with BlockingInstar(":memory:", on_notice=take) as instar:
        instar.reply("t", "hello", lambda context, text: "Hi.", send=take)
        assert got.get_nowait() == "Hi."
        instar.call(lambda: instar.instar.driver.run(flow.publish(Notice("hello", "there"))))
        assert got.get(timeout=30).text == "there"


def test_the_model_may_be_a_plain_function():
    with BlockingInstar(":memory:", model=lambda _: '{"contradicts": [], "actsOn": []}') as instar:
        instar.topics.record("t", "We ship on Friday", settled=True)
        assert instar.review("t", "Friday it is.").arc.checked


@pytest.mark.parametrize("draft", [{"role": "assistant", "content": "Hi."}, ["Hi.", None]])
def test_a_draft_that_is_not_text_is_an_error(draft):
    with BlockingInstar(":memory:") as instar, pytest.raises(UsageError, match="must be a string"):
        instar.reply("t", "hello", lambda context, text: draft)


def test_closing_does_not_wait_for_an_agent_that_is_still_writing():
    writing, closed = threading.Event(), threading.Event()

    def agent(context, text):
        writing.set()
        waits.append(closed.wait(10))
        return "Too late."

    waits = []
    with ThreadPoolExecutor(1) as pool:
        with BlockingInstar(":memory:") as instar:
            turn = pool.submit(instar.reply, "t", "hello", agent)
            assert writing.wait(30)
        closed.set()
        with pytest.raises(StateError, match="closed"):
            turn.result()
    assert waits == [True]


def test_a_script_that_never_closes_it_still_exits_and_loses_nothing(tmp_path):
    script = (
        "from instar_adapters.blocking import BlockingInstar;"
        "print(BlockingInstar('a.db').receive('t', 'We ship on Friday', message_id=1).duplicate)"
    )
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60) for _ in "12"]
    assert runs == ["False\n", "True\n"]
