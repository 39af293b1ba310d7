import pytest

from tests.support.telegram import fake_telegram


@pytest.fixture
async def telegram(monkeypatch):
    async with fake_telegram(monkeypatch) as fake:
        yield fake
