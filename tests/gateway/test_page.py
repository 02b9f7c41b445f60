import json
import os
import re
import shutil
import subprocess
import time
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>"}\\' + "W" * 100
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


class Browser:
    """Chromium, over the few WebDriver calls that we need."""

    def __init__(self, url):
        self.url = url

    def ask(self, path, method="POST", **body):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["value"]

    def value(self, expression):
        return self.ask("/execute/sync", script=f"return {expression}", args=[])

    def emulate(self, command, **settings):
        self.ask("/goog/cdp/execute", cmd=f"Emulation.{command}", params=settings)

    def text_with(self, wanted):
        deadline = time.monotonic() + 15
        while wanted not in (text := self.value("document.body.innerText")):
            assert time.monotonic() < deadline, text
            time.sleep(0.05)
        return text


@pytest.fixture
def browser(stack, tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver are not on PATH")
    process = stack.enter_context(subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    port = next(found[1] for line in process.stdout if (found := re.search(r"successfully on port (\d+)", line)))
    flags = [*FLAGS.split(), "disable-sync", f"user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")
    wanted = {"goog:chromeOptions": {"binary": chromium, "args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
    browser = Browser(f"http://127.0.0.1:{port}/session")
    browser.url += "/" + browser.ask("", capabilities={"alwaysMatch": wanted})["sessionId"]
    stack.callback(browser.ask, "", "DELETE")
    return browser


def chat(model):
    return {"model": model, "messages": [{"role": "user", "content": "hello"}]}


def test_the_page_in_chromium_behind_a_token(sandbox, front, browser, stack):
    door = front(sandbox, "2 requests/min", "1M tokens/day", token="our-token", more="[savings]\ncache = true")
    token = {"authorization": "Bearer our-token"}
    sandbox.reply_next(529, {"retry-after-ms": "10"}, {"error": {"type": "overloaded_error", "message": HOSTILE}})
    assert door.call(body=chat(HOSTILE), headers=token).status == 200

    browser.ask("/url", url=door.url.replace("//", "//me:our-token@"))
    text = browser.text_with("Live")
    assert "<img src=x onerror=" in text and "Back off" in text and "List price" in text
    assert browser.value("[document.title, document.querySelectorAll('main img, main script').length]") == [
        "Paceline",
        0,
    ]

    for _ in range(2):
        stack.callback(door.begin(body=chat(HOSTILE), headers=token).close)
    assert "resets in" in browser.text_with("binds")
    assert browser.value("document.querySelector('.binds [role=meter]').ariaLabel") == "2 requests/min"

    light = browser.value("getComputedStyle(document.body).backgroundColor")
    browser.emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
    browser.emulate("setDeviceMetricsOverride", width=360, height=740, deviceScaleFactor=1, mobile=True)
    assert browser.value("getComputedStyle(document.body).backgroundColor") != light
    assert browser.value("document.documentElement.scrollWidth") <= 360

    loaded = browser.value("performance.getEntriesByType('resource').map(entry => new URL(entry.name).origin)")
    assert set(loaded) == {door.url}
    assert browser.ask("/se/log", type="browser") == []


def test_metrics_parse_and_callers_cannot_add_labels(sandbox, front):
    door = front(sandbox, "1000 requests/min")

    def samples():
        families = text_string_to_metric_families(door.get("/metrics").body.decode())
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}

    door.call(body=chat(HOSTILE), headers={"authorization": "Bearer sk-secret"})
    before = samples()
    for number in range(52):
        door.call(body=chat(f"model-{number}"))
    after = samples()
    assert after.keys() == before.keys()
    assert after["paceline_calls_total", "main", "", "answered"] == after["paceline_queue_seconds_count",] == 53
    assert after["paceline_tokens_total", "main", "", "output"] == sandbox.stats.output_tokens
    assert after["paceline_cap_used_ratio", "main", "requests"] == pytest.approx(0.052)
    state = door.get("/paceline/state")
    assert (len(state.json["pools"]), state.json["more_pools"]) == (50, 3)
    assert b"sk-secret" not in state.body and b"hello" not in state.body
