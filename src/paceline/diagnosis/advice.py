"""What `explain` says beyond the cure: what would make each kind worse, and which savings ease it."""

from paceline.errors import Kind

WORSE: dict[Kind, str] = {
    "requests_rate": "Quick retries, or more workers: a refused call often counts too. Shorter prompts do not help.",
    "tokens_rate": "Larger batches or a generous max_tokens. Batching and streaming save no tokens.",
    "concurrency": "More workers, or retrying at once while the earlier calls still run.",
    "period_cap": "Retrying with backoff: each try fails until the reset, and some providers ban those who persist.",
    "too_large": "Retrying. The same call will be refused every time.",
    "out_of_credit": "Retrying, or making a new key on the same account.",
    "overloaded": "Retrying in step with everyone else, or paying for a higher limit that was never the cause.",
    "unknown_rate": "Retrying at once, or guessing: the cure for one limit aggravates another.",
    "not_a_limit": "Treating it as a rate limit, which hides the real error behind retries.",
}

# Keyed by the option of `pace`.
SAVINGS = {
    "cache": "answers repeated calls from disk (--cache)",
    "merge": "sends waiting embedding calls as one (--merge)",
    "trim": "drops a conversation's oldest turns (--trim TOKENS)",
    "reuse_prefix": "caches a shared prefix, which some providers leave out of the count (--reuse-prefix)",
    "route": "sends small calls to a model with a quota of its own (--route RULE)",
    "spill": "moves calls to another model while this one is spent (--spill TARGET)",
}


def savings_for(kind: Kind, unit: str | None) -> dict[str, str]:
    if kind in ("requests_rate", "tokens_rate", "period_cap"):
        by_unit = {"requests": ["merge"], "output_tokens": [], "": []}.get(unit or "", ["trim", "reuse_prefix"])
        names = ["cache", *by_unit, "spill" if kind == "period_cap" else "route"]
    else:
        others = {"too_large": ["trim"], "concurrency": ["cache"], "unknown_rate": ["cache"]}
        names = others.get(kind, [])
    return {name: SAVINGS[name] for name in names}
