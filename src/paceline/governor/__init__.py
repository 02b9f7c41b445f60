"""The line of waiters, and the life of one call."""

from typing import TYPE_CHECKING, Any

from paceline.governor.clock import GUARD

if TYPE_CHECKING:
    from paceline.governor.pacer import Pacer

__all__ = ["GUARD", "Pacer"]


def __getattr__(name: str) -> Any:
    """`Pacer` brings in all that is known of providers, which a `Limiter` does not need."""
    if name == "Pacer":
        from paceline.governor.pacer import Pacer

        return Pacer
    raise AttributeError(name)
