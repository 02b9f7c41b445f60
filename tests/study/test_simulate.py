import json
import random
from fractions import Fraction
from math import ceil

import pytest

from paceline import simulate
from paceline.study import STRATEGIES, experiment
from paceline.study.strategies import mulberry32


def test_every_published_result_is_reproduced(cases, cli):
    rows = [json.loads(line) for line in (cases / "study.jsonl").read_text().splitlines()]
    assert len(rows) == 38
    for row in rows:
        options = [f"--{name}={row[name]}" for name in ("jobs", "tokens", "strategy", "mechanism", "seed")]
        result = json.loads(cli("simulate", row["profile"], *options, "--json")[1])
        assert {key: result[key] for key in row["expect"]} == row["expect"], row


def attempt_by_attempt(caps, strategy, jobs, seed, refusals_count):
    """The same model with no shortcut and no ledger. A cap is (cost, amount, window in ms, mechanism)."""
    spent, full_at = [[] for _ in caps], [Fraction(0)] * len(caps)

    def wait(index, now):
        cost, amount, window, mechanism = caps[index]
        if mechanism == "bucket":
            return max(0, ceil(full_at[index] - now - Fraction((amount - cost) * window, amount)))
        held = spent[index] = [at for at in spent[index] if at + window > now]
        return held[-(amount // cost)] + window - now if len(held) >= amount // cost else 0

    def charge(index, now):
        cost, amount, window, _ = caps[index]
        spent[index].append(now)
        full_at[index] = max(full_at[index], now) + Fraction(cost * window, amount)

    now = done = wasted = streak = last = 0
    draws, gap = mulberry32(seed), ceil(caps[0][2] / caps[0][1])
    while done < jobs:
        if not max(wait(index, now) for index in range(len(caps))):
            for index in range(len(caps)):
                charge(index, now)
            done, streak, last, now = done + 1, 0, now, now + gap * (strategy == "fixed-sleep")
            continue
        if strategy != "token-budget":
            wasted += 1
            if refusals_count:
                charge(0, now)
        longest = max(wait(index, now) for index in range(len(caps)))
        if strategy == "backoff":
            now, streak = now + min(60_000, 200 * 2**streak) + int(200 * next(draws) / 2**32), streak + 1
        else:
            now += {"naive": 50, "fixed-sleep": gap, "header-aware": 1000 * ceil(longest / 1000)}.get(strategy, longest)
    return wasted, last


@pytest.mark.parametrize("refusals_count", [False, True])
@pytest.mark.parametrize("mechanism", ["sliding", "bucket"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_skipping_runs_of_refusals_changes_no_result(strategy, mechanism, refusals_count):
    for seed in range(1 if refusals_count and strategy == "naive" else 4):
        draw = random.Random(seed)
        rpm, tpm, tokens = draw.randint(7, 30), draw.randint(20_000, 60_000), draw.randint(500, 6000)
        limits = [f"{rpm} requests/min", f"{tpm} tokens/min"]
        options = {"strategy": strategy, "mechanism": mechanism, "seed": seed, "refusals_count": refusals_count}
        run = simulate(limits=limits, jobs=35, tokens=tokens, **options)
        caps = [(1, rpm, 60_000, mechanism), (tokens, tpm, 60_000, mechanism)]
        wasted, elapsed = attempt_by_attempt(caps, strategy, run.finished, seed, refusals_count)
        assert run.elapsed_ms == elapsed
        assert run.wasted_calls == wasted or (refusals_count and run.gave_up)


def test_hammering_a_spent_day_wastes_a_call_every_50_ms():
    run = simulate("sambanova-free", jobs=40, tokens=20_000, strategy="naive")
    assert (run.finished, run.wasted_calls, run.elapsed_ms) == (40, 3 * 86_400 * 20, 3 * 86_400_000)
    assert (run.first_refusal.attempt, run.first_refusal.reasons) == (11, ("tpd",))


def test_where_refusals_count_a_naive_client_locks_itself_out():
    run = simulate(limits="20rpm", jobs=40, tokens=1, strategy="naive", refusals_count=True)
    assert run.finished == 20
    assert "own refusals" in run.gave_up


def test_cached_tokens_relieve_only_the_caps_that_exempt_them():
    def minutes(limit, rate):
        return simulate(limits=limit, jobs=12, tokens=10_000, cache_hit_rate=rate).elapsed_ms / 60_000

    assert (minutes("30k uncached tokens/min", 0), minutes("30k uncached tokens/min", 0.5)) == (3, 1)
    assert minutes("30k tokens/min", 0.5) == 3


def test_the_five_stand_side_by_side_and_say_when_a_call_never_fits(cli):
    code, text = cli("simulate", "groq-free", "--jobs", 5, "--tokens", 20_000)
    assert code == 0
    assert [line.split()[0] for line in text.splitlines()[1:6]] == list(STRATEGIES)
    assert "never fit under 8,000 tokens/min" in text


def test_the_study_fails_unless_its_finding_holds(cli, monkeypatch):
    monkeypatch.setattr(experiment, "JOBS", 12)
    code, text = cli("simulate", "--study")
    assert (code, len(json.loads(text)["results"])) == (0, 100)
    monkeypatch.setattr(experiment, "HEAVY", 30_000)
    code, text = cli("simulate", "--study")
    assert (code, json.loads(text)["confirmed"]) == (1, False)
