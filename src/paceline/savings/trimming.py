"""Fitting each prompt into a number of tokens before it is sent."""

import logging
import math

from paceline.errors import QuotaError
from paceline.governor.exchange import Reply
from paceline.providers import error_body
from paceline.providers.model import Request, Usage
from paceline.savings.call import Call, Relay, Step, marked
from paceline.savings.tally import Tally
from paceline.savings.turns import trim

DENSEST = 2.0  # real tokens for each estimated one, at the most

log = logging.getLogger("paceline")


class Trimming:
    def __init__(self, onward: Step, tally: Tally, limit: int) -> None:
        self._onward, self._tally, self._limit = onward, tally, limit
        # Raised only when a model counts a prompt as over the limit, since each change moves where prompts are cut.
        self._density: dict[str, float] = {}

    async def __call__(self, call: Call) -> Reply:
        limit = int(self._limit / self._density.get(call.request.model, 1))
        trimmed = trim(call.request.api, call.body, limit) if call.request.prompt > limit else None
        if trimmed and trimmed.tokens > self._limit:
            return self._cannot_fit(call.request, trimmed.tokens)
        sent = call.rewritten(trimmed.body) if trimmed and trimmed.dropped_messages else call
        reply = await self._onward(sent)
        if trimmed and trimmed.dropped_messages:
            dropped = f"messages={trimmed.dropped_messages}, tokens={trimmed.dropped_tokens}"
            marked(reply, "trimmed", dropped)
            log.info("Dropped the oldest turns of a prompt to fit %d tokens: %s", self._limit, dropped)
            if reply.status == 200 and reply.headers.get("x-paceline-cache") not in ("hit", "shared"):
                self._tally.add("trim", call.request, Usage(trimmed.dropped_tokens))
        return Relay(reply, lambda: self._learn(sent.request, reply.usage))

    def _learn(self, request: Request, usage: Usage | None) -> None:
        counted = usage.input_tokens or 0 if usage else 0
        if counted > self._limit >= request.prompt > 0 and not (request.fetches or request.attached):
            self._density[request.model] = min(DENSEST, math.ceil(8 * counted / request.prompt) / 8)

    def _cannot_fit(self, request: Request, tokens: int) -> Reply:
        message = (
            f"The prompt cannot be trimmed to {self._limit:,} tokens: its system prompt, tools and last turn alone "
            f"come to about {tokens:,}. It was not sent. Raise trim, or shorten them."
        )
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        reply = Reply(400, headers, error_body(request, 400, message, "context_length_exceeded"))
        reply.failure = QuotaError(message, "too_large", f"trim {self._limit:,}")
        return reply
