"""All that is known of one pool, and how each step of a call adds to it. It is stored, so processes learn together."""

from msgspec import Struct, field
from msgspec.structs import replace

from paceline.learning.caution import PAUSE, Pause, Ramp, Trials
from paceline.learning.evidence import Price, Stamp, Tally
from paceline.learning.gauge import Gauge
from paceline.learning.hidden import HiddenCaps, guess_name
from paceline.learning.obstacle import STANDSTILL, Obstacle
from paceline.learning.rules import RuleFinder
from paceline.providers.calibration import Calibration
from paceline.providers.charging import DEFAULT_RULE, final, upfront
from paceline.providers.model import Reading, Refusal, Request, Rule, Usage
from paceline.quota import MINUTE, NOTHING, SECOND, Cap, Cost, Ledger, Meter, shortfall

_MOST_GAUGES = 16


class Knowledge(Struct, array_like=True):
    born: int = 0
    gauges: dict[str, Gauge] = {}
    hidden: HiddenCaps = field(default_factory=HiddenCaps)
    calibration: Calibration = field(default_factory=Calibration)
    rules: RuleFinder = field(default_factory=RuleFinder)
    ramp: Ramp = field(default_factory=Ramp)
    pause: Pause = field(default_factory=Pause)
    trials: Trials = field(default_factory=Trials)
    tally: Tally = Tally()
    last_arrival: int = 0
    # What had been charged at the start of the last two half-guards: calls since then may still be on their way.
    recent: tuple[int, Cost, Cost] = (0, NOTHING, NOTHING)

    def meters(self) -> list[Meter]:
        return [gauge.meter for gauge in self.gauges.values()] + [guess.meter for guess in self.hidden.guesses.values()]

    def price(self, request: Request, cached_tokens: int = 0) -> Price:
        """Charge only what is sure, and hold the rest: a refund that the provider never made would overspend."""
        rule = self.rules.current(request)
        low, high = self.calibration.predict(request)
        if cached_tokens and request.metering.cached_exempt:
            low, high = low - min(cached_tokens, low), high - min(cached_tokens, low)
        cost = upfront(rule, request, low)
        usage = Usage(high, self.calibration.expected_output(request))
        most = final(rule, request, high, usage).at_least(upfront(rule, request, high))
        if self.rules.doubts(request):
            most = most.at_least(upfront("refund", request, high)).at_least(final("after", request, high, usage))
        return Price(cost, most - cost, rule, low)

    def usual_cost(self, request: Request, rule: Rule, cached_tokens: int) -> Cost:
        """What such a call comes to in the end, for forecasts."""
        prompt = sum(self.calibration.predict(request)) // 2
        output = min(round(self.calibration.output.mean or 0), request.max_tokens or 10**9)
        return final(rule, request, prompt, Usage(prompt, output, cached_tokens))

    def obstacles(self, cost: Cost, held: Cost, in_flight: int, now: int) -> dict[str, Obstacle]:
        """`held` is what is promised to calls in flight, this one included."""
        found = {}
        for name, gauge in self.gauges.items():
            gauge.refresh(now)
            unit = gauge.cap.unit
            needed, promised = getattr(cost, unit), getattr(held, unit)
            margin = max(0, min(gauge.neighbour.margin, gauge.cap.amount - needed - promised))
            if short := shortfall(gauge.meter, needed, promised + margin, now):
                obstacle = found[name] = Obstacle.of(short, gauge.cap)
                obstacle.doubtful = obstacle.final and now - gauge.read_at > MINUTE  # the limit may have risen
                obstacle.recheck = gauge.neighbour.until or None
                if gauge.neighbour.share and obstacle.clears:  # a neighbour may stop, so it fails no call
                    obstacle.clears = min(obstacle.clears, now + gauge.cap.window)
        for name, guess in self.hidden.guesses.items():
            cap = guess.meter.cap
            needed, promised = getattr(cost, cap.unit), getattr(held, cap.unit)
            if cap.window and not guess.stated:
                needed, promised = min(needed + promised, cap.amount), 0
            if now >= guess.raise_at and shortfall(guess.meter, needed, promised, now):
                guess.try_more(now)
            if short := shortfall(guess.meter, needed, promised, now):
                found[name] = replace(Obstacle.of(short), doubtful=True, recheck=guess.raise_at)
        if paused := self.pause.obstacle(now):
            found[PAUSE] = paused
        if ramping := self.ramp.obstacle(in_flight, now):
            found["ramp"] = ramping
        return found

    def waive(self, obstacles: dict[str, Obstacle], newcomer: bool, now: int) -> tuple[str, ...]:
        """Take out of `obstacles` the long, doubtful ones that this call may test, and return their names."""
        long = tuple(name for name, found in obstacles.items() if found.doubtful and found.outlasts(now + STANDSTILL))
        if long and self.trials.running_until > now:
            for name in long:
                obstacles[name] = Obstacle("a trial call", "concurrency", self.trials.running_until, brief=True)
        elif long and (newcomer or now >= self.trials.due):
            for name in long:
                del obstacles[name]
            return long
        else:
            for name in long:
                obstacles[name].recheck = self.trials.due
        return ()

    def calm_peak(self, now: int) -> int:
        """How many calls may be in flight with nobody watching each: none while the pool is new or troubled."""
        troubled = (
            self.pause.strikes or self.pause.until > now or self.ramp.scouting_since or self.hidden.measuring(now)
        )
        return 0 if troubled else self.ramp.peak

    def sending(
        self, request: Request, price: Price, in_flight: int, trying: tuple[str, ...], now: int, arrives: int
    ) -> Stamp:
        self.rules.sending(request, price.prompt)
        self.ramp.sending(in_flight, now)
        if trying:
            self.trials.start(now)
        return self._charge(price, in_flight, trying, now, arrives)

    def paid_ahead(self, cost: Cost, now: int, arrives: int) -> Stamp:
        """For calls that will leave by `arrives` and report only their cost."""
        self.rules.blind_until = arrives
        return self._charge(Price(cost, NOTHING, DEFAULT_RULE, 0), self.ramp.peak + 1, (), now, arrives)

    def _charge(self, price: Price, in_flight: int, trying: tuple[str, ...], now: int, arrives: int) -> Stamp:
        charged, half_guard = self.tally.charged + self.tally.delayed, (arrives - now) // 2
        since, newer, _ = self.recent
        if now - since >= half_guard or in_flight == 1:
            self.recent = now, charged, newer if now - since < 2 * half_guard and in_flight > 1 else charged
        self.tally = replace(self.tally, charged=self.tally.charged + price.cost)
        self.last_arrival = max(self.last_arrival, arrives)
        Ledger(self.meters()).charge(price.cost, now, arrives)
        marks = {name: one.mark(self.tally, now) for name, one in self.gauges.items() if one.cap.mechanism != "bucket"}
        just_before = charged - self.recent[2]
        return Stamp(price, now, arrives, self.tally, None, just_before, in_flight, marks, self.rules.spent, trying)

    def redate(self, stamp: Stamp, was: int, arrives: int, now: int) -> None:
        Ledger(self.meters()).redate(stamp.price.cost, was, arrives, now)
        stamp.arrived, self.last_arrival = arrives, max(self.last_arrival, arrives)
        if arrives > was:
            stamp.sent = min(now, arrives)
            self.tally = replace(self.tally, delayed=self.tally.delayed + stamp.price.cost)

    def read(
        self, request: Request, stamp: Stamp, readings: list[Reading], usage: Usage | None, admitted: bool, now: int
    ) -> None:
        for reading in readings:
            if admitted and reading.limit_stated and reading.limit < getattr(stamp.price.cost, reading.unit) // 4:
                continue  # the call's own success disproves it
            gauge = self.gauges.get(reading.name)
            if gauge is None or gauge.cap.unit != reading.unit:
                if len(self.gauges) >= _MOST_GAUGES:
                    del self.gauges[min(self.gauges, key=lambda name: self.gauges[name].read_at)]
                gauge = self.gauges[reading.name] = Gauge.open(reading)
            gauge.read(reading, stamp, self.tally, self.last_arrival, admitted, now)
            if admitted and reading.unit.endswith("tokens"):
                rate = reading.limit / gauge.cap.window if gauge.cap.mechanism == "bucket" else 0
                self.rules.read(reading, rate, request, stamp, (usage and usage.input_tokens) or stamp.price.prompt)
            if self.hidden.guesses:  # a header is better than a guess at the same cap
                guess = self.hidden.guesses.get(name := guess_name(gauge.cap))
                if guess and (guess.meter.cap.origin == "published" or guess.meter.cap.amount == reading.limit):
                    del self.hidden.guesses[name]

    def assume(self, caps: tuple[Cap, ...], now: int) -> None:
        shown = {guess_name(gauge.cap) for gauge in self.gauges.values()} | self.hidden.guesses.keys()
        for cap in caps:
            if guess_name(cap) not in shown:
                self.hidden.state(cap, now).meter.charge(now, self.spent_within(cap, now), now)

    def spent_within(self, cap: Cap, now: int) -> int:
        """What a meter opened only now has missed, where the pool is young enough to tell."""
        return max(0, self.tally.net(cap.unit)) if now - self.born < cap.window else 0

    def accepted(self, stamp: Stamp, now: int) -> None:
        if stamp.sent >= self.pause.began or not self.pause.strikes:
            self.ramp.answered(now)
            if self.pause.strikes:
                self.trials.relent(now)
            self.pause.strikes = 0
        self.hidden.succeeded(stamp, self.pause.began, now)
        if stamp.trying:
            self.trials = Trials()
            for name in stamp.trying:
                self.hidden.guesses.pop(name, None)
                if name == PAUSE:
                    self.pause = Pause()
                elif name in self.gauges and self.gauges[name].read_at < stamp.sent:
                    del self.gauges[name]

    def refused(
        self, request: Request, stamp: Stamp, refusal: Refusal, readings: list[Reading], in_flight: int, now: int
    ) -> None:
        if refusal.kind == "overloaded":
            return
        if refusal.kind == "concurrency":
            self.hidden.too_many_at_once(stamp, in_flight, now)
            return
        self.trials.postpone(now)
        if refusal.requested and refusal.unit == "tokens":
            self.rules.refused(refusal.requested, request, stamp.price.prompt)
        if refusal.kind == "too_large":
            if refusal.cap and not self._gauges_of(refusal):
                self.hidden.state(refusal.cap, now)
            return
        self.pause.extend(refusal.kind, refusal.wait, stamp.sent, now)
        self.ramp.peak = 1  # callers resume one by one
        if refusal.kind != "out_of_credit" and not self._explain(request, stamp, refusal, readings, now):
            self.ramp.scouting_since = min(self.pause.until, now + STANDSTILL)
            if refusal.kind != "period_cap":
                self.hidden.unexplained()

    def cost_of(self, request: Request, price: Price, usage: Usage | None) -> Cost:
        """What a call that ran came to."""
        actual = final(price.rule, request, price.prompt, usage)
        if usage is None or usage.output_tokens is None:  # missing usage is not zero
            assumed = replace(usage or Usage(), output_tokens=self.calibration.expected_output(request))
            if assumed.input_tokens is None:
                assumed = replace(assumed, input_tokens=self.calibration.predict(request)[1])
            actual = actual.at_least(final(price.rule, request, price.prompt, assumed))
        if (rule := self.rules.current(request)) != price.rule:  # no refund that the provider's own rule does not make
            truth = final(rule, request, price.prompt, usage)
            actual = truth.at_least(price.cost + truth - upfront(rule, request, price.prompt))
        if usage and self.rules.doubts(request):
            rival: Rule = (
                "refund" if rule == "larger" else "larger"
            )  # in the end, "after" comes to the same as "refund"
            actual = actual.at_least(final(rival, request, price.prompt, usage))
        return actual

    def ended(self, request: Request, stamp: Stamp, usage: Usage | None, ran: bool) -> Cost:
        """Learn from a call's end, and return what it really cost."""
        actual = self.cost_of(request, stamp.price, usage) if ran else NOTHING
        if ran:
            self.calibration.learn(request, usage)
        self.rules.ended(request, stamp.price.prompt, usage, ran)
        if stamp.trying:
            self.trials.running_until = 0
        return actual

    def settle(self, reserved: Cost, actual: Cost, arrived: int, now: int) -> None:
        if actual != reserved:
            self.tally = self.tally.settled(reserved, actual)
            Ledger(self.meters()).settle(reserved, actual, arrived, now)

    def shift(self, by: int) -> None:
        self.born += by
        self.last_arrival += by
        self.recent = (self.recent[0] + by, *self.recent[1:])
        self.rules.previous, self.rules.blind_until = None, self.rules.blind_until + by
        for gauge in self.gauges.values():
            gauge.shift(by)
        for part in (self.hidden, self.ramp, self.pause, self.trials):
            part.shift(by)

    def _gauges_of(self, refusal: Refusal) -> dict[str, Gauge]:
        """The gauges that the refusal may be speaking of."""
        return {
            name: gauge
            for name, gauge in self.gauges.items()
            if refusal.unit in (None, gauge.cap.unit)
            and refusal.window in (None, gauge.cap.window)
            and refusal.limit in (None, gauge.cap.amount)
        }

    def _explain(self, request: Request, stamp: Stamp, refusal: Refusal, readings: list[Reading], now: int) -> bool:
        """Learn from a refusal for rate, and say whether the cap behind it is now known."""
        suspects, most = self._gauges_of(refusal), stamp.price.cost + stamp.price.hold
        if request.metering.rule is None:
            most = most.at_least(upfront("refund", request, stamp.price.prompt))
        shown = [reading for reading in readings if reading.name in suspects and reading.remaining is not None]
        for reading in shown:
            if (reading.remaining or 0) - reading.rounding < max(1, refusal.requested or getattr(most, reading.unit)):
                return True
        cap = next((suspects[one.name].cap for one in shown if SECOND < suspects[one.name].cap.window <= MINUTE), None)
        if cap and refusal.unit and refusal.kind != "period_cap":
            self.hidden.sliced(cap, stamp, now)
        elif refusal.cap and not suspects:
            self.hidden.named(refusal.cap, refusal, stamp, now)
        else:
            return bool(suspects and refusal.unit and not shown)
        return True
