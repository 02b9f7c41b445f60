"""What people are told when a call waits or is given up."""

from datetime import UTC, datetime

from paceline.errors import QuotaError
from paceline.governor.admission import slowest
from paceline.governor.exchange import Wait
from paceline.learning.obstacle import Obstacle
from paceline.quota import SECOND, spell_duration

_ORIGINS = {"declared": "declared", "published": "published", "learned": "provider's"}


def give_up(pool: str, obstacles: list[Obstacle], now: int, bounded: bool) -> QuotaError:
    """`bounded` if it was the caller's own longest wait that ran out."""
    worst = slowest(obstacles)
    reasons = [_reason(one, now) for one in sorted(obstacles, key=lambda one: one is not worst) if not one.brief]
    if worst.kind == "too_large":
        advice = "Waiting will not help: shorten the prompt, lower max_tokens or raise the limit."
    elif worst.kind == "out_of_credit":
        advice = "Add credit or raise the spend limit."
    elif bounded:
        advice = "That is past the longest wait allowed: try again later, or allow a longer one (max_wait)."
    else:
        advice = "Try again then, or set max_wait to wait that long."
    if worst.doubtful:
        advice += " This may be out of date, so a call is let through now and then to test it."
    message = f"Paceline did not send this call to {pool}: {'; '.join(reasons) or _reason(worst, now)}. {advice}"
    wait = (worst.clears - now) / SECOND if worst.clears and worst.timed and not worst.final else None
    error = QuotaError(message, worst.kind, worst.name, wait)
    error.shortfalls = tuple(one.shortfall for one in obstacles if one.shortfall)
    return error


def waiting(pool: str, wait: Wait) -> str:
    expected = "until a call ends" if wait.seconds is None else f"about {spell_duration(round(wait.seconds * SECOND))}"
    return f"Calls to {pool} are queued for {wait.cap}: {expected}. Under pace(), timeouts start when a call is sent."


def _reason(obstacle: Obstacle, now: int) -> str:
    short = obstacle.shortfall
    if short is None:
        state = f"{obstacle.name} has no room for it"
    elif short.never:
        return f"it needs {short.needed:,}, more than all of the {_ORIGINS[short.cap.origin]} limit of {obstacle.name}"
    elif short.cap.unit == "concurrent":
        return f"the limit of {obstacle.name} is in use"
    else:
        limit = f"the {_ORIGINS[short.cap.origin]} limit of {obstacle.name}"
        state = f"{limit} has {short.left:,} left and the call needs {short.needed:,}"
    if obstacle.clears is None or obstacle.final or not obstacle.timed:
        return state
    moment = datetime.fromtimestamp(-(-obstacle.clears // SECOND), UTC)
    return f"{state}, which clears in {spell_duration(obstacle.clears - now)} (at {moment:%Y-%m-%d %H:%M:%S} UTC)"
