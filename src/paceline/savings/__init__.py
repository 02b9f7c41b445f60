"""Optional steps before a call, each of which spends less quota: trim, route, spill, cache, reuse the prefix, merge."""

from typing import TYPE_CHECKING

from paceline.savings.options import Savings
from paceline.savings.rules import Question, Target
from paceline.savings.tally import Saved, Tally, add_up, read_saved

if TYPE_CHECKING:
    from paceline.governor.exchange import Handler
    from paceline.governor.pacer import Pacer

__all__ = ["Question", "Saved", "Savings", "Tally", "Target", "add_up", "read_saved", "with_savings"]


def with_savings(pacer: "Pacer", savings: Savings, tally: Tally | None = None) -> "Handler":
    """`pacer.send` behind the switches that are on. What they save is counted in `tally`, and stored for `status`."""
    if not savings:
        return pacer.send
    from paceline.savings.chain import Chain

    return Chain(pacer, savings, tally or Tally())
