"""The terms on which a job would run: its caps, how it is charged, and how fast answers come."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from paceline.providers.charging import DEFAULT_RULE, final, upfront
from paceline.providers.model import Request, Rule, Usage
from paceline.providers.prices import price
from paceline.providers.profiles import Profile
from paceline.quota import PER_MODEL, Cap, Cost, Meter
from paceline.study.job import Job, Size
from paceline.study.lots import Lot
from paceline.study.schedule import Setting

_SLOT = Cost(concurrent=1)


class Terms(Struct, frozen=True):
    """Times are nanoseconds."""

    caps: tuple[Cap, ...]
    start: int
    latency: int = 0
    ceiling: Cap | None = None  # the one of `caps` that is the client's own concurrency
    profile: Profile | None = None
    rule: Rule | None = None
    cache_hit_rate: float = 0.0
    meters: Mapping[str, Sequence[Meter]] = {}  # by model group: what the ledger says is spent

    def caps_for(self, request: Request) -> list[Cap]:
        """What a pool has learned replaces what was only published."""
        names = ("", PER_MODEL, request.model.lower(), request.group.lower())
        caps = [cap for cap in self.caps if cap.model.lower() in names]
        learned = {(cap.unit, cap.window) for cap in caps if cap.origin == "learned"}
        return [cap for cap in caps if cap.origin != "published" or (cap.unit, cap.window) not in learned]

    def rule_for(self, request: Request) -> Rule:
        known = self.rule or (self.profile.metering.rule if self.profile else None) or request.metering.rule
        # Providers that cap output apart from input count it as it is made.
        return known or ("after" if any(cap.unit == "output_tokens" for cap in self.caps) else DEFAULT_RULE)

    def setting(self, group: str | None) -> Setting:
        """For one group's calls, or with None for the account's."""
        pools = self.meters.values() if group is None else [self.meters.get(group, ())]
        return Setting(self.start, self.latency, [*meters for meters in pools])

    def lot(self, size: Size) -> Lot:
        request, cached = size.request, self._cached(size)
        if self.profile and self.profile.provider != request.provider:
            request = replace(request, metering=self.profile.metering)
        rule, prompt = self.rule_for(request), request.prompt
        charged = (
            final(rule, request, prompt, Usage(prompt, None, cached)) if cached else upfront(rule, request, prompt)
        )
        spent = final(rule, request, prompt, Usage(prompt, size.output, cached))
        return Lot(charged, (charged + _SLOT).at_least(spent), spent)

    def dollars(self, job: Job) -> float | None:
        """None unless every model's price is known."""
        if self.profile and self.profile.free:
            return 0.0
        total = 0.0
        for size, count in zip(job.sizes, job.counts, strict=True):
            request = size.request
            provider = self.profile.provider if self.profile else request.provider
            if (each := price(provider, request.model, request.prompt, size.output, self._cached(size))) is None:
                return None
            total += each * count
        return total

    def _cached(self, size: Size) -> int:
        return max(size.cached, round(size.request.prompt * self.cache_hit_rate))


def is_shared(cap: Cap) -> bool:
    """Whether all of an account's models draw on it together."""
    return cap.origin == "declared" and not cap.model
