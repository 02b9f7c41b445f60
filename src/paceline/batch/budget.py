"""`--max-cost`: each call reserves the most that it could cost before it goes, and settles on what it did cost."""

import math
import re

from paceline.errors import InputError
from paceline.providers.model import Request, Usage
from paceline.providers.prices import price

_TEMPLATE, _TOOL_TEMPLATE = 32, 1500  # tokens that a provider may wrap around a prompt
_ATTACHMENT_MARGIN = 40  # the dearest model counts an image at over 30 times the usual
_PREMIUM = re.compile(rb'"(service_tier|speed)"\s*:\s*"(priority|fast)"')


def cost_of(request: Request, model: str, usage: Usage | None) -> float | None:
    """None where the price or the usage is unknown."""
    if usage is None or usage.input_tokens is None or (usage.output_tokens is None and request.max_tokens != 0):
        return None
    tokens = (usage.input_tokens, usage.output_tokens or 0, usage.cached_tokens, usage.cache_write_tokens)
    return price(request.provider, model, *tokens)


def worst_case(request: Request | None, body: bytes) -> float:
    """A token is at least a byte, so the body's size bounds the prompt whatever the tokenizer."""
    if request is None or price(request.provider, request.model, 0) is None:
        model = f"the model {request.model!r}" if request and request.model else "this call"
        raise InputError(f"--max-cost knows no price for {model}. Prices come with `pip install 'paceline[prices]'`.")
    if request.max_tokens is None:
        raise InputError("--max-cost needs a bound on the output: set max_tokens, or this API's field for it.")
    if request.fetches or request.api in ("images", "audio", "videos", "ocr"):
        raise InputError("--max-cost cannot bound this call: the provider adds input to it, or does not bill by text.")
    if _PREMIUM.search(body):
        raise InputError("--max-cost knows no price for a priority or fast tier.")
    prompt = len(body) + (_TOOL_TEMPLATE if request.tools else _TEMPLATE) + request.attached * _ATTACHMENT_MARGIN
    return max(
        price(request.provider, request.model, prompt, request.max_tokens, 0, written) or 0.0 for written in (0, prompt)
    )


class Budget:
    def __init__(self, limit: float | None, spent: float) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = spent  # with the worst case of each call whose cost is unknown
        self.holders = 0
        self._reserved = 0.0

    def reserve(self, worst: float) -> bool:
        if worst and self.spent + self._reserved + worst > self.limit:
            return False
        self._reserved += worst
        self.holders += 1
        return True

    def overdrawn(self) -> bool:
        """Whether lost calls have used up the room that the reservations count on."""
        return self.spent + self._reserved > self.limit

    def release(self, worst: float) -> None:
        self.holders -= 1
        self._reserved = self._reserved - worst if self.holders else 0.0
