import json
import subprocess
import sys
import time

import pytest

from paceline import run_batch
from paceline.batch import runner
from paceline.providers import PROVIDERS
from paceline.sandbox import Sandbox


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """No real key, address or proxy is in reach, and retries do not dawdle."""
    names = [name for each in PROVIDERS.values() for name in (each.key_variable, each.base_url_variable) if name]
    for name in (*names, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    monkeypatch.setattr(runner, "BACKOFF", 0.001)
    monkeypatch.setattr(runner, "FIRST_CONTACT", 0.01)


@pytest.fixture
def sandbox():
    with Sandbox() as server:
        yield server


class Job:
    """An input file, its output, and the sandbox that answers it."""

    def __init__(self, folder, sandbox):
        self.input, self.output, self.sandbox = folder / "in.jsonl", folder / "out.jsonl", sandbox

    @staticmethod
    def body(text, model="m", **fields):
        return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 16} | fields

    def row(self, name, text=None, **fields):
        body = self.body(text or name, **fields)
        return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}

    def rows(self, count, prefix="r", **fields):
        return [self.row(f"{prefix}{number}", **fields) for number in range(count)]

    def write(self, rows):
        self.input.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self

    def run(self, **options):
        return run_batch(self.input, self.output, **{"base_url": self.sandbox.url, "store": "memory"} | options)

    def arguments(self, *more):
        return ["run", str(self.input), "-o", str(self.output), "--base-url", self.sandbox.url, *more]

    def start(self, *more, **options):
        command = [sys.executable, "-m", "paceline", *self.arguments(*more)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def results(self):
        lines = [json.loads(line) for line in self.output.read_text().splitlines()]
        by_id = {line["custom_id"]: line for line in lines}
        assert len(by_id) == len(lines), "a row has more than one line"
        return by_id

    def answers(self):
        answered = {name: line["response"]["body"] for name, line in self.results().items() if not line["error"]}
        return {name: body["choices"][0]["message"]["content"][len("You said: ") :] for name, body in answered.items()}

    def sent(self):
        return [seen.json["messages"][-1]["content"] for seen in self.sandbox.requests]


@pytest.fixture
def job(tmp_path, sandbox):
    return Job(tmp_path, sandbox)
