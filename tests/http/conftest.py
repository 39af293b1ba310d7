import pytest

from instar_adapters.testing import Harness
from tests.support.http import client_for


@pytest.fixture
async def kit(anyio_backend):
    async with Harness.open() as harness:
        yield harness


@pytest.fixture
async def client(kit):
    async with client_for(kit.instar) as authenticated:
        yield authenticated
