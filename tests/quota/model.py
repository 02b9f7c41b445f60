"""What a cap means, worked out the slow and obvious way: keep every charge, and count them all for each question."""

from datetime import UTC, datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

from paceline.quota import DAY, HOUR, MINUTE, MONTH, SECOND, Cap

UNITS = ("requests", "tokens", "uncached_tokens", "input_tokens", "output_tokens")
MECHANISMS = (None, "sliding", "bucket", "fixed", "calendar")
ZONES = ("UTC", "America/Los_Angeles", "Asia/Kathmandu")
START = int(datetime(2030, 1, 1, tzinfo=UTC).timestamp()) * SECOND


class Model:
    def __init__(self, caps):
        self.caps = [cap for cap in caps if cap.unit != "concurrent"]
        self.slots = min((cap.amount for cap in caps if cap.unit == "concurrent"), default=None)
        self._changes = {cap: [] for cap in self.caps}  # (when it was made, when it is dated, amount)

    def charge(self, cost, now):
        for cap, changes in self._changes.items():
            changes.append((now, now, getattr(cost, cap.unit)))

    def settle(self, reserved, actual, charged_at, now):
        """A correction keeps the call's date. Extra usage that comes after the call's window has gone counts anew."""
        for cap, changes in self._changes.items():
            change = getattr(actual, cap.unit) - getattr(reserved, cap.unit)
            if cap.mechanism == "bucket" or self._counts(cap, charged_at, now):
                changes.append((now, charged_at, change))
            elif change > 0:
                changes.append((now, now, change))

    def left(self, cap, now):
        if cap.mechanism != "bucket":
            return cap.amount - sum(amount for _, dated, amount in self._changes[cap] if self._counts(cap, dated, now))
        level, then = Fraction(cap.amount), 0
        for made, _, amount in [*self._changes[cap], (now, now, 0)]:
            level = min(cap.amount, level + Fraction((made - then) * cap.amount, cap.window))
            level, then = min(cap.amount, level - amount), made
        return level

    def short(self, cost, now):
        """The caps that have no room for `cost`."""
        return [cap for cap in self.caps if getattr(cost, cap.unit) > self.left(cap, now)]

    def fits(self, cost, now, in_flight=0):
        return in_flight != self.slots and not self.short(cost, now)

    def _counts(self, cap, dated, now):
        if cap.mechanism == "calendar":
            return calendar_page(cap, dated) == calendar_page(cap, now)
        if cap.mechanism == "fixed":
            opened = 0
            for _, used_at, _ in self._changes[cap]:
                if opened + cap.window <= used_at <= dated:
                    opened = used_at
            return now < opened + cap.window
        return now < dated + cap.window


def calendar_page(cap, at):
    """What a calendar and a clock on the wall show, to the precision of the cap's window."""
    local = datetime.fromtimestamp(at // SECOND, ZoneInfo(cap.zone))
    if cap.window == MONTH:
        return local.year, local.month
    return local.date(), (local.hour * HOUR + local.minute * MINUTE + local.second * SECOND) // cap.window


def some_caps(chance, windows=(SECOND, 5 * SECOND, 20 * SECOND, MINUTE)):
    """One to four caps, each of which a few of `some_tokens` would fill."""
    caps = []
    for unit in chance.sample([*UNITS, "concurrent"], chance.randint(1, 4)):
        if unit == "concurrent":
            caps.append(Cap(unit, chance.randint(1, 4)))
        else:
            amount = chance.randint(1, 9) if unit == "requests" else chance.randint(500, 3000)
            mechanism = chance.choice(MECHANISMS)
            zone = chance.choice(ZONES) if mechanism == "calendar" else "UTC"
            caps.append(Cap(unit, amount, chance.choice(windows), mechanism, zone))
    return caps


def some_tokens(chance):
    return {"input_tokens": chance.randint(0, 400), "output_tokens": chance.choice([0, 1, chance.randint(0, 300)])}


LONG_WINDOWS = (HOUR, 6 * HOUR, DAY, MONTH)
