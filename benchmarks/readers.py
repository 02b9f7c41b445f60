"""CPU time of the readers that run on every call, beside `json.loads` on the same bytes.

python -m benchmarks.readers
"""

import json
import timeit
from collections.abc import Callable
from functools import partial
from itertools import cycle
from time import process_time

from paceline.providers import StreamReader, read_limits, read_request, read_usage

URL = "https://api.openai.com/v1/chat/completions"
KEY = {"authorization": "Bearer sk-example", "content-type": "application/json"}
PROSE = "A steady client waits its turn, and then sends one more call to the provider.\n"
USAGE = {"prompt_tokens": 12, "completion_tokens": 30, "total_tokens": 42}


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def chat(*contents: object) -> bytes:
    return encode({"model": "gpt-5", "messages": [{"role": "user", "content": each} for each in contents]})


def headers(used: int) -> dict[str, str]:
    return {f"x-other-{number}": "value" for number in range(15)} | {
        f"x-ratelimit-{role}-{unit}": value
        for unit, reset in (("requests", f"{used}ms"), ("tokens", f"{used / 7:.3f}s"))
        for role, value in (("limit", "5000"), ("remaining", str(5000 - used)), ("reset", reset))
    }


def microseconds(work: Callable[[], object]) -> float:
    timer = timeit.Timer(work, timer=process_time)
    count = max(1, int(0.02 / max(timer.timeit(3) / 3, 1e-6)))
    return min(timer.repeat(7, count)) / count * 1e6


def compare(label: str, reader: Callable[[bytes], object], body: bytes) -> None:
    own, peer = microseconds(partial(reader, body)), microseconds(partial(json.loads, body.removeprefix(b"data:")))
    print(f"{label:44}{own:10.1f}{peer:12.1f}")


def main() -> None:
    print(f"{'µs':44}{'Paceline':>10}{'json.loads':>12}")
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 250_000}}]
    for label, body in {
        "one line": chat(PROSE),
        "400 kB in one message": chat(PROSE * 5000),
        "400 kB with curly quotes": chat(f"“{PROSE}”" * 5000),
        "400 kB in 200 messages": chat(*[PROSE * 25] * 200),
        "400 kB of Chinese": chat("速率限制很重要。" * 16_700),
        "4 MB in one message": chat(PROSE * 50_000),
        "a 1 MB image": chat(image),
    }.items():
        compare(f"read_request, {label}", partial(read_request, "POST", URL, KEY), body)
    compare("read_usage, a chat answer", read_usage, encode({"choices": [{"text": PROSE}], "usage": USAGE}))
    vectors = encode({"data": [{"embedding": [-0.0123456789] * 1536}] * 100, "usage": USAGE})
    compare("read_usage, 100 embeddings (2 MB)", read_usage, vectors)
    event = b"data: %s\n\n" % encode({"id": "c" * 150, "choices": [{"delta": {"content": "word"}}], "usage": None})
    compare("StreamReader, one event", StreamReader().feed, event)

    responses = cycle([headers(used) for used in range(1000)])  # too many resets for any to be remembered
    print(f"{'read_limits, 2 caps':44}{microseconds(lambda: read_limits('openai', next(responses), 0)):10.1f}")


if __name__ == "__main__":
    main()
