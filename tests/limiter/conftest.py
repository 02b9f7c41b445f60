import pytest

from paceline import VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()
