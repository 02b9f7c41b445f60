import asyncio
import http.client
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from paceline.gateway.config import read_config
from paceline.gateway.server import Gateway
from paceline.sandbox import Sandbox

CHAT = {"model": "small", "messages": [{"role": "user", "content": "hello"}], "max_tokens": 16}


class Door:
    """A gateway as its callers see it. Requests go out exactly as written."""

    def __init__(self, url):
        self.url = url

    def begin(self, path="/v1/chat/completions", body=CHAT, headers=None, method=None):
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=20)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return connection

    def finish(self, connection):
        try:
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        value = json.loads(body) if body and "json" in response.headers.get("content-type", "") else None
        return SimpleNamespace(status=response.status, headers=response.headers, body=body, json=value)

    def call(self, *arguments, **options):
        return self.finish(self.begin(*arguments, **options))

    def get(self, path, headers=None):
        return self.call(path, None, headers)

    def until(self, headers=None, **wanted):
        deadline = time.monotonic() + 10
        while not wanted.items() <= (state := self.get("/paceline/state", headers).json).items():
            assert time.monotonic() < deadline, f"never saw {wanted} in {state}"
            time.sleep(0.01)
        return state


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def provider(stack):
    return lambda *limits, **options: stack.enter_context(Sandbox(limits, **options))


@pytest.fixture
def sandbox(provider):
    return provider()


@pytest.fixture
def start(stack, tmp_path):
    """Runs the gateway that a TOML text describes, in a thread."""

    def start(toml, token=""):
        path = tmp_path / "gateway.toml"
        path.write_text(f"port = 0\ndrain = 0\n{toml}")
        gateway, started = Gateway(read_config(path), token), Future()

        async def run():
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            async with gateway:
                started.set_result(lambda: loop.call_soon_threadsafe(stop.set))
                await stop.wait()

        thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(started.result(10))
        return Door(gateway.url)

    return start


@pytest.fixture
def front(start):
    """A gateway with one upstream."""

    def front(sandbox, *limits, top="", more="", token=""):
        return start(f'{top}\n[upstreams.main]\nurl = "{sandbox.url}"\nlimits = {list(limits)}\n{more}', token)

    return front


@pytest.fixture
def serve(stack):
    """Runs `paceline serve` as a process."""

    def serve(*arguments):
        command = [sys.executable, "-m", "paceline", "serve", "--port", "0", *arguments]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        greeting = process.stderr.readline()
        assert greeting.startswith("Paceline is at "), greeting + process.stderr.read()
        door = Door(greeting.split()[3].rstrip(".,"))
        door.process = process
        return door

    return serve
