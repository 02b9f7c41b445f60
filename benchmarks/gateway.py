"""The gateway's speed beside its peers, or its memory over a long run. Linux only; everything stays on loopback.

    python -m benchmarks.gateway [--peers DIR]     or set $PACELINE_PEERS
    python -m benchmarks.gateway --soak 500000

The peers are installed outside the project, and one that is missing is left out:

    npm install --prefix DIR/portkey --ignore-scripts @portkey-ai/gateway
    python -m venv DIR/litellm && DIR/litellm/bin/pip install 'litellm[proxy]'

Each gateway gets one core, and the upstream and the callers share another. Paceline runs as a user starts it: pacing
against declared limits and response headers, on the default SQLite ledger. The peers only forward.
In the row "at a cap" every slot is in use, so the ledger must decide each call on its own.
"""

import argparse
import asyncio
import json
import os
import random
import re
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import uvloop

CALLERS, ROUNDS, SECONDS = 64, 3, 3
PEERS = {"portkey": "portkey/node_modules/@portkey-ai/gateway/build/start-server.js", "litellm": "litellm/bin/litellm"}
LIMITS = ["1B requests/min", "1000B tokens/min", "1000 concurrent"]
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without a strong one
CALL = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Say a word. " * 70}], "max_tokens": 64}
LONG_CALL = CALL | {"messages": [{"role": "user", "content": "Say a word. " * 33_333}]}
USAGE = {"prompt_tokens": 217, "completion_tokens": 50, "total_tokens": 267}
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "word " * 50}, "finish_reason": "stop"}
ANSWER = {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [CHOICE], "usage": USAGE}
LIMIT_HEADERS = "".join(
    f"x-ratelimit-limit-{unit}: {limit}\r\nx-ratelimit-remaining-{unit}: {limit - spent}\r\n"
    f"x-ratelimit-reset-{unit}: 0s\r\n"
    for unit, limit, spent in [("requests", 10**9, 1), ("tokens", 10**12, 212)]
)
# Portkey listens on every address, and has no option to stop it.
LOOPBACK_ONLY = """
const { prototype } = require("net").Server, { listen } = prototype;
prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((each) => typeof each === "function"));
};
"""
LITELLM_DOWNLOADS = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"]
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def whole(status, value, headers=""):
    body = json.dumps(value)
    head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{headers}content-length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def event(value):
    data = f"data: {value}\n\n"
    return f"{len(data):x}\r\n{data}\r\n".encode()


STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
BEGUN = STREAM_HEAD + event(json.dumps({"choices": [{"index": 0, "delta": {"content": "word"}}]}))
# For each kind of call: its weight in the soak, what the upstream writes, and what the caller must see.
KINDS = {
    "plain": (80, whole(200, ANSWER, LIMIT_HEADERS), 200),
    "stream": (10, BEGUN + event(json.dumps({"usage": USAGE})) + event("[DONE]") + b"0\r\n\r\n", 200),
    "error": (3, whole(500, {"error": {"message": "The server had an error."}}), 500),
    "drop": (1, b"", 502),
    "cut": (1, BEGUN, "cut"),
    "leave-early": (3, b"", "left"),
    "leave-stream": (2, BEGUN, "left"),
}


async def upstream(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(length[1]) if (length := LENGTH.search(head)) else 0)
            kind = found[1].decode() if (found := re.search(rb"x-kind: (\S+)", head)) else "plain"
            writer.write(KINDS[kind][1])
            if kind in ("drop", "cut"):
                break
    writer.close()


async def run_upstream(port):
    server = await asyncio.start_server(upstream, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


class Caller:
    """One connection, spoken by hand: a real client would cost more than the gateway does."""

    def __init__(self, port, headers="", call=CALL, key=KEY):
        self.port, self.writer, self.requests = port, None, {}
        for kind in KINDS:
            body = json.dumps(call | ({"stream": True} if KINDS[kind][1].startswith(STREAM_HEAD) else {}))
            self.requests[kind] = (
                f"POST /v1/chat/completions HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nauthorization: Bearer {key}\r\n"
                f"content-type: application/json\r\nx-kind: {kind}\r\n{headers}"
                f"content-length: {len(body)}\r\n\r\n{body}"
            ).encode()

    async def call(self, kind="plain"):
        if not self.writer:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writer.write(self.requests[kind])
        if kind == "leave-early":
            await asyncio.sleep(random.uniform(0, 0.02))
            return self.hang_up("left")
        try:
            head = await self.reader.readuntil(b"\r\n\r\n")
            if kind == "leave-stream":
                return self.hang_up("left")
            length = LENGTH.search(head)
            await (self.reader.readexactly(int(length[1])) if length else self.reader.readuntil(b"\r\n0\r\n\r\n"))
        except asyncio.IncompleteReadError, ConnectionError:
            return self.hang_up("cut")
        return int(head[9:12])

    def hang_up(self, outcome=None):
        if self.writer:
            self.writer.close()
        self.writer = None
        return outcome


async def drive(port, headers, callers, seconds, call=CALL):
    """How long each call took."""
    times, end = [], time.perf_counter() + seconds

    async def keep_calling(caller):
        while (began := time.perf_counter()) < end:
            if (status := await caller.call()) != 200:
                sys.exit(f"a call to port {port} ended in {status}")
            times.append(time.perf_counter() - began)
        caller.hang_up()

    await asyncio.gather(*(keep_calling(Caller(port, headers, call)) for _ in range(callers)))
    return times


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process, field="VmRSS"):
    return round(int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024, 1)


class Bench(ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, self.cores[:1])
        self.upstream_port, _ = self.start([sys.executable, __file__, "--upstream", "PORT"], self.cores[0])
        self.base = f"http://127.0.0.1:{self.upstream_port}/v1"

    def start(self, command, core=None, **variables):
        """The environment is bare, so that no peer finds a key, a proxy or a service to report to."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        pinned = ["taskset", "-c", str(self.cores[-1] if core is None else core)]
        process = subprocess.Popen(
            pinned + [re.sub(r"\bPORT$", str(port), str(word)) for word in command],
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder), **variables},
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
        )
        self.enter_context(process)
        self.callback(process.kill)
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return port, process
            time.sleep(0.1)
        sys.exit(f"{command[0]} did not start")

    def paceline(self, limits=LIMITS):
        options = ["--upstream", self.base, "--port", "PORT", *(f"--limit={limit}" for limit in limits)]
        source = str(Path(find_spec("paceline").origin).parents[1])
        return *self.start([sys.executable, "-m", "paceline", "serve", *options], PYTHONPATH=source), ""

    def portkey(self, script):
        (preload := self.folder / "loopback.cjs").write_text(LOOPBACK_ONLY)
        command = ["node", "--require", preload, script, "--headless", "--port=PORT"]
        headers = f"x-portkey-provider: openai\r\nx-portkey-custom-host: {self.base}\r\n"
        return *self.start(command, NODE_ENV="production"), headers

    def litellm(self, program):
        route = {"model": f"openai/{CALL['model']}", "api_base": self.base, "api_key": "sk-bench"}
        config = {"model_list": [{"model_name": CALL["model"], "litellm_params": route}]}
        (path := self.folder / "litellm.yaml").write_text(json.dumps(config))
        command = [program, "--config", path, "--host", "127.0.0.1", "--port", "PORT"]
        quiet = {"LITELLM_TELEMETRY_DISABLED": "true", "LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
        local = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_DOWNLOADS}
        return *self.start(command, LITELLM_MASTER_KEY=KEY, **local, **quiet), ""


async def added_ms(bench, port, headers, call):
    """To the median call of a lone caller."""
    direct = statistics.median(await drive(bench.upstream_port, "", 1, 0.3, call))
    return (statistics.median(await drive(port, headers, 1, 1, call)) - direct) * 1e3


async def speed(bench, peers):
    gateways = {"paceline": bench.paceline(), "at a cap": bench.paceline([*LIMITS[:2], f"{CALLERS} concurrent"])}
    for name, program in PEERS.items():
        if peers and (peers / program).exists():
            gateways[name] = getattr(bench, name)(peers.absolute() / program)
        else:
            print(f"{name} is not installed, so it is left out. See --help.")
    rounds = {name: [] for name in gateways}
    for port, _, headers in gateways.values():
        await drive(port, headers, CALLERS, 2 * SECONDS)  # Node's compiler needs this long
    for _ in range(ROUNDS):  # in turns, so that a noisy spell does not fall on one of them
        for name, (port, process, headers) in gateways.items():
            began, spent = time.perf_counter(), cpu_seconds(process)
            calls = len(await drive(port, headers, CALLERS, SECONDS))
            rate, cost = calls / (time.perf_counter() - began), (cpu_seconds(process) - spent) / calls
            added = [await added_ms(bench, port, headers, call) for call in (CALL, LONG_CALL)]
            rounds[name].append((rate, cost * 1e3, *added))
    print(f"{'':9}{'calls/s':>9}{'CPU ms':>9}{'added ms':>10}{'at 400 kB':>11}{'peak MB':>9}   Paceline's lead")
    medians = {name: [*map(statistics.median, zip(*figures, strict=True))] for name, figures in rounds.items()}
    our_rate, our_cost, *_ = medians["paceline"]
    for name, (rate, cost, short, long) in medians.items():
        peak = megabytes(gateways[name][1], "VmHWM")
        lead = "" if name not in PEERS else f"   {our_rate / rate:.1f}x in calls/s, {cost / our_cost:.1f}x in CPU"
        print(f"{name:9}{rate:9,.0f}{cost:9.3f}{short:10.2f}{long:11.2f}{peak:9.0f}{lead}")


async def soak(bench, calls):
    """Most callers are far from every cap. The rest queue for four slots, so there is always a line to hang up in."""
    port, process, _ = bench.paceline([*LIMITS, "4 concurrent for scarce"])
    callers = [Caller(port) for _ in range(CALLERS)]
    callers += [Caller(port, call=CALL | {"model": "scarce"}, key="sk-other") for _ in range(12)]
    kinds = iter(random.Random(1).choices(list(KINDS), [weight for weight, _, _ in KINDS.values()], k=calls))
    seen, memory, began = Counter(), [], time.perf_counter()

    async def keep_calling(caller):
        for kind in kinds:
            outcome = await asyncio.wait_for(caller.call(kind), 60)
            seen[kind if outcome == KINDS[kind][2] else f"WRONG {kind}: {outcome}"] += 1
            if seen.total() % max(1, calls // 10) == 0:
                memory.append(megabytes(process))
        caller.hang_up()

    await asyncio.gather(*map(keep_calling, callers))
    seconds = time.perf_counter() - began
    await asyncio.sleep(1)
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/paceline/state") as response:
        state = json.load(response)
    slots = [cap for pool in state["pools"] for cap in pool["caps"] if "concurrent" in cap["name"]]
    taken = sum(cap["amount"] - cap["left"] for cap in slots)
    held = {"in_flight": state["in_flight"], "waiting": state["waiting"], "slots": taken}
    figures = {"seconds": round(seconds), "cpu_ms_per_call": round(cpu_seconds(process) / calls * 1e3, 3)}
    figures |= {"mb_at_each_tenth": memory, "peak_mb": megabytes(process, "VmHWM"), "still_held": held}
    print(json.dumps({"calls": seen, **figures, "open_files": len(os.listdir(f"/proc/{process.pid}/fd"))}))
    if any(held.values()) or seen.keys() - KINDS.keys():
        sys.exit("a call ended wrongly, or something is still held")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, metavar="DIR", default=os.environ.get("PACELINE_PEERS"))
    parser.add_argument("--soak", type=int, metavar="CALLS")
    parser.add_argument("--upstream", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.upstream:
        uvloop.run(run_upstream(options.upstream))
    with Bench() as bench:
        uvloop.run(soak(bench, options.soak) if options.soak else speed(bench, options.peers))
