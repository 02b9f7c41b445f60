import json

import openai
import pytest

from paceline import Limiter, pace
from paceline.cli import main
from paceline.providers.model import Request, Usage
from paceline.sandbox import Sandbox
from paceline.savings.tally import Tally

ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def status(capsys):
    def run(*arguments):
        assert main(["status", *arguments]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.fixture
def sandbox():
    with Sandbox(["500 requests/day bucket"]) as sandbox:
        yield sandbox


def paced(sandbox, **options):
    return pace(openai.OpenAI(base_url=f"{sandbox.url}/v1", api_key="secret-key"), **options)


def test_an_empty_store_says_how_to_fill_it(status):
    assert "after its first call" in status()
    assert status("--json") == {"pools": [], "saved": []}


def test_each_cap_shows_what_is_left_when_it_clears_and_where_it_came_from(status, sandbox):
    with paced(sandbox, limits="10 requests/hour") as client:
        for _ in range(3):
            client.chat.completions.create(**ASK)
    (pool,) = status("--json")["pools"]
    caps = {cap["origin"]: cap for cap in pool["caps"]}
    assert (caps["declared"]["left"], caps["declared"]["window_s"], caps["learned"]["left"]) == (7, 3600, 497)
    assert caps["declared"]["clears_in_s"] == pytest.approx(3600, abs=60)
    title, heading, declared, _ = status().splitlines()
    assert (title, heading.split()[0]) == (pool["name"], "Limit")
    assert declared.split()[:3] == ["10", "requests/hour", "7"]
    assert "secret-key" not in title


def test_calls_in_flight_are_shown(status, tmp_path):
    store = str(tmp_path / "other.sqlite")
    with Limiter("8 concurrent", name="crawl", store=store).acquire():
        assert "limiter/crawl  (1 in flight)" in status("--store", store)
        assert status("--json")["pools"] == []


def test_a_pause_is_shown_until_its_pool_is_forgotten(status, sandbox):
    sandbox.reply_next(429, {"retry-after": "900"}, {"error": {"message": "Slow down."}})
    with paced(sandbox) as client, pytest.raises(openai.RateLimitError):
        client.chat.completions.create(**ASK)
    assert "paused for 1" in status()
    (pool,) = status("--json")["pools"]
    assert status("--forget", pool["name"]) == f"Forgot {pool['name']}\n"
    assert status("--json")["pools"] == []


def test_forgetting_an_unknown_pool_is_an_error(capsys):
    assert main(["status", "--forget", "nowhere"]) == 2
    assert "No pool is called 'nowhere'" in capsys.readouterr().err


def test_a_mistyped_store_is_an_error_and_is_not_created(tmp_path, capsys):
    assert main(["status", "--store", str(tmp_path / "typo.sqlite")]) == 2
    assert "no ledger at" in capsys.readouterr().err
    assert not (tmp_path / "typo.sqlite").exists()


def test_what_was_saved_is_shown_by_switch(status):
    request, tally = Request("openai", "api.openai.com", "account", "gpt-4o", "gpt-4o", "chat"), Tally()
    tally.add("cache", request, Usage(1_000_000), calls=1)
    tally.add("merge", request, calls=1)
    tally.flush()
    assert [(each["switch"], each["calls"]) for each in status("--json")["saved"]] == [("cache", 1), ("merge", 1)]
    assert status().splitlines()[-1].split() == ["total", "2", "2", "1,000,000", "$2.50"]
