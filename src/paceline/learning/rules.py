"""Which charge rule an unknown provider follows, judged by how its token header moves."""

from msgspec import Struct

from paceline.learning.evidence import Stamp
from paceline.providers.charging import DEFAULT_RULE, final, upfront
from paceline.providers.model import Reading, Request, Rule, Usage

CANDIDATES: tuple[Rule, ...] = ("larger", "after", "refund")  # on a tie the first wins: it is OpenAI's own
_PAIRS_TO_BE_SURE = 8
_MEMORY = 0.97


class RuleFinder(Struct, array_like=True):
    rule: Rule | None = None
    sure: bool = False
    spent: tuple[int, ...] = (0, 0, 0)  # net tokens, as each candidate counts them
    misfits: tuple[float, ...] = (0.0, 0.0, 0.0)
    pairs: int = 0
    previous: tuple[int, int, tuple[int, ...]] | None = None  # the last reading's time, remaining and `spent`
    blind_until: int = 0  # calls up to then may be missing from `spent`

    def current(self, request: Request) -> Rule:
        return request.metering.rule or self.rule or ("after" if request.api == "messages" else DEFAULT_RULE)

    def doubts(self, request: Request) -> bool:
        """Whether calls should be charged as the dearest candidate would."""
        return request.metering.rule is None and self.rule is not None and not self.sure

    def sending(self, request: Request, prompt: int) -> None:
        if request.metering.rule is None:
            self._add([upfront(rule, request, prompt).tokens for rule in CANDIDATES])

    def ended(self, request: Request, prompt: int, usage: Usage | None, ran: bool) -> None:
        if request.metering.rule is None:
            self._add(
                [
                    ran * final(rule, request, prompt, usage).tokens - upfront(rule, request, prompt).tokens
                    for rule in CANDIDATES
                ]
            )

    def read(self, reading: Reading, rate: float, request: Request, stamp: Stamp, prompt: int) -> None:
        """`rate` is the cap's refill, and `prompt` the best figure for the call's input."""
        if self.rule is None:
            self.rule, self.sure = reading.rule or CANDIDATES[0], reading.rule is not None
        if request.metering.rule or reading.unit != "tokens" or reading.remaining is None:
            return
        if stamp.sent <= self.blind_until:
            self.previous = None
            return
        if self.previous is None:
            self._match(reading.limit - reading.remaining, request, prompt)
        else:
            sent, remaining, spent = self.previous
            refilled, left = remaining + rate * (stamp.sent - sent), reading.remaining
            if stamp.sent > sent and stamp.just_before.requests <= 2:
                errors = [
                    abs(min(refilled - (new - old), reading.limit - upfront(rule, request, prompt).tokens) - left)
                    for rule, new, old in zip(CANDIDATES, stamp.by_rule, spent, strict=True)
                ]
                self._score(errors, reserved=upfront("refund", request, prompt).output_tokens)
        self.previous = stamp.sent, reading.remaining, stamp.by_rule

    def refused(self, requested: int, request: Request, prompt: int) -> None:
        """A refusal that says how many tokens the call asked for shows the charge outright."""
        if request.metering.rule is None:
            self._match(requested, request, prompt)

    def _add(self, amounts: list[int]) -> None:
        self.spent = (self.spent[0] + amounts[0], self.spent[1] + amounts[1], self.spent[2] + amounts[2])

    def _match(self, used: int, request: Request, prompt: int) -> None:
        """Take the rule that alone would charge `used`, as an unspent cap shows after its first call."""
        errors = {rule: abs(upfront(rule, request, prompt).tokens - used) for rule in CANDIDATES}
        best, second = sorted(CANDIDATES, key=errors.__getitem__)[:2]
        if errors[best] <= used / 10 and errors[second] > 2 * errors[best] + used / 20:
            self.rule, self.sure, self.misfits, self.pairs = best, True, (0.0, 0.0, 0.0), 0

    def _score(self, errors: list[float], reserved: int) -> None:
        self.misfits = tuple(_MEMORY * old + new for old, new in zip(self.misfits, errors, strict=True))
        self.pairs += 1
        if self.pairs >= _PAIRS_TO_BE_SURE and self.rule:
            misfits = dict(zip(CANDIDATES, self.misfits, strict=True))
            if self.rule != "after":  # while calls go one by one, a reservation and its refund cancel out unseen
                misfits["after"] += 2 * reserved
            best = min(CANDIDATES, key=misfits.__getitem__)
            if misfits[best] < (0.6 if self.sure else 1) * misfits.get(self.rule, 0):
                self.rule = best
            self.sure = True
