"""The HTTP doors, from `Instar` to a loopback server."""

import pytest

from instar_adapters import Instar
from tests.routing.questions import PLAIN, YES
from tests.support.models import HANG, fake_models

pytestmark = pytest.mark.anyio


@pytest.fixture
async def fake():
    async with fake_models() as fake:
        fake.always(YES)
        yield fake


async def test_a_spec_reaches_the_server_over_one_connection(fake, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    async with Instar.open(":memory:", model="openai:m") as instar:
        for _ in range(3):
            assert PLAIN.read(await instar.models.ask(PLAIN)) == "positive"
        today = (await instar.models.usage()).today
    assert (today.calls, today.tokens, len(fake.client_ports)) == (3, 330, 1)


async def test_a_hanging_server_is_a_timeout(fake):
    fake.always(HANG)
    settings = fake.settings(components={PLAIN.component: {"timeout": 0.2}})
    async with Instar.open(":memory:", config={"models": settings}) as instar:
        assert (await instar.models.ask(PLAIN)).failure == "timeout"
