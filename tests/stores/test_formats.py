"""A ledger as release 0.1.0 wrote it, in the first seconds of 2030. Every later release must open it whole."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from paceline import Limiter, QuotaError, VirtualClock
from paceline.governor.book import Book
from paceline.stores import open_store

LATER = datetime(2030, 1, 1, 0, 0, 30, tzinfo=UTC)


@pytest.fixture
def ledger(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as database:
        database.executescript(Path(__file__).with_name("ledger-v1.sql").read_text())
    return tmp_path / "old.sqlite"


def test_version_1_keeps_what_a_pool_spent_and_learned(ledger):
    books, now = open_store(ledger, Book).read(), VirtualClock(LATER).now()
    knowledge = books["llm.test/sample-org/small"].knowledge

    assert {str(meter.cap): meter.used(now) for meter in books["llm.test/sample-org"].ledger.meters} == {
        "1,000 tokens/day": 206,
        "50 requests/month calendar Europe/Paris": 4,
        "4 concurrent": 0,
    }
    assert {str(meter.cap) for meter in knowledge.meters()} == {
        "1,000 requests/day bucket",
        "6,000 tokens/min bucket",
        "1 concurrent",
        "30 requests/min",
    }
    assert knowledge.calibration.output.mean == 20
    assert books["llm.test/key-8254c329a928"].moved_to == "sample-org"


def test_version_1_still_holds_a_limiter_back(ledger):
    limits = ["100 tokens/day bucket", "3 requests/week fixed", "2 concurrent"]
    limiter = Limiter(limits, name="emails", store=ledger, clock=VirtualClock(LATER))

    with pytest.raises(QuotaError, match="has 40 left"), limiter.acquire(tokens=50):
        pass
    assert [bool(limiter.try_acquire()) for _ in range(3)] == [True, True, False]
