"""The estimator's error on recorded traffic, before and after calibration.

    python -m benchmarks.estimator [TRAFFIC.jsonl]

Each line is an exchange: `url`, `request` (the JSON body) and `body` (the response as text). Calls are replayed in
order, with one calibration for each pool. Each is predicted before it is learned from.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from paceline.providers import StreamReader, read_request
from paceline.providers.calibration import Calibration
from paceline.providers.model import Request, Usage

RECORDINGS = Path(__file__).parents[2] / "shared" / "cases" / "traffic.jsonl"  # kept beside the checkout


class Trial(NamedTuple):
    truth: int
    low: int
    high: int


def exchanges(path: Path) -> Iterator[tuple[Request, Usage]]:
    for line in filter(str.strip, path.read_text(encoding="utf-8-sig").split("\n")):
        row = json.loads(line)
        request = read_request("POST", row["url"], {}, json.dumps(row["request"]).encode())
        reader = StreamReader()
        reader.feed(row["body"].encode())
        if request and reader.usage and reader.usage.input_tokens:
            yield request, reader.usage


def summary(label: str, trials: list[Trial]) -> str:
    if len(trials) < 2:
        return f"{label:44}{len(trials):6}"
    errors = [abs((low + high) / 2 - truth) / truth for truth, low, high in trials]
    missed = median(abs((low + high) / 2 - truth) for truth, low, high in trials)
    covered = sum(truth <= high for truth, _, high in trials) / len(trials)
    inside = sum(low <= truth <= high for truth, low, high in trials) / len(trials)
    reserved = sum(trial.high for trial in trials) / sum(trial.truth for trial in trials)
    worst_tenth = quantiles(errors, n=10, method="inclusive")[-1]
    error = f"{missed:9.0f}{median(errors):9.0%}{worst_tenth:9.0%}"
    return f"{label:44}{len(trials):6}{error}{inside:9.0%}{covered:9.0%}{reserved:9.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traffic", type=Path, nargs="?", default=RECORDINGS)
    traffic = parser.parse_args().traffic
    if not traffic.is_file():
        parser.exit(int(traffic != RECORDINGS), f"There is no {traffic}. Name a file of recorded calls: see --help.\n")
    pools: dict[tuple[str, str], Calibration] = defaultdict(Calibration)
    rows: dict[str, list[Trial]] = {}
    for request, usage in exchanges(traffic):
        calibration, truth = pools[request.host, request.group], usage.input_tokens or 0
        before, after = Calibration().predict(request), calibration.predict(request)
        guesses = {"characters / 4": (request.characters // 4,) * 2, "before": before, "after": after}
        for scope in ("all calls", "with an earlier call like it")[: 1 + (before != after)]:
            for method, bounds in guesses.items():
                rows.setdefault(f"{scope}: {method}", []).append(Trial(truth, *bounds))
        calibration.learn(request, usage)

    print("Error is that of the middle of the predicted range; the last column is the sum of its tops over the truth.")
    print(f"{'':44}{'calls':>6}{'tokens':>9}{'median':>9}{'p90':>9}{'in range':>9}{'<= top':>9}{'reserved':>10}")
    for label, trials in rows.items():
        print(summary(label, trials))


if __name__ == "__main__":
    main()
