"""The window and the mechanism behind a header whose name gives neither."""

from paceline.providers.model import Reading
from paceline.quota import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND, Cap, Mechanism

_COMMON = (MINUTE, DAY, HOUR, SECOND)  # likeliest first
_RARE = (10 * SECOND, 5 * SECOND, 15 * SECOND, 20 * SECOND, 30 * SECOND, 2 * SECOND, 3 * SECOND)
_JOURNEY = SECOND // 5
_WINDOWS = sorted((*_COMMON, *_RARE, 7 * DAY, MONTH))


def agrees(reading: Reading, cap: Cap, closes_in: int) -> bool:
    """Whether `cap` explains a reading's reset. If so, another shape that fits it too is a coincidence."""
    if reading.reset is None or reading.remaining is None or reading.window not in (None, cap.window):
        return False
    step = max(reading.reset_step, MILLISECOND)
    if cap.mechanism != "bucket":
        fixed = reading.reset <= cap.window and abs(reading.reset - closes_in) <= step + _JOURNEY
        return fixed or abs(reading.reset - cap.window) <= step
    used, each = reading.limit - reading.remaining, cap.window / max(reading.limit, 1)
    return (used - reading.rounding - 1) * each - step <= reading.reset <= (used + reading.rounding) * each + step


def infer_shape(reading: Reading) -> tuple[int, Mechanism] | None:
    """What one reading shows, or None if it shows nothing.

    A bucket is full again after `window * used / limit`. A reset that fits no such window belongs to a sliding or a
    fixed one, which is at least that long; "sliding" stands for both, as it is safe under both.
    """
    if reading.window and reading.mechanism:
        return reading.window, reading.mechanism
    if reading.reset is None or not reading.remaining or reading.remaining >= reading.limit:
        return None
    used, step = reading.limit - reading.remaining, max(reading.reset_step, MILLISECOND)
    shortest = 0.995 * (reading.reset - step) * reading.limit / (used + reading.rounding)
    longest = 1.005 * (reading.reset + step) * reading.limit / max(used - reading.rounding - 1, 1)
    candidates = [reading.window] if reading.window else _COMMON + (_RARE if step < SECOND else ())
    fits = next((window for window in candidates if shortest <= window <= longest), None)
    if fits and reading.mechanism is None:
        return None if fits - reading.reset < step else (fits, "bucket")  # nearly empty, all mechanisms look alike
    covering = next((window for window in _WINDOWS if window >= reading.reset - step), reading.reset)
    return reading.window or covering, reading.mechanism or "sliding"
