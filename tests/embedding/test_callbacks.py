"""The functions that a host gives us, as they are really written."""

import anyio
import pytest

from instar_adapters import Instar
from instar_adapters.testing import Harness
from instar_proto import UsageError, flow
from instar_proto.machine import Notice

pytestmark = pytest.mark.anyio


async def test_a_redelivery_while_the_agent_is_writing_brings_no_second_answer():
    sent = []

    async def agent(context, text):
        await kit.clock.sleep(30)
        return "Hi."

    async def send(text):
        sent.append(text)

    async def deliver():
        await kit.instar.reply("t", "hello", agent, send=send, message_id=1)

    async with Harness.open() as kit, anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(deliver)
            await kit.advance(3)
        await kit.advance(minutes=5)
    assert sent == ["Hi."]


async def test_a_plain_notice_handler_gets_each_notice_once():
    got = []
    async with Harness.open(on_notice=got.append) as kit:
        await kit.instar.driver.run(flow.publish(Notice("hello", "there")))
        await kit.advance(days=1)
        assert (len(got), await kit.instar.tasks.all()) == (1, [])


async def test_an_async_setup_is_refused_as_it_would_register_nothing():
    async def setup(instar):
        raise AssertionError

    with pytest.raises(UsageError, match="plain function"):
        async with Instar.open(":memory:", setup=setup):
            pass


async def test_a_stream_with_a_part_that_is_not_text_is_named():
    async def agent(context, text):
        yield "Hi."
        yield None

    async with Instar.open(":memory:") as instar:
        with pytest.raises(UsageError, match="each part"):
            await instar.reply("t", "hello", agent)


async def test_the_kit_only_advances_forwards():
    async with Harness.open() as kit:
        with pytest.raises(UsageError, match="forwards"):
            await kit.advance(-1)
