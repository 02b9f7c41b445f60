"""An LLM provider in virtual time, and a job to run against it. It shares no arithmetic with Paceline."""

import asyncio
import itertools
import json
import math
import random
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import UTC, datetime

from paceline import VirtualClock
from paceline.governor import Pacer
from paceline.governor.exchange import Outgoing, Reply, Wire

MINUTE, HOUR, DAY = 60, 3600, 86400
PERIODS = {1: "second", MINUTE: "minute", HOUR: "hour", DAY: "day"}
_hosts = itertools.count()  # one store in memory serves every test, so each provider needs a name of its own


@dataclass
class Limit:
    """Times are seconds. One that is not `shown` is in no header, and its refusals name `poses_as` if that is given."""

    unit: str
    amount: int
    window: float = MINUTE
    mechanism: str = "bucket"
    spent: float = 0
    shown: bool = True
    poses_as: Limit | None = None
    _at: float = 0
    _entries: list = field(default_factory=list)  # of a window: [expiry, amount]

    def used(self, now):
        if self.mechanism == "bucket":
            self.spent, self._at = max(0, self.spent - (now - self._at) * self.amount / self.window), now
            return self.spent
        self._entries = [entry for entry in self._entries if entry[0] > now]
        return sum(amount for _, amount in self._entries)

    def spend(self, amount, now):
        used = self.used(now)
        if self.mechanism == "bucket":
            self.spent = max(0, used + amount)
        elif amount:
            is_open = self.mechanism == "fixed" and self._entries
            self._entries.append([self._entries[0][0] if is_open else now + self.window, amount])

    def wait(self, amount, now):
        """Until there is room for `amount`."""
        excess = self.used(now) + amount - self.amount
        if excess <= 1e-9:
            return 0
        if self.mechanism == "bucket":
            return excess * self.window / self.amount
        totals = itertools.accumulate(amount for _, amount in self._entries)
        expiries = (expiry for (expiry, _), freed in zip(self._entries, totals, strict=True) if freed >= excess)
        return next(expiries, now + self.window) - now

    def least_time(self, total):
        """Until calls that come to `total` can all have left."""
        excess = max(0, total + self.spent - self.amount) / self.amount
        return (excess if self.mechanism == "bucket" else math.ceil(excess)) * self.window


class Provider(Wire):
    """`family` is the style of its headers and errors, and `rule` how it charges tokens. A quota is per model."""

    def __init__(self, limits=(), *, family="openai", rule="larger", seed=0, latency=(0.3, 0.9), slots=math.inf):
        random.seed(seed)  # Paceline's own jitter
        self.clock, self.chance, self.host = VirtualClock(guard=0.3), random.Random(seed), f"llm{next(_hosts)}.test"
        self.family, self.rule, self.latency, self.slots, self.limits = family, rule, latency, slots, limits
        self.quotas = defaultdict(lambda: deepcopy(list(limits)))
        self.neighbour = 0  # the part of each bucket's refill that someone else spends
        self.extra_headers, self.interrupt = {}, lambda: None  # `interrupt` may answer in the provider's place
        self.served, self.refused, self.charged, self.flying = [], [], defaultdict(int), []
        self.in_flight, self._neighbour_at = 0, defaultdict(float)

    def pacer(self, **options):
        return Pacer(store="memory", clock=self.clock, **options)

    def request(self, prompt=None, max_tokens=300, model="small", key="one", stream=False, **terms):
        text = "word" * (prompt or self.chance.randint(200, 800))  # a token is four characters
        body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": stream}
        body |= {"max_tokens": max_tokens} if max_tokens else {}
        path = "messages" if self.family == "anthropic" else "chat/completions"
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        return Outgoing("POST", f"http://{self.host}/v1/{path}", headers, json.dumps(body).encode(), **terms)

    async def call(self, pacer, **request):
        reply = await pacer.send(self.request(**request), self)
        await reply.read()
        return reply

    def run(self, calls, pacer=None, *, callers=50, models=("small",), **request):
        """The replies to `calls` calls for each model, which `callers` tasks for each model share."""
        pacer, replies = pacer or self.pacer(), []

        async def caller(model, backlog):
            for _ in backlog:
                replies.append(await self.call(pacer, model=model, **request))

        async def job():
            backlogs = {model: iter(range(calls)) for model in models}
            async with asyncio.timeout(2 * HOUR):
                await asyncio.gather(*(caller(*work) for work in backlogs.items() for _ in range(callers)))

        self.clock.run(job())
        return replies

    def ideal(self):
        """No client could have been done much sooner with the calls that were served."""
        shares = {unit: total / len(self.quotas) for unit, total in self.charged.items()}
        return max(limit.least_time(shares[limit.unit]) for limit in self.limits) + self.latency[1]

    async def send(self, request, sent):
        await asyncio.sleep(self.chance.uniform(0.005, 0.04))
        body, now = json.loads(request.body), self.clock.elapsed
        prompt, bound = len(body["messages"][0]["content"]) // 4, body.get("max_tokens", 0)
        output = min(self.chance.randint(50, 250), bound or math.inf)
        upfront, final = self._costs(prompt, bound, output)
        quota = self.quotas[body["model"]]
        self._let_neighbour_spend(body["model"], now)
        if refusal := self.interrupt() or self._refusal(quota, upfront, now):
            self.refused.append(now)
            return refusal
        for limit in quota:
            limit.spend(upfront[limit.unit], now)
        headers = self._headers(quota, now)
        self.in_flight += 1
        self.served.append(now)
        self.flying.append(self.in_flight)
        await asyncio.sleep(self.chance.uniform(*self.latency))
        self.in_flight -= 1
        for limit in quota:
            limit.spend(final[limit.unit] - upfront[limit.unit], self.clock.elapsed)
        for unit, amount in final.items():
            self.charged[unit] += amount
        return self.answer(headers, prompt, output, body["stream"])

    def _costs(self, prompt, bound, output):
        """What is taken on admission, and what stands in the end."""
        upfront, final = {
            "larger": (max(prompt, bound), max(prompt, bound) + (0 if bound else output)),
            "refund": (prompt + bound, prompt + output),
            "after": (prompt, prompt + output),
        }[self.rule]
        both = {"requests": 1, "input_tokens": prompt}
        return both | {"tokens": upfront, "output_tokens": 0}, both | {"tokens": final, "output_tokens": output}

    def _let_neighbour_spend(self, model, now):
        passed, self._neighbour_at[model] = now - self._neighbour_at[model], now
        for limit in self.quotas[model] if self.neighbour else ():
            limit.spent += self.neighbour * passed * limit.amount / limit.window
            limit.spent = min(limit.used(now), limit.amount)

    def _refusal(self, quota, cost, now):
        if self.in_flight >= self.slots:
            return error(429, "Too many concurrent requests.", self._headers(quota, now))
        limit = max(quota, key=lambda one: one.wait(cost[one.unit], now), default=None)
        if not (wait := limit and limit.wait(cost[limit.unit], now)):
            return None
        if self.family == "silent":
            return error(429, "Too many requests.")
        named, needed, headers = limit.poses_as or limit, cost[limit.unit], self._headers(quota, now)
        rate = f"{named.unit.replace('_', ' ')} per {PERIODS.get(named.window, f'{named.window} seconds')}"
        if needed > limit.amount:
            return error(429, f"Request too large on {rate}: Limit {named.amount}, Requested {needed}.", headers)
        figures = f"Limit {named.amount}, Used {math.ceil(limit.used(now))}, Requested {needed}"
        message = f"Rate limit reached on {rate}: {figures}. Please try again in {wait + 0.0005:.3f}s."
        return error(429, message, headers | {"retry-after": str(math.ceil(wait))})

    def _headers(self, quota, now):
        headers = {"content-type": "application/json"} | self.extra_headers
        for limit in (one for one in quota if one.shown):
            left, full_in = max(0, int(limit.amount - limit.used(now) + 1e-9)), limit.wait(limit.amount, now)
            if self.family == "openai":
                name = f"x-ratelimit-{{}}-{limit.unit}"
                headers[name.format("reset")] = f"{math.ceil(full_in * 1000) / 1000:.3f}s"
            elif self.family == "anthropic":
                name = f"anthropic-ratelimit-{limit.unit.replace('_', '-')}-{{}}"
                left = left if limit.unit == "requests" else round(left, -3)
                full_at = datetime.fromtimestamp(math.ceil(self.clock.now() / 1e9 + full_in), UTC)
                headers[name.format("reset")] = f"{full_at:%Y-%m-%dT%H:%M:%SZ}"
            elif self.family == "cerebras":
                name = f"x-ratelimit-{{}}-{limit.unit}-{PERIODS[limit.window]}"
            else:
                continue
            headers[name.format("limit")], headers[name.format("remaining")] = str(limit.amount), str(left)
        return headers

    def answer(self, headers, prompt, output, stream):
        if self.family == "anthropic":
            body = {"type": "message", "usage": {"input_tokens": prompt, "output_tokens": output}}
        else:
            body = {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": output}}
        if not stream:
            return Reply(200, headers, json.dumps(body).encode())
        events = f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n"
        return Reply(200, headers | {"content-type": "text/event-stream"}, events.encode())


def error(status, message, headers=(), code=None):
    body = {"error": {"message": message, "code": code}}
    return Reply(status, {"content-type": "application/json"} | dict(headers), json.dumps(body).encode())


def statuses(replies):
    return {reply.status for reply in replies}
