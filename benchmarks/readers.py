"""CPU time of the readers that run on every call.

python benchmarks/readers.py
"""

import json
import timeit
from collections.abc import Callable
from functools import partial
from time import process_time

from paceline.providers import StreamReader, read_limits, read_request, read_usage
from paceline.providers.calibration import Calibration
from paceline.providers.model import Usage

URL = "https://api.openai.com/v1/chat/completions"
KEY = {"authorization": "Bearer sk-example", "content-type": "application/json"}
PROSE = "A steady client waits its turn, and then sends one more call to the provider.\n"
USAGE = {"prompt_tokens": 12, "completion_tokens": 30, "total_tokens": 42}
HEADERS = {f"x-other-{number}": "value" for number in range(15)} | {
    f"x-ratelimit-{role}-{unit}": value
    for unit in ("requests", "tokens")
    for role, value in (("limit", "5000"), ("remaining", "4999"), ("reset", "12ms"))
}


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def chat(*contents: object) -> bytes:
    return encode({"model": "gpt-5", "messages": [{"role": "user", "content": each} for each in contents]})


def show(label: str, work: Callable[[], object]) -> None:
    timer = timeit.Timer(work, timer=process_time)
    count = max(1, int(0.02 / max(timer.timeit(3) / 3, 1e-6)))
    print(f"{label:48}{min(timer.repeat(5, count)) / count * 1e6:10.1f} µs")


def main() -> None:
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 250_000}}]
    for label, body in {
        "one line": chat(PROSE),
        "400 kB in one message": chat(PROSE * 5000),
        "4 MB in one message": chat(PROSE * 50_000),
        "400 kB in 200 messages": chat(*[PROSE * 25] * 200),
        "400 kB of Chinese": chat("速率限制很重要。" * 16_700),
        "a 1 MB image": chat(image),
    }.items():
        show(f"read_request, {label}", partial(read_request, "POST", URL, KEY, body))
    show("read_limits, 2 caps in 21 headers", partial(read_limits, "openai", HEADERS, 0))
    show("read_usage, a chat answer", partial(read_usage, encode({"choices": [{"text": PROSE}], "usage": USAGE})))
    vectors = encode({"data": [{"embedding": [-0.0123456789] * 1536}] * 100, "usage": USAGE})
    show("read_usage, 100 embeddings (2 MB)", partial(read_usage, vectors))
    event = b"data: %s\n\n" % encode({"id": "c" * 150, "choices": [{"delta": {"content": "word"}}], "usage": None})
    show("StreamReader, one event", partial(StreamReader().feed, event))

    calibration, request = Calibration(), read_request("POST", URL, KEY, chat(PROSE))
    assert request
    show("Calibration.learn", partial(calibration.learn, request, Usage(25, 30)))
    show("Calibration.predict", partial(calibration.predict, request))


if __name__ == "__main__":
    main()
