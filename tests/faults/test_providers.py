"""A provider that misbehaves, in virtual time. Its quota is the brute-force model."""

import asyncio
import json
import logging
from contextlib import suppress
from random import Random

import pytest
from quota.model import Model

from paceline import VirtualClock
from paceline.governor import Pacer
from paceline.governor.exchange import Outgoing, Reply, Wire
from paceline.quota import MINUTE, Cap, Cost

KEY, PROMPT = "sk-secret-0123456789abcdef", "the confidential prompt"
BODY = {"model": "small", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 50}
USAGE = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 30}
HEADERS = [f"x-ratelimit-{role}-{unit}" for role in ("limit", "remaining", "reset") for unit in ("requests", "tokens")]
NONSENSE = ["", "-1", "NaN", "inf", "1e400", "9" * 18, "9" * 400, "0s", "99999h", "-5s", "soon", "\xff"]
NONSENSE += ["1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "Thu, 01 Jan 2099 00:00:00 GMT"]


class Provider(Wire):
    """Keeps a bucket of requests and shows it in OpenAI's headers. Its errors quote the key and the prompt."""

    def __init__(self, seed, per_minute, faults=()):
        self.clock, self.chance, self.faults = VirtualClock(guard=0.3), Random(seed), faults
        self.arrivals, self.refusals, self.in_flight, self.peak = [], [], 0, 0
        self.lies = {}  # for the next answer alone
        self.allow(per_minute)

    def allow(self, per_minute):
        self.cap = Cap("requests", per_minute, MINUTE, "bucket")
        self.quota = Model([self.cap])

    async def send(self, request, sent):
        fault = self.chance.choice(self.faults) if self.faults and self.chance.random() < 0.3 else None
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(self.chance.uniform(0.01, 0.1))
            self.arrivals.append(self.clock.now())
            if not self.quota.fits(Cost(1), self.clock.now()):
                self.refusals.append(self.clock.elapsed)
                return self.error(429, self.headers() | {"retry-after": str(-(-60 // self.cap.amount))})
            self.quota.charge(Cost(1), self.clock.now())
            headers = self.headers()
            await asyncio.sleep(10**6 if fault == "stall" else self.chance.uniform(0.2, 2))
            return self.answer(headers, fault, json.loads(request.body)["stream"])
        finally:
            self.in_flight -= 1

    def answer(self, headers, fault, stream):
        if fault == "drop":
            raise ConnectionResetError
        if fault == "crash":
            return self.error(self.chance.choice([500, 502, 504]), {})
        if fault == "nonsense":
            names = self.chance.sample([*HEADERS, "retry-after", "date", "ratelimit", "age"], 4)
            headers |= {name: self.chance.choice(NONSENSE) for name in names}
        headers, self.lies = headers | self.lies, {}
        body = json.dumps({"choices": [], "usage": USAGE})
        if stream:
            headers["content-type"], body = "text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n"
        return (Broken if fault == "break" else Reply)(200, headers, body.encode())

    def headers(self):
        left = self.quota.left(self.cap, self.clock.now())
        shown = self.cap.amount, int(left), f"{float(60 - 60 * left / self.cap.amount):.3f}s"
        return {"content-type": "application/json"} | dict(zip(HEADERS[::2], map(str, shown), strict=True))

    def error(self, status, headers):
        message = f"{'Rate limit reached for requests' if status == 429 else 'Overloaded'}: {KEY} sent {PROMPT!r}"
        return Reply(status, headers, json.dumps({"error": {"message": message}}).encode())


class Broken(Reply):
    async def chunk(self):
        raise ConnectionResetError


@pytest.fixture
def run_job(tmp_path, caplog):
    """Runs calls through a provider, checks what must hold after any fault, and returns their statuses."""
    caplog.set_level(logging.DEBUG)

    def run(provider, calls, limits=(), meanwhile=None):
        pacer, errors = Pacer(limits=limits, store=tmp_path / "ledger.sqlite", clock=provider.clock), []

        class Impatient(Wire):
            async def send(self, request, sent):
                return await asyncio.wait_for(provider.send(request, sent), 30)

        async def call(number):
            headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
            body = json.dumps(BODY | {"stream": number % 3 == 0}).encode()
            with suppress(ConnectionResetError, TimeoutError):
                reply = await pacer.send(
                    Outgoing("POST", "http://llm.test/v1/chat/completions", headers, body), Impatient()
                )
                errors.append(reply.failure)
                await reply.read()
                return reply.status

        async def job():
            if meanwhile:
                asyncio.get_running_loop().call_later(*meanwhile)
            async with asyncio.timeout(3600):
                return await asyncio.gather(*map(call, range(calls)))

        statuses = provider.clock.run(job())
        [pool] = pacer.pools()
        assert (pool.in_flight, pool.waiting) == (0, 0)
        assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("ledger.*"))
        traces = f"{caplog.text} {errors} {pool} {stored}"
        assert "small" in traces and "secret" not in traces and "confidential" not in traces
        return statuses

    return run


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("faults", ["drop", "stall", "break", "crash", "nonsense", "drop stall break crash nonsense"])
def test_declared_caps_hold_whatever_the_provider_does(run_job, faults, seed):
    provider = Provider(seed, 1000, faults.split())
    statuses = run_job(provider, 60, ["20 requests/min", "4 concurrent"])
    assert provider.peak <= 4
    assert all(later - one >= MINUTE for one, later in zip(provider.arrivals, provider.arrivals[20:], strict=False))
    assert statuses.count(200) > 25
    assert 429 not in statuses


@pytest.mark.parametrize("seed", range(3))
def test_calls_that_are_dropped_or_stall_stay_charged_to_a_learned_cap(run_job, seed):
    provider = Provider(seed, 20, ["drop", "stall", "break"])
    statuses = run_job(provider, 60)
    assert (len(provider.arrivals), provider.refusals) == (60, [])
    assert set(statuses) == {200, None}


@pytest.mark.parametrize("seed", range(5))
def test_nonsense_in_some_headers_fails_no_call(run_job, seed):
    provider = Provider(seed, 30, ["nonsense"])
    assert run_job(provider, 70) == [200] * 70
    assert provider.clock.elapsed < 600


@pytest.mark.parametrize("at", [0, 10])
@pytest.mark.parametrize(
    "lie",
    ["limit-tokens=1", "limit-requests=1", "limit-requests=NaN", "reset-requests=0", "remaining-requests=0"],
)
def test_one_false_header_fails_no_call_and_is_soon_forgotten(run_job, lie, at):
    provider, (name, value) = Provider(0, 30), lie.split("=")
    tell = at, lambda: provider.lies.update({f"x-ratelimit-{name}": value})
    assert run_job(provider, 45, meanwhile=tell) == [200] * 45
    assert len(provider.refusals) <= 10  # a burst may be on its way before the truth is known
    assert provider.clock.elapsed < 30 + 70  # at worst, one window is lost


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_that_is_cut_in_mid_run_costs_a_few_refusals_and_no_call(run_job, seed):
    provider = Provider(seed, 60)

    def cut():
        provider.allow(12)
        provider.quota.charge(Cost(12), provider.clock.now())

    assert run_job(provider, 100, meanwhile=(20, cut)) == [200] * 100
    assert 1 <= len(provider.refusals) <= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_that_is_raised_in_mid_run_is_used(run_job, seed):
    provider = Provider(seed, 10)
    assert run_job(provider, 100, meanwhile=(20, provider.allow, 200)) == [200] * 100
    assert not [at for at in provider.refusals if at > 20]
    assert provider.clock.elapsed < 60  # nine minutes at the old limit
