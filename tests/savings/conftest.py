"""A paced HTTP client that reaches the sandbox, and one that reaches a provider in memory, in virtual time."""

import asyncio
import json
from dataclasses import dataclass
from uuid import uuid4

import pytest

from paceline.governor.exchange import Outgoing, Reply, Wire
from paceline.governor.pacer import Pacer
from paceline.governor.virtual import VirtualClock
from paceline.savings import Savings, Tally, with_savings
from paceline.wires.aiohttp_wire import AiohttpWire


@dataclass
class Answered:
    status: int
    headers: dict
    body: bytes
    failure: Exception | None

    @property
    def json(self):
        return json.loads(self.body)

    def mark(self, name):
        return self.headers.get(f"x-paceline-{name}")


class Client:
    def __init__(self, url, limits=None, *, wire=None, clock=None, max_wait=None, account=None, **switches):
        self.url, self.wire, self.clock, self.tally = url, wire, clock, Tally()
        pacer = Pacer(limits=limits, store="memory", clock=clock, max_wait=max_wait, account=account or uuid4().hex)
        self.send = with_savings(pacer, Savings(**switches), self.tally)

    async def open(self, path, body, **headers):
        headers = {"authorization": "Bearer first-key", "content-type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        return await self.send(Outgoing("POST", f"{self.url}/v1/{path}", headers, json.dumps(body).encode()), self.wire)

    async def post(self, path, body, **headers):
        reply = await self.open(path, body, **headers)
        return Answered(reply.status, reply.headers, await reply.read(), reply.failure)

    def chat(self, text="Hello", headers=None, **fields):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]} | fields
        return self.post("chat/completions", body, **headers or {})

    def embed(self, text, headers=None, **fields):
        return self.post("embeddings", {"model": "text-embedding-3-small", "input": text} | fields, **headers or {})

    def together(self, calls):
        """The result of each call, or its exception."""

        async def gather():
            return await asyncio.gather(*calls, return_exceptions=True)

        return self.run(gather())

    def run(self, work):
        async def on_the_wire():
            async with AiohttpWire() as self.wire:
                return await work

        return self.clock.run(work) if self.clock else asyncio.run(on_the_wire())


class Provider(Wire):
    """Takes a second over each call. A test may queue what happens to the next ones: a status, or an exception."""

    def __init__(self):
        self.seen, self.script = [], []

    async def send(self, request, sent):
        body = json.loads(request.body)
        self.seen.append(body)
        outcome = self.script.pop(0) if self.script else 200
        await asyncio.sleep(1)
        if isinstance(outcome, Exception):
            raise outcome
        if outcome != 200:
            return Reply(outcome, {}, b'{"error":{"message":"No."}}')
        if body.get("stream"):
            events = b'data: {"choices":[{"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
            return Reply(200, {"content-type": "text/event-stream"}, events)
        inputs = body["input"] if isinstance(body.get("input"), list) else [body.get("input")]
        data = [{"index": index, "embedding": [text]} for index, text in enumerate(inputs)]
        return Reply(200, {"content-type": "application/json"}, json.dumps({"data": data[::-1]}).encode())


@pytest.fixture
def client():
    return Client


@pytest.fixture
def virtual():
    return lambda limits=None, **options: Client("http://llm", limits, wire=Provider(), clock=VirtualClock(), **options)
