from datetime import UTC, datetime, timedelta

import pytest
from redis_server import redis_server  # noqa: F401

from paceline import VirtualClock


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return tmp_path / "ledger.sqlite"


@pytest.fixture
def clock_from_now():
    """Makes a virtual clock that agrees with other processes, so that their leases need not be waited out."""
    return lambda: VirtualClock(datetime.now(UTC) + timedelta(seconds=1))  # it starts on a whole second
