"""The provider's side of a quota: what a call is charged, when, and against which meters."""

from msgspec import Struct

from paceline.providers.model import Rule
from paceline.quota import PER_MODEL, Cap, Cost, Ledger, Shortfall, Window, open_meter
from paceline.sandbox.calls import Call


class Scope(Struct):
    """The whole account, or one model."""

    ledger: Ledger
    in_flight: int = 0


class Gauge(Struct):
    """One cap, as headers show it."""

    cap: Cap
    left: int
    full_in: int


class Account:
    def __init__(self, caps: tuple[Cap, ...]) -> None:
        self.caps = caps
        self._scopes: dict[str | None, Scope] = {}  # by model; None for the whole account

    def change(self, caps: tuple[Cap, ...], now: int) -> None:
        """What was spent still counts under a new cap with the same unit and window."""
        self.caps = caps
        for model, scope in self._scopes.items():
            before = {(meter.cap.unit, meter.cap.window): meter for meter in scope.ledger.meters}
            scope.ledger.meters = [open_meter(cap, exact=True) for cap in self._caps_of(model)]
            for new in scope.ledger.meters:
                old = before.get((new.cap.unit, new.cap.window))
                if isinstance(old, Window) and isinstance(new, Window):
                    new.expiries, new.amounts, new.held = old.expiries[:], old.amounts[:], old.held
                elif old:
                    new.charge(now, old.used(now), now)

    def admit(self, call: Call, rule: Rule, now: int) -> Shortfall | None:
        """Charge the call and give it a slot, or name the cap that would hold it longest."""
        cost, scopes = _upfront(call, rule), self._scopes_of(call)
        short = [
            shortfall
            for scope in scopes
            for shortfall in scope.ledger.shortfalls(cost, now, Cost(concurrent=scope.in_flight + 1))
        ]
        if short:
            return max(short, key=lambda shortfall: (shortfall.never, shortfall.clears or 0))
        for scope in scopes:
            scope.ledger.charge(cost, now)
            scope.in_flight += 1
        return None

    def finish(self, call: Call, rule: Rule, arrived: int, now: int) -> None:
        for scope in self._scopes_of(call):
            scope.in_flight -= 1
            if rule in ("refund", "after"):
                scope.ledger.settle(_upfront(call, rule), _cost(call, call.output * call.choices), arrived, now)

    def gauges(self, call: Call, now: int) -> list[Gauge]:
        """Every cap with a window that the call touches, the shortest window first."""
        meters = [meter for scope in self._scopes_of(call) for meter in scope.ledger.meters if meter.cap.window]
        gauges = [
            Gauge(meter.cap, max(0, meter.cap.amount - meter.used(now)), meter.ready(now, meter.cap.amount) - now)
            for meter in meters
        ]
        return sorted(gauges, key=lambda gauge: (gauge.cap.window, gauge.cap.amount))

    def _scopes_of(self, call: Call) -> list[Scope]:
        names = (None, call.body.model)
        for name in names:
            if name not in self._scopes:
                self._scopes[name] = Scope(Ledger.open(self._caps_of(name), exact=True))
        return [self._scopes[name] for name in names]

    def _caps_of(self, model: str | None) -> list[Cap]:
        if model is None:
            return [cap for cap in self.caps if not cap.model]
        return [cap for cap in self.caps if cap.model and cap.model in (PER_MODEL, model)]


def _upfront(call: Call, rule: Rule) -> Cost:
    bound = (call.max_tokens or 0) * call.choices
    if rule == "larger":
        prompt = _cost(call, 0)
        return Cost(1, max(prompt.tokens, bound), max(prompt.uncached_tokens, bound), prompt.input_tokens, bound)
    return _cost(call, bound if rule in ("refund", "sum") else 0)


def _cost(call: Call, output: int) -> Cost:
    if call.api == "messages":  # Anthropic does not count cache reads at all
        return Cost.of_call(call.prompt - call.cached, output)
    return Cost.of_call(call.prompt, output, call.cached)
