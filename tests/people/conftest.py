import pytest

from tests.people.scene import scripted


@pytest.fixture
def model():
    return scripted()
