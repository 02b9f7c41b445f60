"""The words in which the providers' layer describes requests and responses to the layers above."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from paceline.errors import Kind
from paceline.quota import Cap, Mechanism, Unit

type Headers = Mapping[str, str]  # names in lower case; repeated fields joined with ", "

# How tokens are charged at admission, and what becomes of the charge.
Rule = Literal[
    "refund",  # prompt + max_tokens, corrected to the real usage
    "sum",  # prompt + max_tokens, never corrected
    "larger",  # the larger of max_tokens and a character estimate, never corrected
    "after",  # the prompt, then the output once it is made
    "input",  # the prompt alone
]


class Metering(Struct, frozen=True):
    """How a provider charges."""

    rule: Rule | None = None  # None: unknown, to be learned from headers
    cached_exempt: bool = False  # cache reads count against neither `tokens` nor `input_tokens`
    refusals_count: bool = False  # a refused call still costs a request
    default_max_tokens: int = 0  # what it reserves for a request that sets no bound, and the most it ever reserves
    template: int = 16  # the most tokens that it is taken to wrap around a prompt, until that is measured
    tool_template: int = 600  # likewise, around one with tools


class Request(Struct, frozen=True):
    """What pacing needs to know of a request. It holds no key and no prompt."""

    provider: str  # "generic" where the host is not a known one
    host: str  # with the port, if the URL has one
    account: str  # the name that the URL gives, else a digest of the key
    model: str  # empty at an API that is not an LLM's
    group: str  # the models, or the resource, that share one quota
    api: str  # "chat", "responses", "messages", "embeddings", "generate", ...; "http" at an API that is not an LLM's
    metering: Metering = Metering()
    prompt: int = 0  # input tokens as guessed from the request alone, before any calibration
    characters: int = 0  # of the prompt's text, which is what the "larger" rule counts
    max_tokens: int | None = None  # over all choices; None if unbounded; 0 for calls that generate nothing
    stream: bool = False
    text_bytes: int = 0  # the text's size, as the bytes of English that would make as many tokens
    attached: int = 0  # the part of `prompt` that is a guess at images, sound, files and sealed reasoning
    tools: bool = False  # it has tools or an output schema, for which providers add a preamble
    fetches: bool = False  # the provider adds input of its own: search results, an earlier response, a stored cache


class Reading(Struct, frozen=True):
    """What one response says about one cap. Times are nanoseconds."""

    name: str  # the same from one response to the next, and different for each cap
    unit: Unit
    limit: int
    remaining: int | None = None
    window: int | None = None  # only where a header or the provider's documents state it
    mechanism: Mechanism | None = None  # likewise
    reset: int | None = None  # from the response until the cap is wholly restored
    reset_step: int = 0  # how coarse `reset` is: a second for whole seconds, a millisecond for `12ms`
    rounding: int = 0  # how far `remaining` may overstate
    counts_this_call: bool = True  # False where `remaining` may leave out the call just made
    rule: Rule | None = None  # the charge rule that this family of headers implies
    reset_at: int | None = None  # the reset by the provider's clock, where it gave a stamp: a fixed window's identity
    limit_stated: bool = True  # False where only `remaining` was given: `limit` is then the least it can be


class Usage(Struct, frozen=True):
    """Tokens as reported. None is not zero: the response did not say."""

    input_tokens: int | None = None  # the whole prompt, cache reads and writes included
    output_tokens: int | None = None  # reasoning included; None also when a stream was cut before its final count
    cached_tokens: int = 0  # the part of the input that was read from a cache
    cache_write_tokens: int = 0


class Refusal(Struct, frozen=True):
    """Which limit a response is about. Times are nanoseconds."""

    kind: Kind
    wait: int | None = None  # as the response advises, else until the spent cap's reset
    unit: Unit | None = None
    window: int | None = None
    limit: int | None = None
    used: int | None = None
    requested: int | None = None
    exact_wait: int | None = None  # the wait in the message, which is often finer than `Retry-After`
    cap: Cap | None = None  # where it names a whole cap; with the mechanism if that is documented or fits the wait
    evidence: tuple[str, ...] = ()  # short reasons for the verdict, never quoting a key or a prompt
