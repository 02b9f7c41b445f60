"""Optional steps before a call, each of which spends less quota: trim, route, spill, cache, reuse the prefix, merge."""

from paceline.savings.options import Savings
from paceline.savings.rules import Question, Target
from paceline.savings.tally import Saved, Tally, add_up, read_saved
lazy from paceline.governor.exchange import Handler
lazy from paceline.governor.pacer import Pacer
lazy from paceline.savings.chain import Chain

__all__ = ["Question", "Saved", "Savings", "Tally", "Target", "add_up", "read_saved", "with_savings"]


def with_savings(pacer: Pacer, savings: Savings, tally: Tally | None = None) -> Handler:
    """`pacer.send` behind the switches that are on. What they save is counted in `tally`, and stored for `status`."""
    if not savings:
        return pacer.send
    return Chain(pacer, savings, tally or Tally())
