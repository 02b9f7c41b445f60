"""The whole study of free tiers: every profile, size, mechanism and strategy."""

from itertools import product
from typing import get_args

from msgspec import Struct

from paceline.providers.profiles import published_profiles
from paceline.study.simulation import Minute, Simulation, simulate
from paceline.study.strategies import STRATEGIES

PROFILES = ("openrouter-free", "sambanova-free", "cohere-trial", "cerebras-trial", "groq-free")
LIGHT, HEAVY = 500, 20_000
JOBS = 40
FINDING = "SambaNova's heavy burst is refused at request 11, for tpd"


class Study(Struct):
    version: int
    finding: str
    confirmed: bool
    results: list[Simulation]


def run_study(*, seed: int = 1) -> Study:
    """Run all of it, and check its main finding: that the first refusal need not come at RPM + 1."""
    profiles = published_profiles()
    results = [
        simulate(profiles[name], jobs=JOBS, tokens=tokens, mechanism=mechanism, strategy=strategy, seed=seed)
        for name, tokens, mechanism, strategy in product(PROFILES, (LIGHT, HEAVY), get_args(Minute), STRATEGIES)
    ]
    bursts = [
        result.first_refusal
        for result in results
        if (result.profile, result.tokens, result.strategy) == ("sambanova-free", HEAVY, "naive")
    ]
    confirmed = all(first and (first.attempt, first.reasons) == (11, ("tpd",)) for first in bursts)
    return Study(1, FINDING, confirmed, results)
