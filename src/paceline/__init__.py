"""Run calls to a rate-limited API at the fastest pace its quota allows, without being refused."""

# Each name is loaded when it is first used, so that a program pays only for what it needs.
lazy from paceline.batch import run_batch, run_batch_async
lazy from paceline.clients import pace
lazy from paceline.diagnosis import Explanation, explain
lazy from paceline.errors import InputError, PacelineError, QuotaError, StoreError
lazy from paceline.governor.exchange import Wait
lazy from paceline.governor.limiter import Limiter, Permit
lazy from paceline.governor.status import forget, read_status
lazy from paceline.governor.virtual import VirtualClock
lazy from paceline.sandbox import Sandbox
lazy from paceline.savings import Question, Saved, Savings, Target, read_saved
lazy from paceline.study import plan, simulate

__all__ = [
    "Explanation",
    "InputError",
    "Limiter",
    "PacelineError",
    "Permit",
    "Question",
    "QuotaError",
    "Sandbox",
    "Saved",
    "Savings",
    "StoreError",
    "Target",
    "VirtualClock",
    "Wait",
    "explain",
    "forget",
    "pace",
    "plan",
    "read_saved",
    "read_status",
    "run_batch",
    "run_batch_async",
    "simulate",
]
