"""The tokens that a response reports, in the shape of any provider's API. The rest of the body is skipped unbuilt."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from paceline.providers.model import Usage

_Count = Annotated[float, Meta(ge=0, lt=1e12)] | None  # Cohere writes some as 12.0


class _Details(Struct, gc=False):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None


class Counts(Struct, gc=False):
    """A usage object, under every name that its fields go by."""

    # Chat completions and embeddings
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    prompt_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: _Count = None
    # Responses and Messages
    input_tokens: _Count = None
    output_tokens: _Count = None
    input_tokens_details: _Details | None = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    # Gemini
    promptTokenCount: _Count = None
    toolUsePromptTokenCount: _Count = None
    candidatesTokenCount: _Count = None
    thoughtsTokenCount: _Count = None
    cachedContentTokenCount: _Count = None
    total_input_tokens: _Count = None
    total_output_tokens: _Count = None
    total_thought_tokens: _Count = None
    total_cached_tokens: _Count = None
    # Cohere: `tokens` is what the model handled, and the bill leaves out the template
    tokens: Counts | float | None = None
    billed_units: Counts | None = None
    cached_tokens: _Count = None

    def usage(self) -> Usage | None:
        """None if it holds no counts, or only the zeros that some proxies fill in."""
        own = self.tokens if isinstance(self.tokens, Counts) else self.billed_units or self
        details = self.prompt_tokens_details or self.input_tokens_details or _NO_DETAILS
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        # Only `input_tokens` in the Messages API leaves out the cache.
        prompt = (
            self.prompt_tokens
            or (own.input_tokens or 0) + read + written
            or (self.promptTokenCount or 0) + (self.toolUsePromptTokenCount or 0)
            or self.total_input_tokens
        )
        output = own.output_tokens if self.completion_tokens is None else self.completion_tokens
        if self.promptTokenCount:  # Gemini omits zeros
            output = (self.candidatesTokenCount or 0) + (self.thoughtsTokenCount or 0)
        elif self.total_output_tokens is not None:
            output = self.total_output_tokens + (self.total_thought_tokens or 0)
        if self.total_tokens and prompt:  # some count reasoning in the total alone
            output = max(output or 0, self.total_tokens - prompt)
        elif self.total_tokens:
            prompt = max(0, self.total_tokens - (output or 0))
        if not prompt and not output:
            return None
        cached = (
            read
            or details.cached_tokens
            or self.prompt_cache_hit_tokens
            or self.cachedContentTokenCount
            or self.total_cached_tokens
            or self.cached_tokens
        )
        return Usage(
            int(prompt) if prompt else None,
            None if output is None else int(output),
            int(min(cached or 0, prompt or 0)),
            int(min(written or details.cache_write_tokens or 0, prompt or 0)),
        )


_NO_DETAILS = _Details()


class Report(Struct, gc=False):
    """A response or a stream's event, and the places in it where usage may be."""

    type: str | None = None
    usage: Counts | None = None
    usageMetadata: Counts | None = None
    meta: Counts | None = None
    message: Report | str | None = None
    response: Report | str | None = None
    interaction: Report | None = None
    delta: Report | str | None = None
    x_groq: Report | None = None

    def counts(self) -> Counts | None:
        report: Report | str | None = self
        while isinstance(report, Report):
            if counts := report.usage or report.usageMetadata or report.meta:
                return counts
            report = report.x_groq or report.response or report.interaction or report.delta or report.message
        return None


_decode = msgspec.json.Decoder(Report | list[Report]).decode


def read_report(body: bytes) -> Report | None:
    try:
        report: Report | list[Report] = _decode(body)
    except msgspec.DecodeError, ValueError, RecursionError:
        return None
    if isinstance(report, list):  # Gemini's stream without `alt=sse`, read whole
        return next((each for each in reversed(report) if each.usageMetadata), None)
    return report


def read_usage(body: bytes) -> Usage | None:
    """The usage in a whole JSON body; None if it reports none."""
    report = read_report(body)
    counts = report and report.counts()
    return counts.usage() if counts else None
