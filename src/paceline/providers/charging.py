"""What a call costs under each charge rule: when it is admitted, and once its usage is known.

Output that a rule does not reserve is not guessed at here; the governor adds what it expects.
"""

from paceline.providers.model import Request, Rule, Usage
from paceline.providers.prompts import BYTES_PER_TOKEN
from paceline.quota import Cost

DEFAULT_RULE: Rule = "refund"


def upfront(rule: Rule, request: Request, prompt_tokens: int) -> Cost:
    """What the provider takes when it admits the call."""
    output = 0 if rule in ("after", "input") else _reserved_output(request)
    tokens = _larger(request, prompt_tokens) if rule == "larger" else prompt_tokens + output
    return Cost(1, tokens, tokens, prompt_tokens, output)


def final(rule: Rule, request: Request, prompt_tokens: int, usage: Usage | None) -> Cost:
    """What the call cost in the end. Whatever `usage` does not report stays as it was reserved."""
    if usage is None:
        return upfront(rule, request, prompt_tokens)
    prompt = prompt_tokens if usage.input_tokens is None else usage.input_tokens
    cached = min(usage.cached_tokens, prompt)
    output = usage.output_tokens
    if output is None:
        output = 0 if rule in ("after", "input") else _reserved_output(request)

    if rule == "larger":
        tokens = _larger(request, prompt) + (output if request.max_tokens is None else 0)
        return Cost(1, tokens, tokens, prompt, output)
    if rule == "sum":
        output = max(output, _reserved_output(request))
    counted = prompt - cached if request.metering.cached_exempt else prompt
    added = 0 if rule == "input" else output
    return Cost(1, counted + added, prompt - cached + added, counted, output)


def _reserved_output(request: Request) -> int:
    most = request.metering.default_max_tokens
    if request.max_tokens is None:
        return most
    return min(request.max_tokens, most) if most else request.max_tokens


def _larger(request: Request, prompt_tokens: int) -> int:
    """Attachments count only as far as `prompt_tokens` bears them out, so that a guess cannot make a call too large."""
    text = -(-request.characters // BYTES_PER_TOKEN)
    return max(request.max_tokens or 0, text + min(request.attached, max(0, prompt_tokens - text)))
