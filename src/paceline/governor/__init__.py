"""The line of waiters, and the life of one call."""

from paceline.governor.clock import GUARD
lazy from paceline.governor.pacer import Pacer  # it brings in all that is known of providers, which a Limiter can skip

__all__ = ["GUARD", "Pacer"]
