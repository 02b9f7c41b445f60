import asyncio
import json
import random
from datetime import UTC, datetime

import pytest
from openai import OpenAI

from paceline import Limiter, Sandbox, VirtualClock, pace, plan
from paceline.profiles_file import find_profile
from paceline.quota import SECOND, Cost, parse_limits
from paceline.study import Job, compare_profiles, describe_plan
from paceline.study.forecast import Forecast
from paceline.study.lots import Line, Lot
from paceline.study.terms import Terms

DAY = 86_400


def chat(text, model="m", **options):
    return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 10, **options}


def test_ten_large_calls_spend_the_day_before_the_minute():
    forecast = plan("sambanova-free", jobs=35, tokens=20_000)
    assert (forecast.seconds, forecast.tightest) == (3 * DAY, "200,000 tokens/day")
    assert (forecast.first_refusal.call, forecast.first_refusal.caps) == (11, ["200,000 tokens/day"])
    assert [(days.first, days.last, days.calls) for days in forecast.days] == [(1, 3, 10), (4, 4, 5)]


def test_a_calendar_day_ends_at_its_own_midnight():
    start = datetime(2027, 1, 5, 7, tzinfo=UTC)
    forecast = plan(limits="10 requests/day calendar America/Los_Angeles", jobs=11, tokens=1, start=start)
    assert forecast.seconds == 3600


def test_latency_and_concurrency_can_be_what_binds():
    forecast = plan(limits="10000rpm", jobs=101, tokens=1, latency=2, concurrency=4)
    assert (forecast.seconds, forecast.tightest) == (52, "4 concurrent")
    assert "raise the concurrency to 8" in [advice.change for advice in forecast.advice]


@pytest.mark.parametrize(
    ("charge", "minutes"), [("input", 1), ("after", 2), ("refund", 2.4), ("larger", 9), ("sum", 11)]
)
def test_the_charge_rule_decides_what_max_tokens_costs(charge, minutes):
    sizes = {"jobs": 20, "tokens": 100, "output_tokens": 50, "max_tokens": 500}
    forecast = plan(limits="1000 tokens/min bucket", charge=charge, **sizes)
    assert forecast.seconds / 60 == pytest.approx(minutes, abs=0.06)


@pytest.mark.parametrize("limits", [["20 requests/5s"], ["9k tokens/min bucket", "3 concurrent"], ["50rph fixed"]])
def test_it_agrees_with_a_limiter_on_a_virtual_clock(limits):
    clock = VirtualClock()
    limiter = Limiter(limits, clock=clock, max_wait=DAY)

    async def call():
        async with limiter.acquire(tokens=300):
            await clock.pause(0.1, False)

    async def job():
        began = clock.now()
        await asyncio.gather(*(call() for _ in range(120)))
        return (clock.now() - began) / SECOND

    assert plan(limits=limits, jobs=120, tokens=300, latency=0.1).seconds == pytest.approx(clock.run(job()), rel=0.03)


@pytest.mark.parametrize("seed", range(16))
def test_a_long_job_in_lots_ends_near_where_it_would_call_by_call(seed):
    draw = random.Random(seed)
    mechanism = draw.choice(["sliding", "bucket", "fixed"])
    limits = [
        f"{draw.randint(20, 3000)} requests/min",
        f"{draw.randint(20, 90)}k tokens/{draw.choice('mh')} {mechanism}",
    ]
    job = Job.described(6000, draw.randint(20, 400), output_tokens=20, max_tokens=draw.choice([20, 4096]))
    terms = Terms(parse_limits(limits), start=0, latency=draw.choice([0, 1, 5]) * SECOND)
    assert Forecast(job, terms, 600).duration == pytest.approx(Forecast(job, terms, 6000).duration, rel=0.1)


@pytest.mark.parametrize("profile", ["openai-build", "cerebras-trial", "groq-free"])
def test_a_million_calls_take_few_steps(profile):
    job = Job.described(10**6, 100, output_tokens=20, max_tokens=4096)
    forecast = Forecast(job, Terms(find_profile(profile).caps, start=0, latency=SECOND))
    assert len(forecast.slowest.schedule.steps) < 25_000
    assert forecast.sent_before(forecast.duration + 1) == 10**6


def test_lots_do_not_crumble_under_a_sliding_window():
    job = Job.described(140_000, 4900, output_tokens=1400, max_tokens=5300)
    terms = Terms(parse_limits(["150 requests/s", "50M tokens/min"]), start=0, latency=14 * SECOND)
    assert len(Forecast(job, terms, 1500).slowest.schedule.steps) < 10_000


def test_rows_that_can_never_fit_are_named_and_the_rest_are_planned(jsonl):
    forecast = plan("groq-free", file=jsonl([chat("hi"), chat("word " * 9000), chat("ho")]))
    (found,) = forecast.too_large
    assert (forecast.finishes, found.cap, found.lines, found.longest_prompt) == (False, "8,000 tokens/min", [2], 7990)
    assert "Never in full" in "\n".join(describe_plan(forecast))


def test_a_job_that_can_never_finish_says_so(cli):
    assert "Never: no call fits" in cli("plan", "groq-free", "--jobs", 3, "--tokens", 9000)[1]


def test_models_share_declared_caps_but_not_published_ones(jsonl):
    file = jsonl(chat("hi", model) for model in "ab" * 20)
    assert plan("cohere-trial", file=file).seconds == 0
    assert plan(limits="20rpm per model", file=file).seconds == 0
    assert plan(limits="20rpm", file=file).seconds == 60


def test_models_that_the_profiles_provider_pools_share_its_caps(jsonl, cli):
    file = jsonl(chat("hi", f"{model}:free") for model in "ab" * 20)
    assert plan("openrouter-free", file=file).first_refusal.call == 21
    assert "call 21 would be refused" in cli("plan", "openrouter-free", "--file", file)[1]


def test_it_says_what_a_provider_reserves_for_a_call_with_no_bound():
    assert plan("cerebras-trial", jobs=2, tokens=9000, output_tokens=50, max_tokens=99).default_max_tokens == 0
    words = "\n".join(describe_plan(plan("cerebras-trial", jobs=2, tokens=14_000, output_tokens=50)))
    assert "or lower max_tokens" in words
    assert "sets no max_tokens is taken to ask for 16,384" in words


def test_any_run_of_a_line_costs_the_sum_of_its_calls():
    draw = random.Random(1)
    lots = [Lot(*[Cost.of_call(tokens)] * 3) for tokens in range(9)]
    line = Line(lots, draw.choices(range(9), k=128))
    for start, end in [(0, 128), *(sorted(draw.sample(range(129), 2)) for _ in range(50))]:
        assert line.lot(start, end - start).spent.tokens == sum(line.order[start:end])


def test_small_items_are_packed_until_the_token_cap_takes_over():
    limits = ["10 requests/min bucket", "10k tokens/min bucket"]
    packing = plan(limits=limits, jobs=10_000, tokens=100).packing
    assert packing.items_per_call == 10
    assert packing.seconds == pytest.approx(99 * 60)


def test_the_cost_is_the_list_price_where_one_is_known():
    from genai_prices import Usage, calc_price

    def dollars(model):
        job = Job.described(1000, 2000, output_tokens=300, model=model)
        return plan("openai-build", job=job, advice=False).dollars

    each = calc_price(Usage(input_tokens=2000, output_tokens=300), "gpt-4o-mini", provider_id="openai").total_price
    assert dollars("gpt-4o-mini") == pytest.approx(1000 * float(each))
    assert dollars("no-such-model") is None


def test_an_embedding_model_has_a_price_at_any_host(jsonl):
    assert plan(limits="9rpm", file=jsonl([{"model": "text-embedding-3-small", "input": "word"}])).dollars > 0


def test_profiles_are_ranked_soonest_first_and_never_last():
    plans = compare_profiles(Job.described(30, 9000), ["groq-free", "sambanova-free", "cohere-trial"])
    assert [one.profile for one in plans] == ["cohere-trial", "sambanova-free", "groq-free"]


def test_it_starts_from_what_the_ledger_says_is_left(cli):
    with Sandbox(limits=["10 requests/hour bucket"]) as sandbox:
        client = pace(OpenAI(base_url=sandbox.url + "/v1", api_key="key"))
        for _ in range(8):
            client.chat.completions.create(**chat("hi"))
        forecast = json.loads(cli("plan", "--now", "--jobs", 5, "--tokens", 10, "--json")[1])
        assert (forecast["from_ledger"], forecast["first_refusal"]["call"]) == (True, 3)
        assert forecast["seconds"] == pytest.approx(3 * 360, rel=0.05)

        client.chat.completions.create(**chat("hi", "other"))
        assert "Choose a pool" in cli("plan", "--now", "--jobs", 5, "--tokens", 10)[1]
        assert "from what is left now" in cli("plan", "--pool", "other", "--jobs", 50, "--tokens", 10)[1]


def turns(number):
    history = [{"role": role, "content": f"{number} " + "word " * 200} for role in ["user", "assistant"] * 4]
    return chat("") | {"messages": [*history, {"role": "user", "content": "and?"}]}


def with_handbook(number):
    return chat(f"question {number}", "claude-haiku-4-5", system="Follow the handbook.\n" * 800)


@pytest.mark.parametrize(
    ("switch", "row", "limit", "times_sooner"),
    [
        ("--cache", lambda number: chat(str(number % 20), temperature=0), "10rpm", 10),
        ("--cache-all", lambda number: chat(str(number % 20)), "10rpm", 10),
        ("--merge", lambda number: {"model": "embed", "input": str(number)}, "10rpm", 100),
        ("--reuse-prefix", with_handbook, "20k input tokens/min bucket", 10),
        ("--trim", turns, "20k tokens/min bucket", 1.8),
    ],
)
def test_it_names_the_switch_that_would_help_a_file(jsonl, switch, row, limit, times_sooner):
    forecast = plan(limits=limit, file=jsonl(map(row, range(200))))
    (advice,) = [advice for advice in forecast.advice if advice.switch]
    assert advice.switch.split()[0] == switch
    assert advice.seconds * times_sooner < forecast.seconds


def test_no_switch_is_named_where_none_would_help(jsonl):
    forecast = plan(limits="1000 tokens/min", file=jsonl(chat("word " * number) for number in range(100)))
    assert forecast.advice
    assert not any(advice.switch for advice in forecast.advice)
