import pytest

from tests.support.slack import fake_slack
from tests.support.telegram import fake_telegram


@pytest.fixture
async def telegram(monkeypatch):
    async with fake_telegram(monkeypatch) as fake:
        yield fake


@pytest.fixture
async def slack(monkeypatch):
    async with fake_slack(monkeypatch) as fake:
        yield fake
