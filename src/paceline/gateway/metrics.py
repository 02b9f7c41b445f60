"""The counts as Prometheus text. Every label is a name from the configuration or from a fixed list, never a model."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from paceline.gateway.tally import WAIT_BOUNDS, Tally
from paceline.governor.status import PoolStatus
from paceline.savings import Saved

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(tally: Tally, pools: Mapping[str, list[PoolStatus]], saved: list[Saved]) -> str:
    fullest: dict[tuple[str, str], float] = {}
    for upstream, some in pools.items():
        for status in (*pool.caps for pool in some):
            key = (upstream, status.cap.unit)
            fullest[key] = max(fullest.get(key, 0), 1 - status.left / max(1, status.cap.amount))
    waiting = {upstream: sum(pool.waiting for pool in some) for upstream, some in pools.items()}
    in_flight = {upstream: sum(pool.in_flight for pool in some) for upstream, some in pools.items()}
    families = [
        _family("calls_total", "Calls that reached a line, by how they ended.", "upstream caller outcome", tally.calls),
        _family("rejected_total", "Requests that the gateway refused before any line.", "reason", tally.rejected),
        _family("refusals_total", "Refusals by providers, retried ones too.", "upstream kind", tally.refusals),
        _family("tokens_total", "Tokens used, as providers reported.", "upstream caller direction", tally.tokens),
        _family("waiting", "Calls in line.", "upstream", waiting),
        _family("in_flight", "Calls sent and not yet ended.", "upstream", in_flight),
        _family("cap_used_ratio", "How full the fullest cap of each unit is.", "upstream unit", fullest),
        _family("saved_calls_total", "Calls that were not sent.", "switch", {one.switch: one.calls for one in saved}),
        _family("saved_tokens_total", "Tokens spared.", "switch", {one.switch: one.tokens for one in saved}),
        _queue_histogram(tally),
    ]
    return "".join(f"{line}\n" for family in families for line in family)


def _family(name: str, meaning: str, labels: str, samples: Mapping[Any, float]) -> Iterator[str]:
    yield f"# HELP paceline_{name} {meaning}"
    yield f"# TYPE paceline_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for key, value in samples.items():
        pairs = zip(labels.split(), [key] if isinstance(key, str) else key, strict=True)
        named = ",".join(f'{label}="{text}"' for label, text in pairs)
        yield f"paceline_{name}{{{named}}} {value}"


def _queue_histogram(tally: Tally) -> Iterator[str]:
    yield "# HELP paceline_queue_seconds Time that calls spent in line."
    yield "# TYPE paceline_queue_seconds histogram"
    for bound, count in zip([*WAIT_BOUNDS, "+Inf"], accumulate(tally.waits), strict=True):
        yield f'paceline_queue_seconds_bucket{{le="{bound}"}} {count}'
    yield f"paceline_queue_seconds_sum {tally.waited}"
    yield f"paceline_queue_seconds_count {sum(tally.waits)}"
