"""Keys and prompts stay out of all that is kept or shown, even when a provider quotes them back."""

import subprocess
import sys
from contextlib import suppress

import httpx

from paceline import Sandbox

KEY, PROMPT = "sk-secret-0123456789abcdef", "the confidential prompt"
CHAT = {"model": "small", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 16}


def quoting(words, code):
    return {"error": {"message": f"{words}. Key {KEY} asked: {PROMPT}", "code": code}}


def test_a_gateway_that_meets_every_fault_shows_no_key_or_prompt_and_leaks_no_slot(tmp_path):
    with Sandbox(["1000 requests/min"]) as sandbox, httpx.Client(trust_env=False, timeout=30) as client:
        command = [sys.executable, "-m", "paceline", "serve", "--port", "0", "--upstream", sandbox.url]
        with subprocess.Popen([*command, "--limit", "1 concurrent"], stderr=subprocess.PIPE, text=True) as gateway:
            try:
                url = next(word for word in gateway.stderr.readline().split() if "://" in word).rstrip(".,/")

                def ask(**more):
                    headers = {"authorization": f"Bearer {KEY}", "x-paceline-max-wait": "10"}
                    with suppress(httpx.RemoteProtocolError):
                        path = f"{url}/v1/chat/completions?key={KEY}"
                        return client.post(path, json=CHAT | more, headers=headers).status_code

                sandbox.reply_next(429, {"retry-after-ms": "10"}, quoting("Rate limit reached", "rate_limit_exceeded"))
                assert ask() == 200
                for status in (400, 401, 500):
                    sandbox.reply_next(status, {}, quoting("Failed", "error"))
                    assert ask() == status
                sandbox.drop_next()
                assert ask() == 502
                sandbox.drop_next(after_events=1)
                ask(stream=True)
                assert ask() == 200
                sandbox.reply_next(429, {}, quoting("You exceeded your current quota", "insufficient_quota"))
                assert (ask(), ask()) == (429, 429)
                shown = [client.get(url + path).raise_for_status().text for path in ("/metrics", "/paceline/state")]
            finally:
                gateway.terminate()
            shown.append(gateway.stderr.read())
    shown.append(str(b"".join(path.read_bytes() for path in tmp_path.rglob("ledger.*"))))
    for text in shown:
        assert text and "secret" not in text and "confidential" not in text
